"""Tells the repository that a worker or a scheduler is alive, and whether a worker takes the steps that wait."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import Error, connection
from django.db.models.functions import Now

from jobs.db.isolation import read_committed
from jobs.db.unpooled import unpooled
from jobs.engine.claims import sessions
from jobs.models import Process, Status, StepExecution
from jobs.models.processes import HEARTBEAT_SECONDS

logger = logging.getLogger(__name__)


@read_committed()
def report(name: str, kind: Process.Kind, **facts: Any) -> None:
    if not Process.objects.filter(name=name).update(seen_at=Now(), **facts):
        Process.objects.bulk_create([Process(name=name, kind=kind, **facts)], ignore_conflicts=True)


def leave(name: str) -> None:
    Process.objects.filter(name=name).delete()


def forget_the_departed() -> None:
    """A process that was killed never took its leave."""
    Process.objects.filter(seen_at__lt=Now() - timedelta(days=1)).delete()


@dataclass(frozen=True, slots=True)
class View:
    """What the repository last said of a worker."""

    at: float = 0.0
    """By `time.monotonic`."""
    held: frozenset[int] = frozenset()
    """The ids of the steps on which it has a lease."""
    is_stuck: bool = False
    lacks_connections: bool = False


class WorkerPresence(threading.Thread):
    """Runs in a worker's main process, which alone is told of a shutdown, and passes that on to its steps.

    `other_tasks` counts the slots that are busy with Celery tasks of the project's own.
    """

    def __init__(self, worker: str, slots: int, queues: list[str], other_tasks: Callable[[], int]) -> None:
        super().__init__(name="batchadmin presence", daemon=True)
        self.view = View()
        self._worker = worker
        self._slots = slots
        self._queues = queues
        self._other_tasks = other_tasks
        self._draining = threading.Event()
        self._gone = threading.Event()

    def drain(self) -> None:
        self._draining.set()

    def leave(self) -> None:
        self._gone.set()
        self._draining.set()
        if self.is_alive():
            self.join(timeout=5)

    @unpooled()
    def run(self) -> None:
        self._beat()
        while not self._draining.wait(HEARTBEAT_SECONDS):
            self._beat()
        self._beat()
        # A slot may still claim a step that it was handed just before the signal.
        while not self._gone.wait(0.2):
            self._beat()
        self._beat()
        connection.close()

    @read_committed()
    def _beat(self) -> None:
        try:
            if self._gone.is_set():
                leave(self._worker)
                return
            draining = self._draining.is_set()
            report(self._worker, Process.Kind.WORKER, draining=draining, slots=self._slots, queues=self._queues)
            if draining:
                running = StepExecution.objects.filter(status=Status.RUNNING, worker=self._worker, request="")
                for step_id in running.filter(token__isnull=False).values_list("id", flat=True):
                    running.filter(pk=step_id, token__isnull=False).update(request=StepExecution.Request.DRAIN)
            self._look()
        except Error as error:
            logger.warning("The worker could not reach the database: %s", error)
            connection.close()

    def _look(self) -> None:
        """Note whether the worker is stalled. Each claim that it makes ends a stall."""
        at, row = time.monotonic(), Process.objects.filter(name=self._worker)
        leased = StepExecution.objects.filter(status=Status.RUNNING, worker=self._worker, lease_expires_at__gte=Now())
        held = frozenset(leased.values_list("id", flat=True))
        stalled = row.filter(stalled_since__isnull=False)
        if not self._should_take_a_step(len(held)):
            stalled.update(stalled_since=None, database_error="")
            self.view = View(at, held)
            return
        refusal = ""
        if not row.filter(stalled_since=None).update(stalled_since=Now()):
            refusal = sessions.refusal_of_a_slot()
            stalled.update(database_error=refusal)
        is_stuck = row.stuck().exists()
        if is_stuck and not self.view.is_stuck:
            logger.warning("The worker %s is stuck: steps wait, and it takes none. %s", self._worker, refusal)
        self.view = View(at, held, is_stuck, bool(refusal))

    def _should_take_a_step(self, held: int) -> bool:
        waiting = StepExecution.objects.filter(
            status=Status.QUEUED,
            execution__inline=False,
            queue__in=self._queues,
            queued_at__lt=Now() - timedelta(seconds=HEARTBEAT_SECONDS),
        )
        return (
            not self._draining.is_set()
            and held + self._other_tasks() < self._slots
            and waiting.exists()
            and not Process.objects.alive().exclude(broker_error="").exists()
        )
