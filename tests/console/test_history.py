import csv
import io
from datetime import UTC, datetime

import pytest
from django.urls import reverse

from jobs import InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.console.pages import ZONE_COOKIE
from jobs.models import AuditEntry, JobExecution
from jobs.operations.access import Actor
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.console.support import body, define_loader, document, signed_in, texts, words
from tests.support.defining import OPERATOR, Line
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db


def listed(client, query=""):
    """The executions on the page, by instance."""
    groups = document(client.get(f"/executions/?{query}")).xpath("//main//tbody")
    return [[int(row.removeprefix("run-")) for row in group.xpath("tr/@id")] for group in groups]


def statuses():
    return list(JobExecution.objects.order_by("id").values_list("status", flat=True))


@pytest.fixture
def fail():
    class Failing(Job, name="failing"):
        day: int

        @tasklet()
        def call(self):
            raise OSError

    return lambda day: run_job(Failing, {"day": day})


def test_runs_are_found_by_job_status_launcher_and_parameter_value(as_viewer, fail, csv_file):
    failed = fail(3).execution.pk
    skipping = run_job(define_loader(), {"source": csv_file([1, "x,a"], "Orders.csv")}).execution.pk
    queued = launch(OPERATOR, "uppercase_words", {"words": "3, four"}).pk

    for query, expected in {
        "job=failing": [failed],
        "status=FAILED": [failed],
        "status=attention": [failed],
        "status=live": [queued],
        "status=skips": [skipping],
        "by=operator": [queued],
        "value=orders.CSV": [skipping],
        "value=3": [queued, failed],
        "value=day%3D3": [failed],
        "value=3&job=load_rows": [],
    }.items():
        assert listed(as_viewer, query) == [[each] for each in expected], query


def test_dates_are_the_viewers_days_whatever_the_order_of_ids(as_viewer, fail):
    times = [(2, 12, 0), (3, 15, 1), (3, 14, 59), (4, 14, 59), (4, 15, 0), (6, 0, 0)]
    ids = [fail(day).execution.pk for day in range(len(times))]
    for number, time in zip(ids, times, strict=True):
        JobExecution.objects.filter(pk=number).update(created_at=datetime(2026, 3, *time, tzinfo=UTC))
    as_viewer.cookies[ZONE_COOKIE] = "Asia/Tokyo"
    assert listed(as_viewer, "since=2026-03-04&until=2026-03-04") == [[ids[3]], [ids[1]]]


@pytest.mark.parametrize("query", ["since=tuesday", "until=9999-12-31", "since=0001-01-01", "status=BROKEN"])
def test_a_filter_that_cannot_be_understood_says_so_and_matches_nothing(as_operator, fail, query):
    number = fail(1).execution.pk
    page = as_operator.get(f"/executions/?{query}")
    assert len(texts(page, "//*[contains(@class, 'invalid-feedback')]")) == 1
    assert "No execution matches" in words(page)
    as_operator.post(f"/executions/all/abandon/?{query}&up_to={number}")
    assert statuses() == ["FAILED"]


def test_attempts_are_nested_under_their_instance(as_viewer, fail):
    first, other = fail(1), fail(2)
    second = first.restart()
    expected = [[second.execution.pk, first.execution.pk], [other.execution.pk]]
    assert listed(as_viewer) == listed(as_viewer, "status=FAILED") == expected


def test_paging_forth_and_back_shows_each_run_once(as_viewer, fail, monkeypatch):
    monkeypatch.setattr("jobs.console.views.history.ROWS", 2)
    ids = [fail(day).execution.pk for day in range(5)]

    def walk(query, direction):
        pages = [listed(as_viewer, query)]
        while links := document(as_viewer.get(f"/executions/?{query}")).xpath(f"//a[@rel='{direction}']/@href"):
            query = links[0].partition("?")[2]
            assert "job=failing" in query
            pages.append(listed(as_viewer, query))
        return pages, query

    forth, last = walk("job=failing", "next")
    assert [group[0] for page in forth for group in page] == ids[::-1]
    assert walk(last, "prev")[0] == forth[::-1]


def test_an_action_on_all_touches_only_what_matched_when_it_asked(as_operator, fail):
    for day in (1, 2):
        fail(day)
    run_job("uppercase_words")
    question = as_operator.get("/executions/all/abandon/?job=failing")
    assert texts(question, "//h1") == ["Abandon 2 executions?"]
    fail(3)

    done = as_operator.post(document(question).xpath("//main//form/@action")[0], follow=True)

    assert "2 executions abandoned." in words(done)
    assert statuses() == ["ABANDONED", "ABANDONED", "COMPLETED", "FAILED"]


def test_restarting_all_lists_those_that_were_refused_and_stopping_all_stops_the_rest(as_operator, fail, csv_file):
    fail(1)
    once = run_job(define_loader(limit=0, restartable=False), {"source": csv_file(["x,a"])}).execution

    outcome = as_operator.post(f"/executions/all/restart/?up_to={once.pk}")
    assert texts(outcome, "//h1") == ["1 execution restarted."]
    assert texts(outcome, "//dd")[0].startswith("load_rows cannot be restarted.")

    as_operator.post(f"/executions/all/stop/?up_to={once.pk + 1}")
    assert statuses() == ["FAILED", "FAILED", "STOPPED"]


def test_the_export_holds_every_match_with_its_counts(as_viewer, fail, csv_file):
    fail(1)
    run_job(define_loader(), {"source": csv_file([1, "x,a"], "zoë.csv")})
    response = as_viewer.get("/executions/export.csv?job=load_rows")
    (row,) = csv.DictReader(io.StringIO(body(response).decode("utf-8-sig")))
    assert [row[name] for name in ("status", "read", "written", "open_skips")] == ["COMPLETED", "2", "1", "1"]
    assert "source=zoë.csv" in row["parameters"]


def test_the_audit_trail_says_who_did_what(as_operator, fail):
    number = fail(1).execution.pk
    as_operator.post(f"/executions/{number}/abandon/", {"note": "A duplicate."})
    admin = signed_in("Admin")
    assert texts(admin.get("/audit/?by=operator"), "//tbody//a | //tbody//td[last()]") == [
        *("operator", f"failing #{number}", "A duplicate.")
    ]
    assert texts(admin.get("/audit/?by=operator"), "//tbody//td")[2].startswith("Abandon")
    assert len(texts(admin.get(f"/audit/?execution={number}"), "//tbody/tr")) == 2


@pytest.mark.parametrize(("sample", "few"), [(100, 100), (1, 100), (1, 1)])
def test_a_value_is_found_whether_it_is_common_rare_or_was_common_once(as_viewer, monkeypatch, sample, few):
    monkeypatch.setattr("jobs.operations.search.SAMPLE", sample)
    monkeypatch.setattr("jobs.operations.search.FEW", few)
    ids = [run_job("uppercase_words", {"words": text}).execution.pk for text in ("a,b", "c", "b,d", "b", "e")]
    assert listed(as_viewer, "value=b") == [[ids[3]], [ids[2]], [ids[0]]]
    assert listed(as_viewer, "value=z") == []


def test_a_runs_counts_are_those_of_its_input_and_its_skips_those_of_all_steps(as_operator, csv_file):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(skip=Skip(limit=9))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @chunked(skip=Skip(limit=9))
        def more(self):
            return Pipeline(reader=[{"number": number} for number in range(-1, 50)], writer=ModelWriter(Row))

    run = run_job(Load, {"source": csv_file(["-1,t", "-2,t"])}).execution

    headline = "load read 2 records (0 written, 0 filtered, 2 skipped). Other steps skipped 1 record."
    assert headline in words(as_operator.get(f"/executions/{run.pk}/"))
    assert texts(as_operator.get("/executions/"), "//tbody//td")[-3:] == ["2", "0", "3"]
    assert b",load,2,0,0,3,3," in body(as_operator.get(reverse("batch:export")))


@pytest.mark.parametrize("path", ["/executions/", "/audit/"])
def test_history_and_audit_find_a_name_in_any_case_and_a_day_and_show_its_date(path):
    for name, day in (("Équipe", 1), ("Équipe", 2), ("other", 2), ("Équipe", 3)):
        number = launch(Actor(name), "uppercase_words", {"words": f"{name}{day}"}).pk
        at = datetime(2026, 3, day, 23, 30, tzinfo=UTC)
        JobExecution.objects.filter(pk=number).update(created_at=at)
        AuditEntry.objects.filter(execution_number=number).update(at=at)
    client = signed_in("Admin")
    client.cookies[ZONE_COOKIE] = "Europe/Paris"

    page = client.get(f"{path}?by=éQUIPE&since=2026-03-03&until=2026-03-03")

    assert texts(page, "//td[contains(@class, 'wide-only')]/time") == ["3 Mar 2026, 00:30"]
