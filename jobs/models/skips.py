"""Records that were set aside, and running totals of them by cause."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from jobs.definition.errors import place
from jobs.definition.runtime import Skipped
from jobs.models.executions import JobExecution, JobInstance
from jobs.models.status import Phase
from jobs.models.steps import StepExecution
from jobs.models.text import AnyTextField, RecordField


class SkipCause(models.Model):
    """How many of a step's records were skipped for one reason, by state, so that no page has to count them."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="skip_causes", db_index=False)
    step = models.CharField(max_length=200)
    text = AnyTextField(help_text="Holds no record values.")
    field = AnyTextField(blank=True)
    open = models.PositiveBigIntegerField(default=0)
    repaired = models.PositiveBigIntegerField(default=0)
    dismissed = models.PositiveBigIntegerField(default=0)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "step", "text", "field"], name="batch_one_cause"),)
        indexes = (
            models.Index(fields=["-instance"], include=["open"], condition=Q(open__gt=0), name="batch_open_causes"),
        )

    def __str__(self) -> str:
        return str(self.text)

    @classmethod
    def tally(cls, changes: Mapping[int, int], *, into: str, out_of: str = "") -> None:
        """Add records to a state's total, by cause. The fixed order keeps two callers from deadlocking."""
        for cause, number in sorted(changes.items()):
            totals = {into: F(into) + number} if into else {}
            if out_of:
                totals[out_of] = F(out_of) - number
            cls.objects.filter(pk=cause).update(**totals)


class SkipQuerySet(models.QuerySet["SkippedRecord"]):
    def open(self) -> "SkipQuerySet":
        return self.filter(state=SkippedRecord.State.OPEN)

    def close(self, state: str, **changes: Any) -> int:
        """Mark the open ones repaired or dismissed, and return how many those were. Call it in a transaction."""
        rows = list(self.open().order_by("id").select_for_update(no_key=True, of=["self"]).values_list("id", "cause"))
        SkippedRecord.objects.filter(pk__in=[pk for pk, _ in rows]).update(
            state=state, closed_at=Now(), **changes
        )
        SkipCause.tally(Counter(cause for _, cause in rows), into=state, out_of=SkippedRecord.State.OPEN)
        return len(rows)


class SkippedRecord(models.Model):
    class State(models.TextChoices):
        OPEN = "open"
        REPAIRED = "repaired"
        DISMISSED = "dismissed"

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="skips", db_index=False)
    step = models.ForeignKey(StepExecution, models.CASCADE, related_name="skips", db_index=False)
    cause = models.ForeignKey(SkipCause, models.CASCADE, related_name="records", db_index=False)
    chunk = models.BigIntegerField()
    whole_chunk = models.BooleanField(default=False, help_text="Its whole chunk was set aside.")
    position = models.BigIntegerField(help_text="Among the records that its step or partition read, from 0.")
    key = AnyTextField()
    source = AnyTextField(blank=True)
    line = models.BigIntegerField(null=True, blank=True)
    phase = models.CharField(max_length=10, choices=Phase)
    field = AnyTextField(blank=True)
    message = AnyTextField()
    fields = RecordField(help_text="As it was read. This never changes.")
    edits = RecordField(null=True, blank=True, help_text="The fields that were corrected.")
    state = models.CharField(max_length=9, choices=State, default=State.OPEN)
    replay = models.ForeignKey(
        JobExecution,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="replayed",
        db_index=False,
        help_text="The first attempt of the last replay that it was chosen for.",
    )
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = models.CharField(max_length=200, blank=True)
    note = AnyTextField(blank=True)

    objects = SkipQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["instance", "state", "id"], name="batch_skips_by_state"),
            models.Index(fields=["cause", "state", "id"], name="batch_skips_by_cause"),
            models.Index(fields=["step", "chunk"], name="batch_skips_by_chunk"),
            models.Index(fields=["replay", "id"], condition=Q(replay__isnull=False), name="batch_skips_by_replay"),
        )

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    @property
    def place(self) -> str:
        return place(self.source, self.line)

    def as_skipped(self) -> Skipped:
        return Skipped(self.source, self.line, self.fields, self.phase, self.field, self.message, self.key, self.edits)
