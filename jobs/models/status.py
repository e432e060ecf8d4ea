"""Statuses, and every legal change between them."""

from typing import Any, Self, TypeVar

from django.db import models

from jobs.models.base import RepositoryQuerySet


class Status(models.TextChoices):
    WAITING = "WAITING"
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    COMPLETED = "COMPLETED"
    STOPPED = "STOPPED"
    FAILED = "FAILED"
    ABANDONED = "ABANDONED"


LIVE = (Status.WAITING, Status.QUEUED, Status.RUNNING, Status.STOPPING)
UNFINISHED = (Status.FAILED, Status.STOPPED)

# Only a step or a partition waits, for its turn. Only an execution is stopping or abandoned. A running step is queued
# again when its worker shuts down or is lost, and when its partitions have all completed.
CHANGES: dict[Status, set[Status]] = {
    Status.WAITING: {Status.QUEUED, Status.STOPPED, Status.FAILED},
    Status.QUEUED: {Status.RUNNING, Status.STOPPING, Status.COMPLETED, Status.STOPPED, Status.FAILED},
    Status.RUNNING: {Status.WAITING, Status.QUEUED, Status.STOPPING, Status.COMPLETED, Status.STOPPED, Status.FAILED},
    Status.STOPPING: {Status.COMPLETED, Status.STOPPED, Status.FAILED},
    Status.STOPPED: {Status.ABANDONED},
    Status.FAILED: {Status.ABANDONED},
    Status.COMPLETED: set(),
    Status.ABANDONED: set(),
}


def worst(statuses: list[str]) -> Status:
    return next((status for status in UNFINISHED if status in statuses), Status.COMPLETED)


class Phase(models.TextChoices):
    """Where in a step something went wrong."""

    START = "start"
    READ = "read"
    PROCESS = "process"
    WRITE = "write"
    FINISH = "finish"
    TASKLET = "tasklet"
    LISTENER = "listener"
    WORKER = "worker"
    FLOW = "flow"


M = TypeVar("M", bound=models.Model)


class StatusQuerySet(RepositoryQuerySet[M]):
    def live(self) -> Self:
        return self.filter(status__in=LIVE)

    def move_to(self, status: Status, **changes: Any) -> int:
        """Change the rows from which `status` is a legal next one, and return how many there were."""
        sources = [source for source, targets in CHANGES.items() if status in targets]
        return self.filter(status__in=sources).update(status=status, **changes)
