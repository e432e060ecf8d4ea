"""The workers and schedulers that are running."""

from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

HEARTBEAT_SECONDS = 3.0


class ProcessQuerySet(models.QuerySet["Process"]):
    def alive(self) -> "ProcessQuerySet":
        return self.filter(seen_at__gt=Now() - timedelta(seconds=4 * HEARTBEAT_SECONDS))


class Process(models.Model):
    class Kind(models.TextChoices):
        WORKER = "worker"
        SCHEDULER = "scheduler"

    name = models.CharField(max_length=300, unique=True)
    kind = models.CharField(max_length=10, choices=Kind)
    slots = models.PositiveIntegerField(default=0)
    queues = ArrayField(models.TextField(), default=list)
    draining = models.BooleanField(default=False)
    broker_error = models.TextField(blank=True, help_text="From a scheduler: why it cannot reach the broker.")
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())

    objects = ProcessQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return self.name
