"""Does the scheduler's duties, for as long as the process lives."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from celery import current_app
from django.db import Error, connection
from django.urls import get_script_prefix, set_script_prefix

from jobs import conf
from jobs.alerts import alerts, outbox
from jobs.alerts.receivers import receivers
from jobs.db.isolation import read_committed
from jobs.db.unpooled import unpooled
from jobs.engine.claims import dispatch, presence, recovery
from jobs.models import Process
from jobs.models.processes import HEARTBEAT_SECONDS
from jobs.operations.retention import Pruner
from jobs.scheduling import declarations, heartbeat, timetable, watching

TICK_SECONDS = 0.25
LAST_SECONDS = 3

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Duty:
    work: Callable[[], object]
    every: float
    due: float = 0.0


@unpooled()
def run_scheduler(stop: threading.Event) -> None:
    name = f"scheduler-{os.getpid()}@{socket.gethostname()}"
    upkeep = [
        Duty(lambda: presence.report(name, Process.Kind.SCHEDULER, broker_error=_broker_error()), HEARTBEAT_SECONDS),
        Duty(recovery.sweep, min(1.0, conf.lease().total_seconds() / 4)),
        Duty(dispatch.Resender(), 1),
        Duty(presence.forget_the_departed, 600),
    ]
    _perform_due(upkeep)
    inherited = (current_app.set_current, get_script_prefix())
    threads = [
        threading.Thread(target=_run_lane, args=(lane, stop, *inherited), daemon=True) for lane in _slow_lanes(name)
    ]
    for thread in threads:
        thread.start()
    _keep_doing(upkeep, stop)
    # What is cut off after that rolls back, and another scheduler does it.
    deadline = time.monotonic() + LAST_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    with suppress(Error):
        presence.leave(name)


def _slow_lanes(name: str) -> list[list[Duty]]:
    """These may copy a large file or wait for a server. Each list has a thread and a connection of its own, so that
    it holds up neither the others nor the takeover of lost workers' steps."""
    lanes = [
        [Duty(partial(declarations.sync, name), 2), Duty(partial(timetable.fire_due, name), TICK_SECONDS)],
        [Duty(partial(watching.watch, name), 1)],
        [Duty(alerts.review, 1), Duty(outbox.give_up_on_the_old, 600)],
        [Duty(Pruner(), 1)],
        *([Duty(partial(outbox.deliver, receiver), 1)] for receiver in receivers()),
    ]
    if conf.heartbeat_url():
        lanes.append([Duty(partial(heartbeat.ping, name), heartbeat.EVERY_SECONDS)])
    return lanes


@unpooled()
def _run_lane(duties: list[Duty], stop: threading.Event, adopt_celery: Callable[[], None], script_prefix: str) -> None:
    # A new thread knows neither a host project's Celery app, and so its broker, nor the prefix of its links.
    adopt_celery()
    set_script_prefix(script_prefix)
    _keep_doing(duties, stop)


def _keep_doing(duties: list[Duty], stop: threading.Event) -> None:
    _perform_due(duties)
    while not stop.wait(TICK_SECONDS):
        _perform_due(duties)
    connection.close()


@read_committed()
def _perform_due(duties: list[Duty]) -> None:
    """One duty's trouble must not keep the others from being done."""
    for duty in duties:
        if time.monotonic() >= duty.due:
            try:
                duty.work()
            except Error as error:
                logger.warning("The scheduler could not use the database: %s", str(error).strip())
                connection.close()
            except Exception:
                logger.exception("One of the scheduler's duties failed. It will be tried again.")
            duty.due = time.monotonic() + duty.every


def _broker_error() -> str:
    try:
        with current_app.connection_for_write(connect_timeout=2) as broker:
            broker.ensure_connection(max_retries=0)
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own
        return str(error) or type(error).__name__
    return ""
