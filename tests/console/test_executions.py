import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from jobs import BadRecord, InputFile, Job, Pipeline, Retry, Skip, chunked, decider, parallel, tasklet
from jobs.console.pages import ZONE_COOKIE
from jobs.definition.job import declared
from jobs.engine.claims import recovery
from jobs.models import Failure, JobExecution, Process
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.console.support import HTMX, body, define_loader, document, signed_in, texts, words, work_off
from tests.support.defining import OPERATOR, Fuse, Line, RowWriter
from tests.support.repairing import fix, replayed
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db


def url_of(run, rest=""):
    return f"/executions/{run.execution.pk}/{rest}"


def tones(response):
    return [each.removeprefix("tone-") for each in document(response).xpath("//*[contains(@class, 'strip')]/a/@class")]


def buttons(response):
    return texts(response, "//*[@class='page-head']//*[contains(@class, 'btn')]")


def hold(execution, worker="w1", seconds=30):
    """Make its first step look claimed."""
    JobExecution.objects.filter(pk=execution.pk).update(status="RUNNING", started_at=Now())
    lease = {"token": execution.instance.key, "lease_expires_at": Now() + timedelta(seconds=seconds)}
    execution.steps.update(status="RUNNING", worker=worker, started_at=Now(), **lease)


def test_only_the_actions_that_are_valid_now_are_offered(as_operator):
    execution = launch(OPERATOR, "uppercase_words")
    url = f"/executions/{execution.pk}/"
    hold(execution)
    assert buttons(as_operator.get(url)) == ["Stop…"]
    assert buttons(as_operator.post(f"{url}stop/", follow=True)) == ["Force stop…"]
    stopped = as_operator.post(f"{url}stop/", {"force": ""}, follow=True)
    assert buttons(stopped) == ["Abandon…", "Launch again…", "Restart…"]
    assert "The step was forced to stop." in words(stopped)
    abandoned = as_operator.post(f"{url}abandon/", {"note": "Not needed."}, follow=True)
    assert buttons(abandoned) == ["Launch again…"]
    assert "Abandoned by operator. Not needed." in words(abandoned)


def test_a_refused_action_says_why_on_the_page_that_it_came_from(as_operator):
    url = url_of(run_job("uppercase_words"))
    response = as_operator.post(f"{url}stop/", headers={"Referer": f"http://testserver{url}"}, follow=True)
    assert response.redirect_chain == [(url, 302)]
    assert "is not running: it is completed" in words(response)


def test_polling_goes_on_while_an_execution_is_live_and_then_stops(as_viewer):
    url = f"/executions/{launch(OPERATOR, 'uppercase_words').pk}/"
    assert document(as_viewer.get(url, headers=HTMX)).xpath("//*[@id='live']/@hx-get") == [url]
    work_off()
    last = as_viewer.get(url, headers=HTMX)
    assert (last.status_code, document(last).xpath("//@hx-get")) == (286, [])


@pytest.mark.parametrize(
    ("worker", "broker_error", "reason", "is_stuck"),
    [
        (None, "", "No worker is running", True),
        ({"queues": ["reports"]}, "", "No worker takes steps from the default queue", True),
        ({"draining": True}, "", "No worker takes steps from the default queue", True),
        ({}, "refused", "The broker cannot be reached", True),
        ({"slots": 1}, "", "Every worker that could run it is busy", False),
        ({}, "", "A worker is free", False),
    ],
)
def test_a_queued_run_says_why_it_waits(as_viewer, worker, broker_error, reason, is_stuck):
    Process.objects.create(name="s1", kind="scheduler", broker_error=broker_error)
    if worker is not None:
        Process.objects.create(name="w1", kind="worker", **{"slots": 2, "queues": [""], **worker})
    hold(launch(OPERATOR, "uppercase_words", {"words": "first"}))
    waiting = launch(OPERATOR, "uppercase_words")

    assert reason in texts(as_viewer.get(f"/executions/{waiting.pk}/"), "//*[@id='story']")[0]
    assert reason in words(as_viewer.get("/workers/"))
    assert reason in texts(as_viewer.get("/"), f"//*[@id='{'attention' if is_stuck else 'running'}']")[0]


@pytest.mark.parametrize("url", ["/", "/workers/", "/schedules/"])
def test_an_existing_project_is_told_its_own_commands(as_viewer, monkeypatch, url):
    monkeypatch.setattr("jobs.conf.get_commands", dict)

    text = words(as_viewer.get(url))

    assert ("python manage.py scheduler" in text, "batchadmin worker" in text) == (True, False)


def test_the_other_attempts_leave_out_this_one_whose_status_would_go_stale(as_viewer):
    first = run_job("uppercase_words", crash_after=0)

    page = as_viewer.get(url_of(first.restart()))

    assert texts(page, "//*[@id='attempts']//a") == [f"#{first.execution.pk}"]


def test_a_silent_worker_and_then_its_takeover_are_shown(as_viewer):
    execution = launch(OPERATOR, "uppercase_words")
    hold(execution, seconds=-1)
    assert "w1 has gone silent. No scheduler is running" in words(as_viewer.get("/"))
    recovery.take_over(execution.pk)
    assert "1 worker was lost on the way" in words(as_viewer.get(url_of(work_off())))


def test_a_jobs_own_warning_is_not_counted_as_a_lost_worker(as_operator):
    class Mine(Job, name="mine"):
        @tasklet()
        def dig(self):
            self.log.warning("Worker lost. Search the north shaft.")

    text = words(as_operator.get(url_of(run_job(Mine))))

    assert ("the north shaft" in text, "lost on the way" in text) == (True, False)


def test_the_overview_asks_for_attention_until_a_failure_is_acknowledged(as_viewer, csv_file):
    Process.objects.bulk_create([Process(name="w", kind="worker"), Process(name="s", kind="scheduler")])
    assert texts(as_viewer.get("/"), "//h1") == ["Nothing needs attention"]
    run_job(define_loader(limit=0), {"source": csv_file(["x,a"])})
    page = as_viewer.get("/")
    assert texts(page, "//h1") == ["1 thing needs attention"]
    assert texts(page, "//*[@id='jobs']//tbody//a")[0] == "load_rows"
    Failure.objects.update(acknowledged_at=Now())
    assert texts(as_viewer.get("/"), "//h1") == ["Nothing needs attention"]


def test_an_execution_is_still_drawn_when_its_jobs_code_is_gone(as_operator, csv_file):
    job = define_loader()
    run = run_job(job, {"source": csv_file([1, "x,a", "y,b"])})
    declared.remove(job)

    page = as_operator.get(url_of(run))

    assert texts(page, "//*[contains(@class, 'box')]/strong") == ["load"]
    assert "no longer installed" in words(page)
    assert buttons(page) == ["Abandon…", "Review 1 skipped"]
    assert "2 read = 1 written" in words(as_operator.get(url_of(run, "steps/load/")))
    assert str(run.execution) in words(as_operator.get("/executions/?job=load_rows"))


def test_the_graph_shows_parallel_steps_and_what_a_decider_chose(as_viewer):
    class Branching(Job, name="branching"):
        @tasklet()
        def left(self): ...
        @tasklet()
        def right(self): ...
        @tasklet()
        def audit(self): ...
        @tasklet()
        def send(self): ...
        @decider()
        def check(self):
            return "FINE"

        flow = [parallel(left, right), check, check.on("ODD").to(audit, send), check.on("FINE").to(send)]

    page = as_viewer.get(url_of(run_job(Branching)))

    boxes = texts(page, "//*[contains(@class, 'box')]")
    assert boxes[2:4] == ["check chose FINE", "audit did not run"]
    assert sorted(texts(page, "//*[@class='on']")) == ["FINE", "ODD"]
    assert len(document(page).xpath("//*[@class='flow']//path[not(@class='untaken')]")) == 3


def test_the_strip_marks_skips_retries_and_rollbacks_across_attempts(as_operator):
    flaky, broken = Fuse(1, TimeoutError), Fuse()

    class Faulty(Job, name="faulty"):
        @chunked(size=1, skip=Skip(limit=1), retry=Retry(on=TimeoutError, backoff=0))
        def load(self):
            def process(number):
                if number == 2:
                    raise BadRecord("No.")
                {3: flaky, 5: broken}.get(number, int)()
                return number

            return Pipeline(reader=range(1, 7), processor=process, writer=RowWriter())

    run = run_job(Faulty)
    assert tones(as_operator.get(url_of(run, "steps/load/"))) == ["good", "warn", "live", "good", "bad", "none"]

    broken.mend()
    step = url_of(run.restart(), "steps/load/")
    page = as_operator.get(step)
    assert texts(page, "//*[contains(@class, 'legend')]/a") == [
        "4 clean",
        "1 with retries",
        "1 with skips",
        "1 rolled back",
    ]
    assert texts(page, "//*[@id='chunks']//tbody//th") == ["1", "2", "3", "4", "5", "5", "6"]
    assert texts(as_operator.get(f"{step}?show=skips"), "//*[@id='chunks']//tbody//th") == ["2"]


def test_a_step_that_began_afresh_shows_only_its_new_chunks_and_one_passed_over_its_old_ones(as_viewer):
    fuse = Fuse(2)

    class Again(Job, name="again"):
        @chunked(size=1)
        def once(self):
            return Pipeline(reader=[1, 2], writer=RowWriter())

        @chunked(size=1, always=True)
        def each_time(self):
            return Pipeline(reader=[1, 2], writer=RowWriter())

        @tasklet()
        def last(self):
            fuse()

    run = run_job(Again).restart().restart()
    for name in ("once", "each_time"):
        assert texts(as_viewer.get(url_of(run, f"steps/{name}/")), "//*[@id='chunks']//tbody//th") == ["1", "2"]


def test_many_chunks_are_folded_into_cells_and_paged(as_viewer):
    class Long(Job, name="long"):
        @chunked(size=1, skip=Skip(limit=1, whole_chunk=True))
        def load(self):
            return Pipeline(reader=[*range(118), -1, 0], writer=RowWriter())

    step = url_of(run_job(Long), "steps/load/")
    page = as_viewer.get(step)

    assert tones(page) == ["good"] * 59 + ["held"]
    last = as_viewer.get(document(page).xpath("//*[contains(@class, 'strip')]/a/@href")[-1])
    assert texts(last, "//*[@id='chunks']//tbody//th") == ["119", "120"]
    assert "Skipped whole Records 119 to 119" in words(last)
    previous = as_viewer.get(document(last).xpath("//a[@rel='prev']/@href")[0])
    assert texts(previous, "//*[@id='chunks']//tbody//th") == [str(number) for number in range(94, 119)]


def test_a_partitioned_step_leads_to_the_partition_that_failed_also_after_a_restart(as_operator):
    fuse = Fuse()

    class Split(Job, name="split"):
        @chunked(size=1, partitions=lambda job: ["north", "south", "east"])
        def load(self):
            process = (lambda number: fuse() or number) if self.partition == "south" else None
            return Pipeline(reader=[1, 2], processor=process, writer=RowWriter())

    run = run_job(Split)
    assert tones(as_operator.get(url_of(run))) == ["good", "bad", "good"]
    failing = as_operator.get(url_of(run, "steps/load/?status=FAILED"))
    assert texts(failing, "//*[@id='partitions']//tbody//th/a") == ["2"]
    assert "load, partition 2, record 1: RuntimeError: blown" in words(as_operator.get(url_of(run, "steps/load/2/")))

    fuse.mend()
    run = run.restart()
    assert texts(as_operator.get(url_of(run, "steps/load/1/")), "//*[@id='chunks']//tbody//th") == ["1", "2"]
    assert texts(as_operator.get(url_of(run)), "//*[@id='timeline']//h3/a") == ["Attempt 1", "Attempt 2"]


def test_a_log_is_searched_paged_and_downloaded(as_operator):
    class Chatty(Job, name="chatty"):
        @tasklet()
        def talk(self):
            for number in range(1, 401):
                self.log.log(logging.WARNING if number == 7 else logging.INFO, "Line %s, 100%%", number)

    log = url_of(run_job(Chatty), "log/")

    def lines(query, **options):
        return texts(as_operator.get(log + query, **options), "//*[@class='log']/div/span[2]")

    assert lines("?q=line+399", headers=HTMX) == ["Line 399, 100%"]
    assert lines("?q=9_9") == []
    assert lines("?level=warnings") == ["Warning: Line 7, 100%"]
    assert (len(lines("", headers=HTMX)), len(lines(""))) == (100, 300)
    assert body(as_operator.get(log.removesuffix("/") + ".txt")).decode().count("talk: Line ") == 400


def test_an_output_of_another_execution_cannot_be_fetched_through_this_one(as_operator):
    class Publish(Job, name="publish"):
        @tasklet()
        def write(self):
            self.output("résumé.txt").write("done")

    (link,) = document(as_operator.get(url_of(run_job(Publish)))).xpath("//*[@id='outputs']//a/@href")
    response = as_operator.get(link)
    assert (body(response), response.filename) == (b"done", "résumé.txt")
    assert as_operator.get(url_of(run_job(Publish), link.split("/", 3)[3])).status_code == 404


def test_times_are_in_the_viewers_zone(as_viewer):
    run = run_job("uppercase_words")
    JobExecution.objects.update(created_at=datetime(2026, 3, 3, 23, 30, tzinfo=UTC))
    as_viewer.cookies[ZONE_COOKIE] = "Asia/Tokyo"
    assert "Wed 04 Mar 2026, 08:30:00 JST" in document(as_viewer.get(url_of(run))).xpath("//time/@title")


def test_the_number_of_queries_does_not_grow_with_the_history(csv_file):
    define_loader()
    client = signed_in("Admin")

    def add_runs(first):
        run_job("load_rows", {"source": csv_file([first, "x,a", "y,b"], f"{first}.csv")}).restart()
        launch(OPERATOR, "uppercase_words", {"words": str(first)})

    def count_queries():
        counts = {}
        for url in ("/", "/jobs/", "/jobs/load_rows/", "/executions/", "/workers/", "/audit/"):
            with CaptureQueriesContext(connection) as queries:
                client.get(url)
            counts[url] = len(queries)
        return counts

    add_runs(1)
    few = count_queries()
    for first in range(2, 6):
        add_runs(first)
    assert count_queries() == few


def test_a_stuck_run_needs_attention_however_many_others_are_ahead_of_it(as_viewer):
    class Report(Job, name="report"):
        @tasklet(queue="reports")
        def render(self): ...

    Process.objects.create(name="s1", kind="scheduler")
    Process.objects.create(name="w1", kind="worker", slots=1, queues=[""])
    for number in range(12):
        launch(OPERATOR, "uppercase_words", {"words": str(number)})
    stuck = launch(OPERATOR, "report")

    page = as_viewer.get("/")

    assert texts(page, "//h1") == ["1 thing needs attention"]
    assert f'{stuck} No worker takes steps from the queue "reports"' in texts(page, "//*[@id='attention']")[0]
    assert "2 more queued or running" in words(page)


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_step_that_a_replay_left_behind_is_said_to_be_out_of_date(as_viewer, csv_file, repeatable):
    class Mailing(Job, name="mailing"):
        source: InputFile

        @chunked(skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @tasklet(repeatable=repeatable)
        def send(self): ...

    run = run_job(Mailing, {"source": csv_file([1, "two,a"])})
    fix(3, number="2")
    replayed(run)

    story = texts(as_viewer.get(url_of(run)), "//*[@id='story']")[0]
    heading = texts(as_viewer.get(url_of(run, "steps/send/")), "//h1")[0]
    assert ("send ran before the last records" in story, "Out of date" in heading) == (not repeatable,) * 2


def test_an_attempt_lists_no_file_that_a_later_one_made(as_operator, capsys):
    fuse = Fuse(times=1)

    class Publishing(Job, name="publishing"):
        @tasklet()
        def early(self):
            self.output("early.txt").write("a")

        @tasklet()
        def late(self):
            """Sum it up."""
            fuse()
            self.output("late.txt").write("b")

    first = run_job(Publishing)
    second = first.restart()

    assert texts(as_operator.get(url_of(first)), "//*[@id='outputs']//li") == ["early.txt 1 byte · from early"]
    assert texts(as_operator.get(url_of(second)), "//*[@id='outputs']//li") == [
        f"early.txt 1 byte · from early in #{first.execution.pk}",
        "late.txt 1 byte · from late: Sum it up.",
    ]
    call_command("job", "show", str(first.execution.pk))
    assert re.findall(r"\w+\.txt", capsys.readouterr().out) == ["early.txt"]


def test_a_steps_log_button_gives_its_lines_and_its_partitions_and_no_others(as_operator):
    class Talking(Job, name="talking"):
        @chunked(partitions=lambda job: range(10))
        def load(self):
            return Pipeline(reader=[self.partition], writer=lambda chunk: self.log.info("Part %s", *chunk))

        @tasklet()
        def load_more(self):
            self.log.info("After the load")

        @tasklet()
        def quiet(self):
            pass

    run = run_job(Talking)

    def log_of(step):
        (url,) = document(as_operator.get(url_of(run, f"steps/{step}/"))).xpath("//a[.='Log']/@href")
        return texts(as_operator.get(url), "//*[@class='log']/div/span[2] | //p[@class='empty']")

    assert log_of("load") == [f"Part {number}" for number in range(10)]
    assert log_of("load/1") == ["Part 0"]
    assert log_of("quiet")[0].startswith("This step has logged nothing in this attempt.")
