"""Tells the repository that a worker or a scheduler is alive."""

import logging
import threading
from datetime import timedelta
from typing import Any

from django.db import Error, connection
from django.db.models.functions import Now

from jobs.models import Process, Status, StepExecution
from jobs.models.processes import HEARTBEAT_SECONDS

logger = logging.getLogger(__name__)


def report(name: str, kind: Process.Kind, **facts: Any) -> None:
    if not Process.objects.filter(name=name).update(seen_at=Now(), **facts):
        Process.objects.bulk_create([Process(name=name, kind=kind, **facts)], ignore_conflicts=True)


def leave(name: str) -> None:
    Process.objects.filter(name=name).delete()


def forget_the_departed() -> None:
    """A process that was killed never took its leave."""
    Process.objects.filter(seen_at__lt=Now() - timedelta(days=1)).delete()


class WorkerPresence(threading.Thread):
    """Runs in a worker's main process, which alone is told of a shutdown, and passes that on to its steps."""

    def __init__(self, worker: str, slots: int, queues: list[str]) -> None:
        super().__init__(name="batchadmin presence", daemon=True)
        self._worker = worker
        self._facts = {"slots": slots, "queues": queues}
        self._draining = threading.Event()
        self._gone = threading.Event()

    def drain(self) -> None:
        self._draining.set()

    def leave(self) -> None:
        self._gone.set()
        self._draining.set()
        self.join(timeout=5)

    def run(self) -> None:
        self._beat()
        while not self._draining.wait(HEARTBEAT_SECONDS):
            self._beat()
        self._beat()
        # A child may still claim a step that it was handed just before the signal.
        while not self._gone.wait(0.2):
            self._beat()
        self._beat()
        connection.close()

    def _beat(self) -> None:
        try:
            if self._gone.is_set():
                leave(self._worker)
                return
            report(self._worker, Process.Kind.WORKER, draining=self._draining.is_set(), **self._facts)
            if self._draining.is_set():
                running = StepExecution.objects.filter(status=Status.RUNNING, worker=self._worker, request="")
                for step_id in running.filter(token__isnull=False).values_list("id", flat=True):
                    running.filter(pk=step_id, token__isnull=False).update(request=StepExecution.Request.DRAIN)
        except Error as error:
            logger.warning("The worker could not reach the database: %s", error)
            connection.close()
