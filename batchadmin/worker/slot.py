"""One slot of a worker: a Celery worker of its own, which runs one task at a time in its main thread.

Slots share no queue, lock or connection. So whenever one dies, it takes nothing with it that another needs.
"""

import os
import signal
import threading
import warnings
from contextlib import closing, suppress
from typing import Any

from celery import Task, signals
from celery.exceptions import SecurityWarning
from django.db import Error, connection

from batchadmin.celery import app
from batchadmin.local import lifeline
from batchadmin.worker.idle import IdleConnections
from batchadmin.worker.reports import FREE, OTHER_TASK
from jobs import celery_internals, tasks
from jobs.engine.claims import dispatch


def run_slot(worker: str, queues: list[str], *, is_replacement: bool) -> int:
    """Take tasks until SIGTERM, and return the exit code."""
    # The main process has run the system checks. Celery would repeat them.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    warnings.simplefilter("ignore", SecurityWarning)  # It is about root and pickle; only JSON is accepted.
    signals.worker_ready.disconnect(tasks.arrive)  # The main process reports for all of its slots.
    idle = IdleConnections()

    @signals.worker_ready.connect
    def on_ready(sender: Any, **_: Any) -> None:
        _heed_only_sigterm(sender)
        if is_replacement:
            threading.Thread(target=_resend, args=[dispatch.as_stored(queues)], daemon=True).start()
        lifeline.report(FREE)

    @signals.task_prerun.connect
    def on_task(sender: "Task[Any, Any]", args: list[Any], **_: Any) -> None:
        lifeline.report(str(args[0]) if sender.name == dispatch.TASK and args else OTHER_TASK)
        idle.resume()

    @signals.task_postrun.connect
    def after_task(**_: Any) -> None:
        idle.rest()
        lifeline.report(FREE)

    celery = app.Worker(
        hostname=worker,
        pool_cls="solo",
        concurrency=1,
        queues=queues,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    celery.start()
    return celery.exitcode or 0


def _heed_only_sigterm(consumer: object) -> None:
    """Ctrl-C is for the main process, which then tells its slots."""
    celery_internals.shut_down_quietly(consumer)
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _resend(queues: list[str]) -> None:
    """The slot that was here before may have taken a message with it."""
    with suppress(Error), closing(connection):
        dispatch.announce_first(queues)
