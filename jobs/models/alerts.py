"""Alerts, and the outbox of their messages."""

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.base import RepositoryModel
from jobs.models.text import AnyTextField


class Alert(RepositoryModel):
    """One cause of trouble in one job, however often it repeats. It holds no record values."""

    class Kind(models.TextChoices):
        FAILED = "failed"
        SKIPS = "skips"
        OVERDUE = "overdue"
        MISSED = "missed"
        RECOVERED = "recovered"
        TEST = "test"

    job_name = models.CharField(max_length=100, blank=True)
    kind = models.CharField(max_length=10, choices=Kind)
    cause = models.CharField(max_length=100, blank=True, help_text="The same for repeats.")
    title = AnyTextField()
    body = AnyTextField()
    page = models.TextField(help_text="The path of the page that says more.")
    count = models.PositiveIntegerField(default=1)
    told = models.PositiveIntegerField(default=0, help_text="The count at its last message.")
    told_at = models.DateTimeField(null=True, blank=True)
    is_open = models.BooleanField(default=True, help_text="Repeats are folded into it.")
    first_at = models.DateTimeField(db_default=Now())
    last_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["job_name", "kind", "cause"], condition=Q(is_open=True), name="batch_one_alert_per_cause"
            ),
        )

    def __str__(self) -> str:
        return str(self.title)


class Delivery(RepositoryModel):
    """One message for one receiver. A receiver's URL holds its password, so only a hash of it is stored."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries")
    receiver = models.CharField(max_length=64)
    receiver_label = models.CharField(max_length=100)
    title = AnyTextField()
    body = AnyTextField()
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Now())
    next_try_at = models.DateTimeField(null=True, blank=True, help_text="Empty once it is delivered or given up.")
    delivered_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        verbose_name_plural = "deliveries"
        indexes = (
            models.Index(fields=["receiver", "id"], condition=Q(next_try_at__isnull=False), name="batch_outbox"),
        )

    def __str__(self) -> str:
        return f"{self.title} to {self.receiver_label}"
