"""Celery's way into the engine."""

import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import Task, shared_task, signals
from django.db import Error

from jobs import celery_internals, conf
from jobs.db.unpooled import unpooled
from jobs.engine import runner
from jobs.engine.claims import dispatch, sessions
from jobs.engine.claims.presence import WorkerPresence
from jobs.engine.errors import StepError, is_transient
from jobs.models import StepExecution

logger = logging.getLogger(__name__)
_presences: list[WorkerPresence] = []
_shutting_down = threading.Event()


# The lease, not the broker, brings a step back after a crash. A late acknowledgement would only start second copies,
# and a host project's time limits would kill long steps.
@shared_task(
    name=dispatch.TASK,
    bind=True,
    acks_late=False,
    ignore_result=True,
    time_limit=10 * 365 * 86_400,
    soft_time_limit=10 * 365 * 86_400,
)
def run_step(self: "Task[[int], None]", step_id: int) -> None:
    try:
        with unpooled(), _draining_on_sigterm() as drain, _connected(drain):
            if drain.is_set():
                dispatch.announce(StepExecution.objects.filter(pk=step_id))  # For a worker that stays.
            else:
                runner.run_step(step_id, self.request.hostname or "", drain)
    except Exception as problem:  # noqa: BLE001 - Celery would log its message and its causes', records and all
        error = problem.error if isinstance(problem, StepError) else problem
        what = error if is_transient(error) else type(error).__name__
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("Step execution %s is left to the scheduler: %s\n%s", step_id, what, frames)


@contextmanager
def _connected(drain: threading.Event) -> Iterator[None]:
    """Wait for a step's connections. Meanwhile the step stays queued, for any slot that has them."""
    deadline = time.monotonic() + conf.lease().total_seconds()
    while True:
        try:
            sessions.reserve()
            break
        except Error:
            if time.monotonic() > deadline or drain.is_set():
                raise
            time.sleep(random.uniform(0.2, 1))  # noqa: S311 - so that two slots do not keep getting one each
    try:
        yield
    finally:
        sessions.release()


@contextmanager
def _draining_on_sigterm() -> Iterator[threading.Event]:
    """A service manager may signal every process of a worker, and a pool child would then die in mid-chunk."""
    if not celery_internals.is_pool_child() or threading.current_thread() is not threading.main_thread():
        yield _shutting_down
        return
    drain = threading.Event()
    previous = signal.signal(signal.SIGTERM, lambda *_: drain.set())
    try:
        yield drain
    finally:
        signal.signal(signal.SIGTERM, previous)


@signals.worker_process_init.connect
def _die_with_the_worker_and_no_sooner(**_: Any) -> None:
    """Celery has Linux kill a pool child when its parent goes, but Linux means by that the thread that started it.

    For a child that replaces a lost one, that thread ends as soon as a shutdown begins, with the step in mid-chunk.
    """
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    if sys.platform == "linux" and celery_internals.is_pool_child():
        threading.Thread(target=watch, name="batchadmin lifeline", daemon=True).start()
        celery_internals.cancel_parent_death_signal()


@signals.worker_ready.connect
def arrive(sender: Any, **_: Any) -> None:
    def other_tasks() -> int:
        return sum(name != dispatch.TASK for name in celery_internals.running_task_names())

    queues = dispatch.as_stored(celery_internals.queues_of(sender))
    _presences.append(WorkerPresence(sender.hostname, celery_internals.concurrency_of(sender), queues, other_tasks))
    _presences[-1].start()


@signals.worker_shutting_down.connect
def _drain(**_: Any) -> None:
    _shutting_down.set()
    for presence in _presences:
        presence.drain()


@signals.worker_shutdown.connect
def _leave(**_: Any) -> None:
    while _presences:
        _presences.pop().leave()
