"""Leases and messages, with workers played by threads. tests/crashes does the same to real processes."""

import threading
import time
from datetime import timedelta
from functools import partial

import pytest
from django.db import Error, connection
from django.db.models.functions import Now

from jobs import Job, Pipeline, chunked, tasklet
from jobs.engine.claims import recovery
from jobs.engine.claims.claim import Claim
from jobs.engine.claims.dispatch import Resender
from jobs.engine.flow.advance import brief_transaction, lock
from jobs.engine.runner import run_step
from jobs.models import JobExecution, LogLine, Process, StepExecution
from jobs.operations import control
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.testing import Run, run_execution, run_job
from jobs.writers import PerRecordWriter
from tests.support.defining import OPERATOR, RowWriter, at_once, counts, numbers, trace, traces
from tests.support.processes import wait_for

pytestmark = pytest.mark.django_db(transaction=True)
LONG_AGO = Now() - timedelta(hours=1)


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", messages.extend)
    return messages


class Frozen:
    """A worker that stalls in the transaction of its second chunk, with its rows written."""

    def __init__(self, **options):
        frozen, thawed = self.frozen, self.thawed = threading.Event(), threading.Event()

        class Stalling(RowWriter):
            def write(self, chunk):
                super().write(chunk)
                if 2 in chunk and not frozen.is_set():
                    frozen.set()
                    thawed.wait(30)

        class Load(Job, name="load"):
            @chunked(size=2, **options)
            def load(self):
                return Pipeline(reader=range(6), writer=Stalling())

        self.execution = launch(OPERATOR, "load")
        self.step = self.execution.steps.get()
        self.drain = threading.Event()
        self.thread = threading.Thread(target=at_once, args=[[partial(run_step, self.step.pk, "first", self.drain)]])
        self.thread.start()
        assert frozen.wait(30)

    def lose(self):
        while StepExecution.objects.filter(worker="first", token__isnull=False).update(lease_expires_at=LONG_AGO):
            recovery.sweep()

    def thaw(self):
        self.thawed.set()
        self.thread.join()
        self.execution.refresh_from_db()
        self.step.refresh_from_db()


def lose_a_claim(execution):
    step = execution.steps.get(status="QUEUED")
    Claim.take(step.pk, "doomed", threading.Event())
    execution.steps.filter(pk=step.pk).update(lease_expires_at=LONG_AGO)


def simple_job(**options):
    class Load(Job, name="load"):
        batch: int = 1

        @chunked(size=2, **options)
        def load(self):
            return Pipeline(reader=range(4), writer=RowWriter())

    return Load


def test_a_doubled_message_runs_the_step_once(sent):
    simple_job(queue="heavy")
    step = launch(OPERATOR, "load").steps.get()

    at_once([partial(run_step, step.pk, f"worker {number}") for number in range(4)])
    run_step(step.pk, "late")

    assert (sent, numbers()) == ([(step.pk, "heavy")], [0, 1, 2, 3])


def test_a_run_in_the_callers_process_is_never_sent_to_the_workers(sent):
    run_job(simple_job(partitions=lambda job: [1, 2]))

    assert sent == []


def test_a_worker_that_lost_its_lease_cannot_commit_and_another_resumes():
    worker = Frozen()
    worker.lose()
    with connection.cursor() as cursor:  # The frozen transaction's locks have gone.
        cursor.execute("BEGIN; SET LOCAL lock_timeout = '10s'; LOCK testapp_row; COMMIT")

    run_step(worker.step.pk, "second")
    worker.thaw()

    assert (worker.execution.status, worker.step.worker, numbers()) == ("COMPLETED", "second", [0, 1, 2, 3, 4, 5])
    assert counts(worker.step) == (6, 6, 0, 0)


def test_the_token_alone_keeps_a_stale_worker_from_committing(monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.recovery.end_session", lambda token: None)
    worker = Frozen()
    worker.lose()

    worker.thaw()

    assert (worker.step.status, numbers()) == ("QUEUED", [0, 1])


def test_a_step_with_side_effects_fails_with_worker_lost_for_an_operator_to_decide():
    worker = Frozen(side_effects=True)
    worker.lose()
    worker.thaw()

    assert (worker.execution.status, numbers()) == ("FAILED", [0, 1])
    assert Run(worker.execution).error.startswith("Worker lost. The worker first was silent")
    assert "a restart may repeat" in Run(worker.execution).error


def test_the_advice_for_a_lost_worker_says_which_outside_calls_will_not_be_repeated():
    class Send(Job, name="send"):
        @chunked(size=3)
        def send(self):
            return Pipeline(reader=range(9), writer=PerRecordWriter(lambda record, key: None))

    error = run_job(Send, crash_after=1).error

    assert "A restart does not repeat the calls that are recorded as answered: 3 since the last commit." in error


def test_a_step_fails_after_three_takeovers_with_no_progress():
    simple_job()
    execution, statuses = launch(OPERATOR, "load"), []

    for _ in range(4):
        lose_a_claim(execution)
        recovery.sweep()
        statuses.append(execution.steps.get().status)

    assert statuses == ["QUEUED", "QUEUED", "QUEUED", "FAILED"]
    assert "with no progress in between" in Run(execution).error


def test_progress_resets_the_count_of_takeovers():
    simple_job()
    execution = launch(OPERATOR, "load")
    lose_a_claim(execution)
    recovery.sweep()
    assert execution.steps.get().takeovers == 1

    run_step(execution.steps.get().pk, "second")

    assert execution.steps.get().takeovers == 0


def test_a_launch_takes_over_an_expired_lease_with_no_scheduler_running():
    job = simple_job()
    lost = launch(OPERATOR, "load")
    lose_a_claim(lost)

    run = run_job(job)

    lost.refresh_from_db()
    assert (lost.status, run.status, run.execution.attempt, numbers()) == ("FAILED", "COMPLETED", 2, [0, 1, 2, 3])


def test_a_live_lease_is_left_alone():
    worker = Frozen()

    recovery.sweep()
    with pytest.raises(Refusal, match="still running"):
        control.abandon(OPERATOR, worker.execution)
    worker.thaw()

    assert (worker.execution.status, worker.step.worker) == ("COMPLETED", "first")


def test_a_command_that_died_between_two_steps_does_not_leave_its_run_stuck(sent):
    simple_job()
    execution = launch(OPERATOR, "load", inline=True)
    recovery.sweep()
    assert JobExecution.objects.get().status == "QUEUED"

    JobExecution.objects.update(advanced_at=LONG_AGO)
    recovery.sweep()

    assert (JobExecution.objects.get().status, sent) == ("FAILED", [])
    assert Run(execution).restart().status == "COMPLETED"


def test_a_draining_worker_ends_its_chunk_and_queues_the_step_again(sent):
    worker = Frozen(side_effects=True)

    worker.drain.set()
    worker.thaw()
    assert (worker.execution.status, worker.step.status, numbers(), len(sent)) == ("RUNNING", "QUEUED", [0, 1, 2, 3], 2)
    assert "The worker first is shutting down" in LogLine.objects.get().message
    run_step(worker.step.pk, "second")

    assert (JobExecution.objects.get().status, numbers()) == ("COMPLETED", [0, 1, 2, 3, 4, 5])


def test_stop_is_a_request_that_the_worker_heeds_at_the_end_of_its_chunk():
    worker = Frozen()

    control.stop(OPERATOR, worker.execution)
    assert (worker.execution.status, StepExecution.objects.get().status) == ("STOPPING", "RUNNING")
    worker.thaw()

    assert (worker.execution.status, worker.step.status, numbers()) == ("STOPPED", "STOPPED", [0, 1, 2, 3])


def test_a_queued_step_stops_at_once_and_its_message_then_does_nothing():
    simple_job()
    execution = launch(OPERATOR, "load")

    control.stop(OPERATOR, execution)
    run_step(execution.steps.get().pk, "late")

    assert (execution.status, numbers()) == ("STOPPED", [])


def test_a_step_that_ignores_the_request_can_be_forced_and_is_then_fenced_off():
    worker = Frozen()

    control.stop(OPERATOR, worker.execution, force=True)
    assert worker.execution.status == "STOPPED"
    worker.thaw()

    assert (worker.execution.status, numbers()) == ("STOPPED", [0, 1])
    assert (Run(worker.execution).restart().status, numbers()) == ("COMPLETED", [0, 1, 2, 3, 4, 5])


def test_a_stop_during_a_tasklet_lets_it_end_and_starts_no_further_step():
    class Tasks(Job, name="tasks"):
        @tasklet()
        def first(self):
            control.stop(OPERATOR, JobExecution.objects.get())
            trace("first")

        @tasklet()
        def second(self):
            trace("second")

    run = run_job(Tasks)
    assert (run.status, traces()) == ("STOPPED", ["first"])

    assert (run.restart().status, traces()) == ("COMPLETED", ["first", "second"])


def test_a_long_tasklet_may_stop_when_asked_and_keeps_its_context(settings):
    settings.BATCHADMIN_LEASE_SECONDS = 2

    class Task(Job, name="task"):
        @tasklet(timeout=30)
        def work(self):
            if "began" not in self.context:
                self.context["began"] = True
                control.stop(OPERATOR, JobExecution.objects.get())
                while True:
                    self.stop_if_asked()

    run = run_job(Task)

    assert (run.status, run.restart().status) == ("STOPPED", "COMPLETED")


def test_messages_are_sent_again_only_when_an_idle_workers_queue_stands_still(sent):
    simple_job()
    steps = [launch(OPERATOR, "load", {"batch": number}).steps.get().pk for number in range(4)]
    resend = Resender()
    sent.clear()
    Process.objects.create(name="elsewhere", kind="worker", slots=9, queues=["other"])
    resend(), resend()
    Process.objects.create(name="idle", kind="worker", slots=2, queues=[""])
    for step in steps[:2]:
        resend()
        run_step(step, "idle")
    resend()
    assert sent == []

    resend()

    assert sent == [(steps[2], ""), (steps[3], "")]


def test_a_step_that_is_slow_to_send_its_messages_is_not_taken_for_lost(monkeypatch, settings):
    settings.BATCHADMIN_LEASE_SECONDS, sent = 2, []
    simple_job(partitions=lambda job: [1, 2])
    step = launch(OPERATOR, "load").steps.get()
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: time.sleep(1.5) or sent.extend(steps))

    run_step(step.pk, "worker")

    assert len(sent) == 2


def test_a_writers_keys_are_the_same_when_a_chunk_is_repeated():
    deliveries = []

    class Send(Job, name="send"):
        @chunked(size=2)
        def send(self):
            deliver = lambda chunk: deliveries.extend(zip(chunk.record_keys, chunk, strict=True))  # noqa: E731
            return Pipeline(reader=range(5), processor=lambda n: None if n == 2 else n, writer=deliver)

    run_job(Send, crash_after=1).restart()
    assert [number for _, number in deliveries] == [0, 1, 3, 3, 4]
    assert len(set(deliveries)) == len(dict(deliveries)) == 4

    run_execution(launch(OPERATOR, "send", inline=True))

    assert len(dict(deliveries)) == 8


def test_a_forced_stop_ends_a_step_that_is_in_a_statement_as_stopped_and_not_as_failed():
    class Task(Job, name="task"):
        @tasklet()
        def work(self):
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_sleep(600)")

    def force():
        with connection.cursor() as cursor:
            sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            wait_for(lambda: cursor.execute(sleeping) and cursor.fetchall())
        control.stop(OPERATOR, execution, force=True)

    execution = launch(OPERATOR, "task")

    assert at_once([partial(run_step, execution.steps.get().pk, "worker"), force]) == [None, None]
    assert (JobExecution.objects.get().status, execution.failures.count()) == ("STOPPED", 0)


def test_an_operator_who_is_frozen_with_the_executions_lock_does_not_hold_the_run_up(settings):
    settings.BATCHADMIN_LEASE_SECONDS = 1
    simple_job()
    execution, locked, done = launch(OPERATOR, "load"), threading.Event(), threading.Event()

    def freeze():
        with brief_transaction():
            lock(execution.pk)
            locked.set()
            return done.wait(30)

    def work():
        locked.wait()
        run_step(execution.steps.get().pk, "worker")
        done.set()

    frozen, _ = at_once([freeze, work])

    assert (isinstance(frozen, Error), JobExecution.objects.get().status) == (True, "COMPLETED")
