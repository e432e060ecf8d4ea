import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs import BadRecord, Skip
from jobs.models import Change, ChunkEntry, Failure, JobExecution, SkippedRecord
from jobs.repair import editing
from jobs.repair.replay import replay
from jobs.repair.selection import Selection
from jobs.repair.visible import meant, shown
from jobs.writers import ModelWriter
from tests.console.support import HTMX, document, signed_in, texts, words
from tests.support.defining import OPERATOR, Fuse
from tests.support.repairing import at_line, fix, loader, replayed, rows_of, run_job, states
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)

MARKUP = "<img src=x onerror=a>"


@pytest.fixture(autouse=True)
def _no_broker(monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: None)


@pytest.fixture
def operator():
    return signed_in("Operator")


@pytest.fixture
def run(csv_file):
    return run_job(loader(), {"source": csv_file([1, "two,a", "-3,b", "four,c", "5,too,many"])})


@pytest.fixture
def query(run):
    return f"?execution={run.execution.pk}"


def lines(response):
    return texts(response, "//table//tbody//th/a")


def post(client, url, **data):
    return client.post(url, data, headers=HTMX)


def test_with_nothing_skipped_or_failed_each_page_says_so(operator, csv_file):
    clean = run_job(loader(), {"source": csv_file([1])}).execution

    headings = [texts(operator.get(url), "//h1") for url in ("/skips/", f"/skips/?execution={clean.pk}", "/failures/")]

    assert headings == [["No record is waiting"], ["No record was skipped"], ["No failure is waiting"]]


def test_the_page_accounts_for_every_record_and_each_count_leads_to_that_many_rows(operator, run, query):
    fix(3, number="2")
    replayed(run, corrected=True)
    fix(5, number="4")
    editing.dismiss(OPERATOR, Selection(run.execution, ids=[at_line(4).pk]), "Test data")

    response = operator.get(f"/skips/{query}")

    assert texts(response, "//h1") == ["2 records are still open"]
    assert "5 read = 1 written + 0 filtered + 4 skipped, of which 1 repaired and 1 dismissed" in words(response)
    options = document(response).xpath("//nav[@id='facets']//a")
    assert [int(option[1].text) for option in options] == [2, 1, 1, 1, 4, 1, 1, 3, 0]
    for option in options:
        assert len(lines(operator.get(option.get("href")))) == int(option[1].text)


def test_once_none_is_open_the_page_shows_what_became_of_them(operator, run, query):
    editing.dismiss(OPERATOR, Selection(run.execution), "Test data")

    response = operator.get(f"/skips/{query}")

    assert (texts(response, "//h1"), lines(response)) == (["Every skipped record is dealt with"], list("3456"))


@pytest.mark.parametrize(
    ("filters", "found"),
    [("&chunk=2&step=load", "45"), ("&q=FOUR", "5"), ("&state=x&cause=y&after=-1", "3456"), ("&cause=" + "9" * 18, "")],
)
def test_filters_come_from_the_address(operator, query, filters, found):
    assert lines(operator.get(f"/skips/{query}{filters}")) == list(found)


@pytest.mark.parametrize("filters", ["", "&state=all", "&q=a", "&corrected=1"])
def test_a_long_list_is_paged_both_ways_with_no_more_queries_than_a_short_one(operator, run, query, csv_file, filters):
    long = run_job("load", {"source": csv_file(["x,t", "-1,t", "-1,t"] * 20, "long.csv")}).execution
    for execution in (run.execution, long):
        editing.set_field(OPERATOR, Selection(execution), "text", "bad")
    counts = []
    for url in (f"/skips/{query}{filters}", f"/skips/?execution={long.pk}{filters}"):
        with CaptureQueriesContext(connection) as queries:
            response = operator.get(url)
        counts.append(len(queries))

    seen = lines(response)
    while following := document(response).xpath("//a[@rel='next']/@href"):
        seen += lines(response := operator.get(following[0]))

    assert (seen, counts[1]) == ([str(line) for line in range(2, 62)], counts[0])
    for start in (25, 0):
        response = operator.get(document(response).xpath("//a[@rel='prev']/@href")[0])
        assert lines(response) == seen[start : start + 25]
    assert not document(response).xpath("//a[@rel='prev']")


def test_of_a_wide_record_the_list_shows_the_field_at_fault_and_its_own_page_shows_all(operator, tmp_path):
    def refuse(record):
        raise BadRecord("Not known", field="c150")

    (tmp_path / "wide.csv").write_text("\n".join(",".join(f"{start}{n}" for n in range(200)) for start in "cv"))
    run = run_job(loader(record=dict, processor=refuse), {"source": tmp_path / "wide.csv"})

    listed = operator.get(f"/skips/?execution={run.execution.pk}")

    assert (texts(listed, "//*[contains(@class, 'bad-value')]"), "10 of 200 columns" in words(listed)) == (
        ["v150"],
        True,
    )
    assert len(texts(operator.get(f"/skips/{at_line(2).pk}/"), "//td/button")) == 200


def test_a_cell_is_checked_as_it_is_typed_and_saved_in_place(operator, run):
    url = f"/skips/{at_line(3).pk}/0/"

    assert "not a whole number" in words(post(operator, f"{url}check/", value="2.5"))
    assert at_line(3).edits is None
    assert "Valid · was “two”" in words(post(operator, url, value="2"))
    assert at_line(3).edits == {"number": "2"}


def test_a_refused_edit_says_why_in_its_cell_and_keeps_what_was_typed(operator, run):
    live = replay(OPERATOR, Selection(run.execution), inline=True)

    response = post(operator, f"/skips/{at_line(3).pk}/0/", value="2")

    assert (f"{live} is replaying this record" in words(response), texts(response, "//textarea")) == (True, ["2"])


@pytest.mark.parametrize("text", ["a\0b", "a\r\nb", "a\rb\n", "\ud800", "␀"], ids=ascii)
def test_a_value_that_a_browser_cannot_hold_comes_back_unchanged(text):
    assert meant(re.sub(r"\r\n|\r|\n", "\r\n", shown(text)), text) == text


def test_an_edit_beside_a_nul_or_a_line_end_keeps_it():
    assert [meant("x␀b", "a\0b"), meant("x\nb", "a\r\nb"), meant("x\r\nb", "a\nb")] == ["x\0b", "x\r\nb", "x\nb"]


def test_an_action_says_how_many_it_touches_and_is_refused_if_that_has_changed(operator, run, query):
    url = f"/skips/dismiss/{query}&id={at_line(3).pk}&id={at_line(4).pk}"
    assert texts(operator.get(url), "//h2") == ["Dismiss 2 records?"]
    editing.dismiss(OPERATOR, Selection(run.execution, ids=[at_line(4).pk]), "Someone else")

    refused = post(operator, url, expected="2", reason="Test data")
    assert ("changed from 2 to 1" in words(refused), states()[0]) == (True, "open")

    assert "HX-Redirect" in post(operator, url, expected="1", reason="Test data")
    assert states() == ["dismissed", "dismissed", "open", "open"]
    post(operator, f"/skips/reopen/{query}", expected="2")
    assert states() == ["open"] * 4


def test_chosen_ids_that_make_no_sense_choose_nothing_rather_than_everything(operator, query):
    assert "No open record matches" in words(post(operator, f"/skips/dismiss/{query}&id=x", expected="4", reason="No"))


def test_a_replay_that_is_posted_twice_starts_once(operator, query):
    for _ in range(2):
        assert "HX-Redirect" in post(operator, f"/skips/replay/{query}", expected="4", key="click")

    assert JobExecution.objects.filter(replay_number__gt=0).count() == 1
    assert "is already running" in words(operator.get(f"/skips/replay/{query}"))


def test_a_stale_replay_needs_a_tick(operator, csv_file):
    job = loader(processor=lambda line: {"id": 1, "number": line.number}, writer=lambda _: ModelWriter(Row, key="id"))
    old, _ = (run_job(job, {"source": csv_file([line])}).execution for line in ("x,t", 2))
    url = f"/skips/replay/?execution={old.pk}"

    for response in (operator.get(url), post(operator, url, expected="1")):
        assert ("bring back older values" in words(response), "--override" in words(response)) == (True, False)

    assert "HX-Redirect" in post(operator, url, expected="1", waive="stale")


def test_the_download_follows_the_filters_and_a_bad_upload_is_refused_in_its_dialog(operator, query):
    response = operator.get(f"/skips/rejects.csv{query}&chunk=2")
    content = b"".join(response.streaming_content)
    upload = lambda data: post(operator, f"/skips/upload/{query}", file=SimpleUploadedFile("r.csv", data))  # noqa: E731

    assert ([row["number"] for row in rows_of(content)], "attachment" in response["Content-Disposition"]) == (
        ["-3", "four"],
        True,
    )
    assert "r.csv: It has no column (skip)" in words(upload(b"a,b\n1,2\n"))
    assert "corrected=1" in upload(content.replace(b",four,", b",4,"))["HX-Redirect"]
    assert at_line(5).edits == {"number": "4"}


class TestChunks:
    @pytest.fixture
    def entries(self, csv_file):
        job = loader(skip=Skip(limit=1, whole_chunk=True))
        run_job(job, {"source": csv_file([1, 2, 3, "four,private", "five,t", 6])})
        return [f"/chunks/{entry.pk}/" for entry in ChunkEntry.objects.order_by("number")]

    def test_a_skipped_chunk_shows_its_range_its_cause_and_its_records(self, operator, entries):
        response = operator.get(entries[1])

        assert "Lines 4 to 5 of rows.csv: set aside whole" in words(response)
        assert ("Cause: number is not a whole number." in words(response), lines(response)) == (True, ["4", "5"])

    def test_a_rollback_shows_the_record_that_failed_the_step(self, operator, entries):
        response = operator.get(entries[2])

        assert ("Lines 6 to 7 of rows.csv: rolled back" in words(response), texts(response, "//dd")) == (
            True,
            ["five", "t"],
        )

    def test_a_viewer_sees_causes_but_no_values(self, entries):
        viewer = signed_in("Viewer")

        for url in (*entries[1:], "/failures/", f"/failures/?cause={Failure.objects.get().fingerprint}"):
            text = words(viewer.get(url))
            cause = "not a whole number" if url == entries[1] else "More bad records than the skip limit"
            assert (cause in text, re.findall("four|five|private", text)) == (True, [])


def urls_with(execution):
    record, query = SkippedRecord.objects.earliest("id"), f"?execution={execution.pk}"
    return [
        *(f"/skips/{page}{query}" for page in ("", "set/", "replay/", "dismiss/", "upload/", "changes/")),
        *(f"/skips/changes/{change.pk}/" for change in Change.objects.all()),
        *(f"/skips/{record.pk}/{page}" for page in ("", "0/")),
        *(f"/chunks/{entry.pk}/" for entry in ChunkEntry.objects.all()),
        f"/failures/?cause={Failure.objects.get().fingerprint}",
    ]


def test_markup_in_a_record_an_error_a_file_name_or_a_note_stays_text(operator, tmp_path):
    def refuse(record):
        raise BadRecord(MARKUP, field=MARKUP, cause=MARKUP)

    source = tmp_path / f"{MARKUP}.csv"
    source.write_text(f"{MARKUP},b\n" + f"{MARKUP},</textarea>{MARKUP}\n" * 3)
    execution = run_job(loader(record=dict, processor=refuse, skip=Skip(limit=2)), {"source": source}).execution
    fix(2, b=MARKUP)
    editing.dismiss(OPERATOR, Selection(execution, ids=[at_line(3).pk]), MARKUP)
    operator.post(f"/failures/{Failure.objects.get().fingerprint}/acknowledge/", {"note": MARKUP})
    lists = ["/skips/", "/failures/", f"/skips/?execution={execution.pk}&state=all&q={MARKUP}"]

    pages = [operator.get(url) for url in [*lists, *urls_with(execution), f"/skips/{at_line(3).pk}/1/"]]

    assert {page.status_code for page in pages} == {200}
    assert all(MARKUP in words(page) for page in pages[:4])
    assert not [page.request for page in pages if document(page).xpath("//*[@onerror]")]


def test_a_hidden_job_is_on_no_page(operator, csv_file):
    job = loader(groups=["Finance"], skip=Skip(limit=2))
    execution = run_job(job, {"source": csv_file(["x,t"] * 3)}).execution
    fix(2, text="u")
    urls = [*urls_with(execution), f"/skips/rejects.csv?execution={execution.pk}"]
    insider = signed_in("Operator", "Finance")

    assert {(insider.get(url).status_code, operator.get(url).status_code) for url in urls} == {(200, 404)}
    assert [texts(operator.get(url), "//tbody/tr") for url in ("/skips/", "/failures/", "/failures/?show=week")] == [
        []
    ] * 3


def test_restarted_failures_leave_the_list_but_stay_in_the_weeks(operator, csv_file):
    job = loader(processor=Fuse())
    for number in (1, 2):
        run_job(job, {"source": csv_file([number], f"{number}.csv")})
    assert texts(operator.get("/failures/"), "//h1") == ["2 failures have 1 cause"]
    (action,) = document(operator.get("/failures/")).xpath("//form[contains(@action, 'restart')]/@action")

    after = operator.post(action, headers={"Referer": "http://testserver/failures/"}, follow=True)

    assert ("Restarted 2 executions." in words(after), texts(after, "//h1")) == (True, ["No failure is waiting"])
    assert "None waiting" in words(operator.get("/failures/?show=week"))
