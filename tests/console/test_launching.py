import datetime
import hashlib
from decimal import Decimal
from typing import Literal
from unittest.mock import Mock

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from jobs import InputFile, InputFolder, Job, Pipeline, chunked, param, tasklet
from jobs.models import JobExecution, StoredFile
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.console.support import HTMX, define_loader, document, form_values, texts, words, work_off
from tests.support.defining import Fuse, Line, numbers
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db

LAUNCH = "/jobs/load_rows/launch/"


def upload(*lines, name="rows.csv"):
    return SimpleUploadedFile(name, "\n".join(["number,text", *lines]).encode())


def errors(response):
    return texts(response, "//*[contains(@class, 'invalid-feedback')]")


@pytest.fixture
def received():
    seen = []

    class Typed(Job, name="typed"):
        day: datetime.date
        region: Literal["north", "south"]
        at: datetime.datetime | None
        hour: datetime.time = datetime.time(8, 30)
        limit: Decimal = Decimal("1.500")
        notify: bool = True
        names: list[str] = param(default=["Lee, Ann", 'The "A" team'])
        memo: str | None
        token: str | None = param(secret=True)

        @tasklet()
        def look(self):
            seen.append({name: value for name, value in vars(self).items() if not name.startswith("_")})

    return seen


def test_a_form_that_is_sent_as_it_was_drawn_gives_the_defaults_and_the_values_in_the_address(as_operator, received):
    form = as_operator.get("/jobs/typed/launch/?day=2008/01/31&region=South")
    as_operator.post("/jobs/typed/launch/", form_values(form))
    work_off()
    assert received == [
        {
            "day": datetime.date(2008, 1, 31),
            "region": "south",
            "at": None,
            "hour": datetime.time(8, 30),
            "limit": Decimal("1.5"),
            "notify": True,
            "names": ["Lee, Ann", 'The "A" team'],
            "memo": None,
            "token": None,
        }
    ]


def test_launching_again_keeps_every_value_but_the_one_that_is_changed(as_operator, received):
    values = {"day": "2026-01-06", "region": "north", "at": "2026-01-06T08:00", "limit": Decimal("1.234")}
    first = run_job("typed", {**values, "notify": False, "memo": "two\nlines", "names": ["a,b"]})

    form = as_operator.get(f"/jobs/typed/launch/?_like={first.execution.pk}")
    as_operator.post("/jobs/typed/launch/", form_values(form) | {"region": "south", "memo": "two\r\nlines"})
    work_off()

    assert received[1] == received[0] | {"region": "south"}


def test_mistakes_are_marked_at_their_fields_and_a_secret_is_not_drawn_again(as_operator, received):
    response = as_operator.post("/jobs/typed/launch/", {"day": "soon", "region": "north", "token": "hunter2"})

    assert document(response).xpath("//*[@aria-invalid='true']/@name") == ["day"]
    assert '"soon"' in errors(response)[0]
    assert b"hunter2" not in response.content
    assert b"hunter2" not in as_operator.get("/jobs/typed/launch/?token=hunter2").content
    assert not JobExecution.objects.exists()


def test_an_upload_outlasts_a_mistake_elsewhere_in_the_form(as_operator):
    define_loader()
    response = as_operator.post(LAUNCH, {"source:upload": upload("1,a"), "source.encoding": "klingon"})
    assert "It must be an encoding that is known" in errors(response)[0]
    assert document(response).xpath("//details/@open") != []

    as_operator.post(LAUNCH, form_values(response) | {"source.encoding": ""})

    assert (work_off().status, numbers(), StoredFile.objects.count()) == ("COMPLETED", [1], 1)


def test_a_file_with_the_wrong_columns_is_refused_at_its_field(as_operator):
    define_loader()
    response = as_operator.post(LAUNCH, {"source:upload": SimpleUploadedFile("cats.csv", b"name,text\nTom,x\n")})
    assert "cats.csv" in errors(response)[0]
    assert "number" in errors(response)[0]
    assert not JobExecution.objects.exists()


@pytest.mark.parametrize(
    ("content", "unfolded"),
    [("number,text\n1,é\n".encode("cp1252"), ["How to read it"]), (b"the encoding option ,text\n1,x\n", [])],
)
def test_the_read_options_are_unfolded_if_one_may_help(as_operator, content, unfolded):
    define_loader()
    response = as_operator.post(LAUNCH, {"source:upload": SimpleUploadedFile("rows.csv", content)})
    assert errors(response)
    assert document(response).xpath("//details[@open]/summary/text()") == unfolded


def test_a_double_click_launches_once_but_the_same_form_with_other_values_launches_again(as_operator):
    url = "/jobs/uppercase_words/launch/"
    values = form_values(as_operator.get(url)) | {"_choice": "new"}
    first, second = as_operator.post(url, values), as_operator.post(url, values)
    other = as_operator.post(url, values | {"words": "other"})
    assert first.url == second.url != other.url
    assert JobExecution.objects.count() == 2


def test_the_form_says_beforehand_whether_this_is_new_a_restart_or_done(as_operator):
    define_loader()

    def plan(*lines, name):
        return as_operator.post(LAUNCH, {"source:upload": upload(*lines, name=name), "_action": "check"}, headers=HTMX)

    fresh = plan("1,a", "x,b", name="a.csv")
    assert texts(fresh, "//h2") == ["This will be a new run.", "The first records of a.csv"]
    assert texts(fresh, "//*[@class='bad-value']") == ["x"]
    assert not JobExecution.objects.exists()

    as_operator.post(LAUNCH, {"source:upload": upload("1,a", name="b.csv")})
    work_off()
    done = plan("1,a", name="b.csv")
    assert "already complete" in words(done)
    assert "--new" not in words(done)
    assert texts(done, "//button") == ["Run again…"]

    as_operator.post(LAUNCH, {"source:upload": upload("x,a", "y,b", name="c.csv")})
    assert f"This will restart {work_off().execution}" in words(plan("x,a", "y,b", name="c.csv"))


def test_a_corrected_copy_of_a_failed_file_is_led_to_a_restart_with_it(as_operator):
    define_loader(limit=0)
    as_operator.post(LAUNCH, {"source:upload": upload("1,a", "2,b", "x,c")})
    work_off()

    refused = as_operator.post(LAUNCH, {"source:upload": upload("1,a", "2,b", "3,c")})
    (link,) = set(document(refused).xpath("//a[contains(., 'with this file')]/@href"))
    as_operator.post(link.partition("?")[0], form_values(as_operator.get(link)))

    assert (work_off().execution.attempt, numbers()) == (2, [1, 2, 3])


def test_a_file_is_picked_from_the_input_folders_and_from_nowhere_else(as_operator, settings, csv_file, tmp_path):
    define_loader()
    inside, outside = csv_file([1], "drop/in.csv"), csv_file([2], "out.csv")
    (inside.parent / "link.csv").symlink_to(outside)
    settings.BATCHADMIN_INPUT_DIRS = [inside.parent]

    assert document(as_operator.get(LAUNCH)).xpath("//datalist/option/@value") == [str(inside.resolve())]
    assert "must lie in one of" in errors(as_operator.post(LAUNCH, {"source:path": outside}))[0]
    as_operator.post(LAUNCH, {"source:path": inside})
    work_off()
    assert numbers() == [1]


def test_the_form_copies_no_input_file_and_hashes_it_again_only_once_it_has_changed(
    as_operator, settings, csv_file, monkeypatch
):
    path = csv_file([1], "drop/in.csv")
    settings.BATCHADMIN_INPUT_DIRS = [path.parent]
    run_job(define_loader(), {"source": path})
    monkeypatch.setattr("jobs.files.storage.save", Mock(side_effect=AssertionError("The file was copied.")))
    monkeypatch.setattr("hashlib.file_digest", digest := Mock(wraps=hashlib.file_digest))

    def shown(action):
        return words(as_operator.post(LAUNCH, {"source:path": path, "_action": action}, headers=HTMX))

    assert all("already complete" in shown("check") for _ in range(3))
    assert digest.call_count == 1
    csv_file([777, 888], "drop/in.csv")
    assert ("This will be a new run" in shown("check"), "888" in shown("check")) == (True, True)
    assert "2 read = 2 written" in shown("dry_run")
    assert digest.call_count == 2


def test_several_uploads_make_a_folder(as_operator):
    class Many(Job, name="many"):
        folder: InputFolder

        @tasklet()
        def look(self):
            self.log.info(" ".join(file.name for file in self.folder))

    files = [upload("1,a", name="b.csv"), upload("2,a", name="a.csv")]
    chosen = as_operator.post("/jobs/many/upload/folder/", {"folder:upload": files}, headers=HTMX)
    assert texts(chosen, "//label/span")[0] == "2 files"
    as_operator.post("/jobs/many/launch/", {"folder": document(chosen).xpath("//input[@checked]/@value")})
    assert "a.csv b.csv" in work_off().log


def test_more_files_than_one_request_may_hold_get_a_page_that_says_so(as_operator, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FILES = 2
    files = [upload(name=f"{number}.log") for number in range(3)]
    response = as_operator.post("/jobs/load_web_logs/upload/folder/", {"folder:upload": files}, headers=HTMX)
    assert (response.status_code, response.content.decode()[:34]) == (400, "One upload may hold up to 2 files.")


def test_a_dry_run_shows_the_bad_records_and_writes_nothing(as_operator):
    define_loader()
    response = as_operator.post(LAUNCH, {"source:upload": upload("1,a", "x,b", "-3,c"), "_action": "dry_run"})
    assert "3 read = 1 written + 0 filtered + 2 bad" in words(response)
    assert texts(response, "//*[@id='preview']//td[1][text()]") == ["3", "4"]
    assert (numbers(), JobExecution.objects.count()) == ([], 0)


@pytest.fixture
def failed(csv_file):
    return run_job(define_loader(), {"source": csv_file([1, "x,a", "y,b", 4]), "label": "kept"}).execution


def test_a_restart_says_where_it_goes_on_and_takes_a_higher_skip_limit(as_operator, failed):
    url = f"/executions/{failed.pk}/restart/"
    form = as_operator.get(url)
    assert "It goes on in load at line 4 of rows.csv. 2 records are committed" in words(form)
    assert "With nothing changed, it is likely to fail again at rows.csv, line 4." in words(form)

    assert (
        "less than the 1 already skipped" in errors(as_operator.post(url, form_values(form) | {"_-skip_limit": 0}))[0]
    )
    as_operator.post(url, form_values(form) | {"_-skip_limit": 2})

    run = work_off()
    assert (run.status, numbers(), run.execution.parameters["label"]) == ("COMPLETED", [1, 4], "kept")


def test_a_restart_with_a_file_that_changes_committed_records_is_refused_at_that_field(as_operator, failed):
    response = as_operator.post(f"/executions/{failed.pk}/restart/", {"source:upload": upload("9,t", "x,a", "3,b")})
    assert "line 2" in errors(response)[0]
    assert JobExecution.objects.count() == 1


def test_a_double_click_restarts_once_and_both_lead_to_the_new_attempt(as_operator, failed):
    first, second = (as_operator.post(f"/executions/{failed.pk}/restart/") for _ in range(2))
    assert first.url == second.url == f"/executions/{JobExecution.objects.get(attempt=2).pk}/"


def test_a_restart_warns_of_a_step_whose_effects_may_repeat(as_operator):
    class Mail(Job, name="mail"):
        @tasklet()
        def send(self):
            raise OSError

    response = as_operator.get(f"/executions/{run_job(Mail).execution.pk}/restart/")
    assert "send has effects that cannot be rolled back" in words(response)


def test_a_completed_execution_cannot_be_restarted_and_its_page_offers_a_new_launch(as_operator):
    response = as_operator.get(f"/executions/{run_job('uppercase_words').execution.pk}/restart/")
    assert "already complete" in words(response)
    assert texts(response, "//main//*[contains(@class, 'btn')]")[-1] == "Launch again…"


def test_a_restart_that_would_bring_back_stale_values_is_refused_until_it_is_overridden(as_operator):
    class Upsert(Job, name="upsert"):
        day: int

        @chunked(size=1)
        def load(self):
            return Pipeline(reader=[{"id": 1, "number": self.day}], processor=fused, writer=ModelWriter(Row, key="id"))

    def fused(row):
        fuse()
        return row

    fuse = Fuse(1)
    old = run_job(Upsert, {"day": 1}).execution
    run_job(Upsert, {"day": 2})
    url = f"/executions/{old.pk}/restart/"

    remedies = ["Run it, then the later ones again…", "Run it anyway…"]
    assert texts(as_operator.post("/jobs/upsert/launch/", {"day": 1}), "//*[@id='plan']//button") == remedies
    assert texts(as_operator.get(url), "//*[@id='check']//button") == remedies
    assert texts(as_operator.post(url), "//*[@id='check']//button") == remedies
    assert numbers() == [2]
    as_operator.post(url, {"_choice": "stale"})
    work_off()
    assert numbers() == [1]


def test_overriding_a_restart_whose_file_was_since_taken_again_warns_of_doubles(as_operator, csv_file):
    job = define_loader(limit=0)
    old = run_job(job, {"source": csv_file(["x,t"])}).execution
    run_job(job, {"source": csv_file([1])})

    page = document(as_operator.post(f"/executions/{old.pk}/restart/"))

    assert "will be loaded twice" in page.xpath("//button[@value='file_replaced']/@data-confirm")[0]


def test_a_restart_opens_the_read_options_when_the_failure_was_about_one(as_operator, csv_file):
    source = csv_file(range(3000))
    source.write_bytes(source.read_bytes() + b"1,x\n" * 100_000 + "5,é\n".encode("cp1252"))

    class Count(Job, name="count"):
        source: InputFile

        @chunked(size=50_000)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=lambda lines: None)

    url = f"/executions/{run_job(Count, {'source': source}).execution.pk}/restart/"
    assert document(as_operator.get(url)).xpath("//details[@open]/summary/text()") == ["How to read it"]
    as_operator.post(url, {"source.encoding": "cp1252"})
    assert work_off().steps["load"].written == 103_001


def logs(*names):
    files = [SimpleUploadedFile(name, f"2026-01-01;08:00:00;{at}\n".encode()) for at, name in enumerate(names)]
    return {"folder:upload": files, "date": "2026-01-01"}


@pytest.mark.parametrize("stray", ["notes.txt", ".hidden.log"])
def test_an_upload_is_refused_if_its_folder_would_not_take_it(as_operator, stray):
    page = as_operator.post("/jobs/load_web_logs/launch/", logs("WEB1.LOG", stray))

    assert f'takes files that match *.log and are not hidden, so not "{stray}".' in words(page)
    assert not JobExecution.objects.exists()


@pytest.mark.parametrize(
    ("names", "sentence"),
    [(["a.log"], "a.log is already loaded, by"), (["a.log", "b.log", "c.log"], "All 3 files are already loaded, the")],
)
def test_files_that_are_already_loaded_are_named_plainly_and_with_no_flag(as_operator, names, sentence):
    as_operator.post("/jobs/load_web_logs/launch/", logs(*names))
    work_off()

    page = words(as_operator.post("/jobs/load_web_logs/launch/", logs(*names)))

    assert (sentence in page, "Run again…" in page, "--" in page) == (True, True, False)
