import logging
import threading
import time
from pathlib import Path

import pytest
from django.apps import apps
from django.core import serializers
from django.db import DataError

from jobs import BadRecord, Job, Pipeline, Retry, Skip, chunked, param, tasklet, tasks
from jobs.models import LogLine
from jobs.operations.dry_run import dry_run
from jobs.operations.inline import run_here
from jobs.operations.launch import launch
from jobs.operations.reports import report
from jobs.readers import Batch, Reader
from jobs.testing import Run, run_execution, run_job
from jobs.writers import CsvWriter
from tests.support.defining import OPERATOR, Fuse, RowWriter

pytestmark = pytest.mark.django_db(transaction=True)


def test_whatever_a_step_sends_to_logging_is_kept_even_if_its_chunk_rolls_back():
    def process(number):
        logging.getLogger("some.library").warning("at %s \0", number)
        return 1 // number

    class Load(Job, name="load"):
        @chunked()
        def load(self):
            return Pipeline(reader=[1, 0], processor=process, writer=RowWriter())

    assert run_job(Load).log[:2] == ["at 1 \\x00", "at 0 \\x00"]


def test_a_log_keeps_its_first_and_last_lines_and_says_how_many_it_left_out():
    class Chatty(Job, name="chatty"):
        @tasklet()
        def work(self):
            for number in range(10_500):
                self.log.info("%s", number)
            self.log.info("x" * 100_000)

    log = run_job(Chatty).log

    assert (len(log), log[9_999:10_002]) == (10_101, ["9999", "401 lines are left out here.", "10401"])
    assert len(log[-1]) < 9_000


def test_lines_keep_their_order_when_the_step_ends_while_earlier_ones_are_being_saved(monkeypatch):
    saving, bulk_create = threading.Event(), LogLine.objects.bulk_create

    def slowly_at_first(lines, **options):
        if lines and not saving.is_set():
            saving.set()
            time.sleep(0.3)
        return bulk_create(lines, **options)

    class Talk(Job, name="talk"):
        @tasklet()
        def work(self):
            self.log.info("first")
            assert saving.wait(30)
            self.log.info("second")

    monkeypatch.setattr(LogLine.objects, "bulk_create", slowly_at_first)

    assert run_job(Talk).log == ["first", "second"]


def test_a_secret_reaches_the_job_and_appears_nowhere_else(caplog):
    secret, seen = "s3cret/pa'ss wörd", []

    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @chunked(size=1, skip=Skip(limit=1))
        def load(self):
            def process(record):
                seen.append(self.token)
                self.log.warning("GET %r", f"https://example.com/?key={self.token}")
                raise (BadRecord if len(seen) == 1 else OSError)(f"refused {self.token}")

            return Pipeline(reader=[{"key": self.token}] * 2, processor=process, writer=RowWriter())

    run = run_job(Fetch, {"token": secret}).restart()

    assert seen == [secret] * 3
    assert "s3cret" not in everything_stored() + caplog.text + str(report(OPERATOR, run.execution).document())
    assert run.error == "record 2: OSError: refused ••••••."


def everything_stored():
    models = apps.get_app_config("batch").get_models()
    return serializers.serialize("json", [row for model in models for row in model.objects.all()])


def test_a_secret_in_the_context_or_a_partition_is_stored_encrypted_even_once_it_is_replaced():
    fuse, seen = Fuse(1), []

    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @tasklet()
        def sign_in(self):
            self.context["urls"] = {self.token: [f"/?key={self.token}"]}

        @chunked(partitions=lambda job: [f"/all?key={job.token}"])
        def load(self):
            self.context["from"] = self.partition
            return Pipeline(reader=[1], writer=RowWriter())

        @tasklet()
        def sign_out(self):
            fuse()
            self.context["copy"] = [self.context["urls"], self.result("load").partition_contexts]
            self.log.warning("%s", self.context["copy"])
            seen.extend(self.context["copy"])

    run = run_job(Fetch, {"token": "s3cret"}).restart({"token": "another"})

    assert seen == run.context["copy"] == [{"s3cret": ["/?key=s3cret"]}, [{"from": "/all?key=s3cret"}]]
    assert "s3cret" not in everything_stored()


def test_a_secret_in_a_readers_checkpoint_is_stored_encrypted_and_comes_back():
    fuse, opened_at = Fuse(1), []

    class Pages(Reader):
        def open(self, checkpoint, open_context):
            opened_at.append(checkpoint)
            self.done = checkpoint is not None

        def read(self, size):
            if self.done:
                return fuse()
            self.done = True
            return Batch([1], {"next": "/page/2?key=s3cret"})

    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @chunked()
        def load(self):
            return Pipeline(reader=Pages(), writer=RowWriter())

    assert run_job(Fetch, {"token": "s3cret"}).restart().status == "COMPLETED"
    assert opened_at[-1] == {"next": "/page/2?key=s3cret"}
    assert "s3cret" not in everything_stored()


def test_text_that_only_looks_encrypted_comes_back_from_the_context_as_it_was():
    lookalike = f"⟦gAAAAA{'x' * 100}⟧"

    class Keep(Job, name="keep"):
        @tasklet()
        def keep(self):
            self.context["text"] = lookalike

    assert run_job(Keep).context == {"text": lookalike}


def test_a_secret_is_blanked_for_a_logger_with_a_handler_of_its_own_and_in_a_broken_message(caplog, monkeypatch):
    own = logging.getLogger("shop.client")
    monkeypatch.setattr(own, "handlers", [caplog.handler])
    monkeypatch.setattr(own, "propagate", False)

    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @tasklet()
        def work(self):
            own.warning("GET /?key=%s", self.token)
            own.warning("GET /?key=%d", self.token)

    run_job(Fetch, {"token": "s3cret"})

    assert caplog.messages == ["GET /?key=••••••", "GET /?key=%d ('••••••',)"]


@pytest.fixture
def on_a_worker(monkeypatch):
    """Runs a job's one step through Celery's task, and returns the execution."""
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)

    def run(name):
        execution = launch(OPERATOR, name, {})
        tasks.run_step.apply([execution.steps.get().pk])
        return execution

    return run


def test_a_workers_own_log_has_a_failures_cause_and_only_the_executions_log_its_message(on_a_worker, caplog):
    card = "4111-1111"

    class Charge(Job, name="charge"):
        @tasklet(retry=Retry(on=OSError, attempts=2, backoff=0.01))
        def work(self):
            raise OSError(f"declined {card}")

        def after_step(self, result):
            raise ValueError(result.error)

    execution = on_a_worker("charge")

    assert [card in line for line in Run(execution).log] == [True] * 3
    assert card not in caplog.text
    assert f"{execution}, step work: OSError in work (test_log_and_outputs.py). It has failed." in caplog.messages


def test_an_error_that_escapes_the_engine_is_logged_without_its_message(on_a_worker, caplog, monkeypatch):
    def refuse(failure, *_):
        raise DataError(f"Failing row contains {failure.message}")

    monkeypatch.setattr("jobs.engine.attempt.store_failure", refuse)
    card = "4111-1111"

    class Charge(Job, name="charge"):
        @tasklet()
        def work(self):
            raise OSError(card)

    on_a_worker("charge")

    assert "left to the scheduler: DataError" in caplog.text
    assert card not in caplog.text


def test_a_secret_survives_a_change_of_key_only_with_the_old_key_as_a_fallback(settings):
    fuse = Fuse(1)

    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @tasklet()
        def work(self):
            fuse()
            assert self.token == "abc"

    run, old_key = run_job(Fetch, {"token": "abc"}), settings.SECRET_KEY
    settings.SECRET_KEY = "another"
    run = run.restart()
    assert "restart and enter the secret again" in run.error

    settings.SECRET_KEY_FALLBACKS = [old_key]

    assert run.restart().status == "COMPLETED"


def test_an_output_appears_only_with_its_completed_step_and_a_later_step_can_read_it():
    fuse = Fuse(1)

    class Write(Job, name="write"):
        @tasklet()
        def first(self):
            self.output("a.txt").write("é")
            fuse()

        @tasklet()
        def second(self):
            with self.output("a.txt").open() as earlier:
                self.output("b.txt").write(earlier.read() * 2)

    run = run_job(Write)
    assert not run.execution.instance.outputs.exists()

    assert run.restart().output("b.txt") == "éé".encode()


def test_no_part_is_left_in_storage_once_its_file_is_published(settings):
    class Export(Job, name="export"):
        @chunked(size=1)
        def export(self):
            return Pipeline(reader=[{"n": 1}, {"n": 2}], writer=CsvWriter(self.output("out.csv")))

    run = run_job(Export, crash_after=1).restart()

    folder = Path(settings.MEDIA_ROOT, "batchadmin/instances", str(run.execution.instance.key))
    assert [path.read_bytes() for path in folder.rglob("*") if path.is_file()] == [run.output("out.csv")]


@pytest.mark.parametrize(("name", "problem"), [("a.txt", "first has already published a.txt"), ("../x", "cannot name")])
def test_an_output_cannot_replace_another_steps_or_leave_its_folder(name, problem):
    class Write(Job, name="write"):
        @tasklet()
        def first(self):
            self.output("a.txt").write("first")

        @tasklet()
        def second(self):
            self.output(name).write("second")

    run = run_job(Write)

    assert (problem in run.error, run.output("a.txt")) == (True, b"first")


@pytest.mark.parametrize("atomic", [False, True])
def test_a_processor_may_publish_a_file_for_each_record(atomic):
    class Write(Job, name="write"):
        @chunked(size=1, atomic=atomic)
        def write(self):
            return Pipeline(reader=["a", "b", "c"], processor=lambda name: self.output(name).write(name), writer=len)

    run = run_job(Write, crash_after=1).restart()

    assert [run.output(name) for name in "abc"] == [b"a", b"b", b"c"]


def test_a_tasklet_that_is_handed_over_keeps_the_files_that_its_context_says_are_done():
    drain = threading.Event()

    class Write(Job, name="write"):
        @tasklet()
        def write(self):
            for number in range(self.context.get("done", 0), 3):
                self.output(str(number)).write("x")
                self.context["done"] = number + 1
                drain.set()
                self.stop_if_asked()

    execution = launch(OPERATOR, "write", inline=True)
    run_here(execution, drain)

    assert [run_execution(execution).output(name) for name in "012"] == [b"x"] * 3


def test_a_secret_is_blanked_out_of_the_process_log_in_a_dry_run_too(caplog):
    class Fetch(Job, name="fetch"):
        token: str = param(secret=True)

        @chunked()
        def load(self):
            self.log.warning("GET /?key=%s", self.token)
            return Pipeline(reader=[1], writer=RowWriter())

    dry_run(OPERATOR, "fetch", {"token": "s3cret"})

    assert "GET /?key=••••••" in caplog.text
