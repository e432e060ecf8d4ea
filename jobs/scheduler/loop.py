"""Does each of the scheduler's duties in turn, for as long as the process lives."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from celery import current_app
from django.db import Error, connection

from jobs import conf
from jobs.engine import presence, recovery
from jobs.models import Process
from jobs.models.processes import HEARTBEAT_SECONDS
from jobs.operations.retention import Pruner

TICK_SECONDS = 0.25

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Duty:
    work: Callable[[], object]
    every: float
    due: float = 0.0


def run_scheduler(stop: threading.Event) -> None:
    name = f"scheduler-{os.getpid()}@{socket.gethostname()}"
    duties = [
        Duty(lambda: presence.report(name, Process.Kind.SCHEDULER, broker_error=_broker_error()), HEARTBEAT_SECONDS),
        Duty(recovery.sweep, min(1.0, conf.lease().total_seconds() / 4)),
        Duty(presence.forget_the_departed, 600),
        Duty(Pruner(), 1),
    ]
    _perform_due(duties)
    while not stop.wait(TICK_SECONDS):
        _perform_due(duties)
    with suppress(Error):
        presence.leave(name)


def _perform_due(duties: list[Duty]) -> None:
    """One duty's trouble must not keep the others from being done."""
    for duty in duties:
        if time.monotonic() >= duty.due:
            duty.due = time.monotonic() + duty.every
            try:
                duty.work()
            except Error as error:
                logger.warning("The scheduler could not use the database: %s", str(error).strip())
                connection.close()
            except Exception:
                logger.exception("One of the scheduler's duties failed. It will be tried again.")


def _broker_error() -> str:
    try:
        with current_app.connection_for_write(connect_timeout=2) as broker:
            broker.ensure_connection(max_retries=0)
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own
        return str(error) or type(error).__name__
    return ""
