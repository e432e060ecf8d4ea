"""Alerts, the messages that tell of them, and each message's way to each receiver."""

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.base import RepositoryModel
from jobs.models.text import AnyTextField


class AlertText(RepositoryModel):
    """It holds no record values. It refers to its subject by number only, since it may outlive it."""

    class Subject(models.TextChoices):
        EXECUTION = "execution"
        SCHEDULE = "schedule"
        TRIGGER = "trigger"

    title = AnyTextField()
    body = AnyTextField()
    subject = models.CharField(max_length=10, choices=Subject, blank=True, help_text="Its page says more.")
    subject_number = models.BigIntegerField(null=True, blank=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self.title)


class Alert(AlertText):
    """One cause of trouble in one job, however often it repeats. Its text is that of the last repeat."""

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
    count = models.PositiveIntegerField(default=1)
    notified_count = models.PositiveIntegerField(default=0, help_text="The count at its last message.")
    notified_at = models.DateTimeField(null=True, blank=True)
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

    @property
    def unsent_repeats(self) -> int:
        return self.count - self.notified_count


class AlertMessage(AlertText):
    """What the receivers are sent. Its text never changes."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="messages", db_index=False)
    created_at = models.DateTimeField(db_default=Now())

    job_name_lookup = "alert__job_name"

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["alert", "id"], name="batch_messages_by_alert"),)


class Delivery(RepositoryModel):
    """One message for one address of a receiver. A receiver's URL holds its password, so only its hash is stored."""

    class State(models.TextChoices):
        WAITING = "waiting"
        FAILING = "failing"
        DELIVERED = "delivered"
        GIVEN_UP = "given_up", "Given up"

    message = models.ForeignKey(AlertMessage, models.CASCADE, related_name="deliveries")
    receiver = models.CharField(max_length=64)
    receiver_label = models.CharField(max_length=100)
    address = models.PositiveSmallIntegerField(
        default=0, help_text="Counted from 1 in the receiver's URL. 0 until a scheduler has read the URL."
    )
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    is_last_failure = models.BooleanField(default=False, help_text="It failed, and its address has taken none since.")
    next_try_at = models.DateTimeField(null=True, blank=True, help_text="Empty once it is delivered or given up.")
    delivered_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        verbose_name_plural = "deliveries"
        indexes = (
            models.Index(
                fields=["receiver", "address", "message"], condition=Q(next_try_at__isnull=False), name="batch_outbox"
            ),
            models.Index(fields=["receiver"], condition=Q(is_last_failure=True), name="batch_failing_receivers"),
        )

    def __str__(self) -> str:
        return f"{self.message} to {self.receiver_label}"

    @property
    def state(self) -> State:
        if self.delivered_at:
            return self.State.DELIVERED
        if not self.next_try_at:
            return self.State.GIVEN_UP
        return self.State.FAILING if self.error else self.State.WAITING
