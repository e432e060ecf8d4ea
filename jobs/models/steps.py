"""Attempts at steps, and the chunks that they went through."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models import Avg, Count, F, Max, Q, Sum
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from jobs.models.base import RepositoryModel
from jobs.models.executions import JobExecution, JobInstance
from jobs.models.status import LIVE, Status, StatusQuerySet
from jobs.models.step_fields import (
    CheckpointFields,
    ClaimFields,
    CountFields,
    EffectFields,
    OrderFields,
    PartitionFields,
)
from jobs.models.text import AnyTextField

COUNTS = ("read", "written", "filtered", "skipped")
TOTALS = (
    *COUNTS,
    "chunks",
    "skipped_chunks",
    "rollbacks",
    "retries",
    "read_seconds",
    "process_seconds",
    "write_seconds",
)


class StepQuerySet(StatusQuerySet["StepExecution"]):
    def with_totals(self) -> list["StepExecution"]:
        """The steps themselves, not their partitions, each with the sums over its partitions as they are now."""
        steps = list(self.filter(parent=None).order_by("id"))
        split = {step.pk: step for step in steps if step.partition_count and step.is_live}
        if split:
            partitions = StepExecution.objects.filter(parent__in=list(split))
            sums: Iterable[Any] = partitions.values("parent").annotate(**partition_totals())
            for totals in sums:
                step = split[totals["parent"]]
                for name in (*TOTALS, "progress", "partitions_done", "read_before", "write_method"):
                    setattr(step, name, totals[f"all_{name}"])
        return steps


def partition_totals() -> dict[str, models.Aggregate]:
    """Aggregates over a step's partitions, each named for the step's field with `all_` before it."""
    return {
        **{f"all_{name}": Sum(name, default=0) for name in (*TOTALS, "read_before")},
        "all_write_method": Max("write_method", default=""),
        "all_progress": Avg(Coalesce("progress", 0.0)),
        "all_partitions_done": Count("id", filter=Q(status=Status.COMPLETED)),
    }


class StepExecution(
    RepositoryModel, ClaimFields, CountFields, CheckpointFields, PartitionFields, EffectFields, OrderFields
):
    """One execution's attempt at a step, or at one of its partitions."""

    execution = models.ForeignKey(JobExecution, models.CASCADE, related_name="steps", db_index=False)
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=10)
    status = models.CharField(max_length=10, choices=Status, default=Status.QUEUED)
    exit_code = AnyTextField(blank=True)
    passed_over = models.BooleanField(default=False, help_text="An earlier attempt's result stands.")
    out_of_date = models.BooleanField(default=False, help_text="An earlier step has written more since it ran.")
    superseded = models.BooleanField(default=False, help_text="What it wrote is to be written again, from the start.")
    starts = models.PositiveIntegerField(default=0, help_text="How many executions have started it.")

    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="partitions", db_index=False)

    queued_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    job_name_lookup = "execution__job_name"
    objects = StepQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=["execution", "name", "partition_number"], name="batch_a_step_runs_once"),
            models.CheckConstraint(
                condition=Q(read=F("written") + F("filtered") + F("skipped")), name="batch_every_record_accounted_for"
            ),
            models.CheckConstraint(
                condition=Q(token=None, lease_expires_at=None)
                | Q(token__isnull=False, lease_expires_at__isnull=False, status=Status.RUNNING),
                name="batch_only_a_running_step_is_leased",
            ),
        )
        indexes = (
            models.Index(fields=["status", "id"], condition=Q(status__in=LIVE), name="batch_live_steps"),
            models.Index(fields=["sent_at", "id"], condition=Q(status=Status.QUEUED), name="batch_queued_steps"),
            models.Index(
                fields=["parent", "status", "partition_number"],
                condition=Q(parent__isnull=False),
                name="batch_partitions",
            ),
            models.Index(fields=["execution"], condition=Q(parent=None), name="batch_whole_steps"),
            models.Index(fields=["waits_for"], condition=Q(waits_for__isnull=False), name="batch_waiting_steps"),
        )

    def __str__(self) -> str:
        return f"{self.name}:{self.partition_number}" if self.partition_number else self.name

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def duration(self) -> timedelta | None:
        return (self.ended_at or timezone.now()) - self.started_at if self.started_at else None

    def attempts(self) -> "StepQuerySet":
        """This row and the earlier attempts' at the same step, with all their partitions."""
        return StepExecution.objects.filter(
            execution__instance=self.execution.instance_id,
            execution__replay_number=self.execution.replay_number,
            execution__attempt__lte=self.execution.attempt,
            name=self.name,
        )


def last_attempts(execution: JobExecution) -> dict[str, StepExecution]:
    """Each step's newest row, in this execution or in the ones that it restarts."""
    rows = StepExecution.objects.filter(
        execution__instance=execution.instance_id,
        execution__replay_number=execution.replay_number,
        execution__attempt__lte=execution.attempt,
        parent=None,
    )
    return {row.name: row for row in rows.order_by("name", "-id").distinct("name")}


NOTABLE_CHUNKS = ~Q(outcome="committed") | Q(skipped__gt=0) | Q(retries__gt=0)


class ChunkEntry(RepositoryModel):
    """What became of one chunk. A chunk that was rolled back has an entry for each try."""

    class Outcome(models.TextChoices):
        COMMITTED = "committed"
        SKIPPED = "skipped", "Skipped whole"
        ROLLED_BACK = "rolled_back", "Rolled back"

    step = models.ForeignKey(StepExecution, models.CASCADE, related_name="chunk_entries", db_index=False)
    number = models.BigIntegerField()
    outcome = models.CharField(max_length=11, choices=Outcome)
    source = AnyTextField(blank=True)
    first_line = models.BigIntegerField(null=True, blank=True)
    last_line = models.BigIntegerField(null=True, blank=True)
    read = models.PositiveIntegerField(default=0)
    written = models.PositiveIntegerField(default=0)
    filtered = models.PositiveIntegerField(default=0)
    skipped = models.PositiveIntegerField(default=0)
    retries = models.PositiveIntegerField(default=0)
    cause = AnyTextField(blank=True, help_text="Why it was skipped or rolled back, without record values.")
    seconds = models.FloatField(default=0)
    ended_at = models.DateTimeField(db_default=Now())

    job_name_lookup = "step__execution__job_name"

    class Meta:
        default_permissions = ()
        verbose_name_plural = "chunk entries"
        indexes = (
            models.Index(fields=["step", "number"], name="batch_chunks_in_order"),
            models.Index(fields=["step", "id"], condition=NOTABLE_CHUNKS, name="batch_notable_chunks"),
        )

    def __str__(self) -> str:
        return f"chunk {self.number}"


class Receipt(RepositoryModel):
    """The outcome of one outside call, kept until its chunk commits."""

    # No constraint: checking one would wait for the chunk's own locks, from another connection.
    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="+", db_constraint=False, db_index=False)
    key = models.TextField()
    refusal = AnyTextField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "key"], name="batch_one_receipt_per_record"),)

    def __str__(self) -> str:
        return self.key


class KeyPage(RepositoryModel):
    """Some of the keys that a reader listed when its step began. They are kept until the step completes."""

    # No constraint, as for a receipt: checking one would lock the instance for as long as the chunk takes.
    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="+", db_constraint=False, db_index=False)
    step = models.TextField(help_text="With its partition's number.")
    list_id = models.UUIDField()
    end = models.BigIntegerField(help_text="The position after its last key.")
    keys = models.TextField(help_text="One on each line.")

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "list_id", "end"], name="batch_key_pages"),)

    def __str__(self) -> str:
        return f"{self.step}, keys before {self.end}"
