"""The workers and schedulers that are running."""

from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F
from django.db.models.functions import Now

from jobs import conf
from jobs.models.base import RepositoryModel, RepositoryQuerySet

HEARTBEAT_SECONDS = 3.0
SILENT_AFTER = timedelta(seconds=4 * HEARTBEAT_SECONDS)


def stuck_after() -> timedelta:
    """A worker that has been stalled for this long is stuck."""
    return max(conf.lease(), timedelta(seconds=3 * HEARTBEAT_SECONDS))


class ProcessQuerySet(RepositoryQuerySet["Process"]):
    def alive(self) -> "ProcessQuerySet":
        return self.filter(seen_at__gt=Now() - SILENT_AFTER)

    def silent(self) -> "ProcessQuerySet":
        return self.filter(seen_at__lte=Now() - SILENT_AFTER)

    def stuck(self) -> "ProcessQuerySet":
        return self.alive().filter(stalled_since__lt=F("seen_at") - stuck_after())


class Process(RepositoryModel):
    class Kind(models.TextChoices):
        WORKER = "worker"
        SCHEDULER = "scheduler"

    name = models.CharField(max_length=300, unique=True)
    kind = models.CharField(max_length=10, choices=Kind)
    slots = models.PositiveIntegerField(default=0)
    queues = ArrayField(models.TextField(), default=list)
    draining = models.BooleanField(default=False)
    broker_error = models.TextField(blank=True, help_text="From a scheduler: why it cannot reach the broker.")
    stalled_since = models.DateTimeField(
        null=True, blank=True, help_text="Since when steps have waited while it had a free slot and took none."
    )
    database_error = models.TextField(
        blank=True, default="", db_default="", help_text="From a stalled worker: why it gets no more connections."
    )
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())

    objects = ProcessQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        default_permissions = ()
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return self.name

    @property
    def is_stuck(self) -> bool:
        return self.stalled_since is not None and self.stalled_since < self.seen_at - stuck_after()
