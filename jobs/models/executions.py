"""Instances of jobs, and the attempts at running them."""

import logging
import uuid
from datetime import timedelta
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now, Upper
from django.utils import timezone

from jobs.definition.graph import Graph
from jobs.models.base import RepositoryModel
from jobs.models.status import LIVE, UNFINISHED, Status, StatusQuerySet
from jobs.models.text import AnyTextField


class JobInstance(RepositoryModel):
    """One piece of work: a job and its identifying parameters."""

    job_name = models.CharField(max_length=100)
    identity = models.CharField(max_length=64, help_text="A hash of the identifying values that are not defaults.")
    non_file_identity = models.CharField(
        max_length=64, help_text="A hash of the identifying parameters that are not files."
    )
    value_hashes = models.JSONField(
        null=True, blank=True, help_text="A list of hashes for each identifying value, as it was at launch."
    )
    may_reload = models.BooleanField(default=False, help_text="It may load records that are loaded already.")
    repeats = models.BigIntegerField(null=True, blank=True, help_text="The instance whose writes it makes again.")
    due_at = models.DateTimeField(db_default=Now(), help_text="Its place among the job's runs, after order_value.")
    ordered_by = models.CharField(max_length=200, blank=True, help_text="The parameter that gave order_value.")
    order_value = models.JSONField(null=True, blank=True)
    outcome = models.CharField(
        max_length=10, choices=Status, blank=True, help_text="Set once it is completed or abandoned, and kept for good."
    )
    key = models.UUIDField(default=uuid.uuid4, help_text="Names its records to outside systems, and its files.")
    created_at = models.DateTimeField(db_default=Now())

    pruned_inputs = ArrayField(
        models.TextField(),
        null=True,
        blank=True,
        help_text="Once it is pruned, the hashes of the files that it loaded.",
    )
    pruned_steps = ArrayField(
        models.TextField(), null=True, blank=True, help_text="Once it is pruned, the steps that it completed."
    )
    has_leftovers = models.BooleanField(db_default=False, help_text="It is pruned, but its folder is not deleted yet.")

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=["job_name", "identity"], name="batch_one_instance_per_identity"),
        )
        indexes = (
            models.Index(
                fields=["job_name", "non_file_identity"], condition=Q(outcome=""), name="batch_open_instances"
            ),
            models.Index(fields=["id"], condition=Q(has_leftovers=True), name="batch_leftovers"),
            GinIndex(fields=["pruned_inputs"], condition=Q(pruned_inputs__isnull=False), name="batch_pruned_inputs"),
            GinIndex(fields=["value_hashes"], opclasses=["jsonb_path_ops"], name="batch_instances_by_value"),
            models.Index(fields=["job_name", "ordered_by", "order_value", "due_at"], name="batch_instances_in_order"),
        )

    def __str__(self) -> str:
        return f"{self.job_name} instance {self.pk}"


class ExecutionKind(models.TextChoices):
    RUN = "run"
    REPLAY = "replay"


class ExecutionQuerySet(StatusQuerySet["JobExecution"]):
    def run_of(self, instance_id: int) -> "JobExecution":
        """The instance's last attempt that is not a replay."""
        return self.filter(instance=instance_id, kind=ExecutionKind.RUN).latest("attempt")


class JobExecution(RepositoryModel):
    """One attempt at an instance, or at a replay of its skipped records."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="executions", db_index=False)
    job_name = models.CharField(max_length=100)
    kind = models.CharField(max_length=10, choices=ExecutionKind, default=ExecutionKind.RUN, db_default="run")
    replay_number = models.PositiveIntegerField(default=0, help_text="0 for the run itself, n for its nth replay.")
    attempt = models.PositiveIntegerField(default=1)
    is_latest = models.BooleanField(default=True, help_text="It has not been restarted.")
    original = models.ForeignKey(
        "self",
        models.CASCADE,
        null=True,
        blank=True,
        related_name="replays",
        help_text="The run that a replay repairs.",
    )
    status = models.CharField(max_length=10, choices=Status, default=Status.QUEUED)
    note = AnyTextField(blank=True, help_text="Why it stopped or was abandoned.")
    parameters = models.JSONField(default=dict)
    search_terms = ArrayField(models.TextField(), default=list, help_text="The parameters' values, for searching.")
    inputs = models.ManyToManyField("batch.StoredFile", related_name="executions")
    stored_graph = models.JSONField()
    skip_limits = models.JSONField(default=dict, help_text="The limits that an operator raised, by step.")
    waived_expectations = models.JSONField(default=list, help_text="The steps whose short input was accepted.")
    waived = ArrayField(models.TextField(), default=list, help_text="The codes of the conflicts that were waived.")
    starts_after = models.BigIntegerField(null=True, blank=True, help_text="An execution that has to end first.")
    workers_lost = models.PositiveIntegerField(default=0, help_text="How often a step was taken over and went on.")
    reviewed = models.BooleanField(default=False, help_text="It has ended, and any alert for it has been raised.")
    inline = models.BooleanField(default=False, help_text="The process that launched it runs it, and no worker may.")
    launched_by = models.CharField(max_length=200)
    request_key = models.CharField(max_length=64, blank=True, help_text="Makes a repeated request launch only once.")
    created_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    advanced_at = models.DateTimeField(db_default=Now(), help_text="When a step last ended or was queued.")
    ended_at = models.DateTimeField(null=True, blank=True)

    objects = ExecutionQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        default_permissions = ()
        permissions = (
            ("view_runs", "Can see jobs and their executions"),
            ("view_records", "Can see skipped records, files, previews and logs"),
            ("operate", "Can launch, stop, restart, abandon and repair"),
            ("administer", "Can manage users, see the audit trail and everyone's tokens, and test alerts"),
        )
        constraints = (
            models.UniqueConstraint(
                fields=["instance", "replay_number", "attempt"], name="batch_attempts_are_numbered"
            ),
            models.UniqueConstraint(fields=["instance"], condition=Q(status__in=LIVE), name="batch_one_live_execution"),
            models.UniqueConstraint(
                fields=["request_key"], condition=~Q(request_key=""), name="batch_once_per_request"
            ),
            models.CheckConstraint(
                condition=Q(status__in=LIVE, ended_at=None) | (~Q(status__in=LIVE) & Q(ended_at__isnull=False)),
                name="batch_execution_ends_once_not_live",
            ),
            models.CheckConstraint(
                condition=Q(kind=ExecutionKind.RUN, replay_number=0)
                | Q(kind=ExecutionKind.REPLAY, replay_number__gt=0),
                name="batch_only_replays_are_numbered",
            ),
        )
        indexes = (
            models.Index(fields=["job_name", "-id"], name="batch_executions_by_job"),
            models.Index(fields=["status", "-id"], name="batch_executions_by_status"),
            models.Index(Upper("launched_by"), F("id").desc(), name="batch_executions_by_launcher"),
            models.Index(fields=["created_at"], name="batch_executions_by_time"),
            models.Index(
                fields=["-id"], condition=Q(is_latest=True, status__in=UNFINISHED), name="batch_executions_unfinished"
            ),
            models.Index(fields=["ended_at"], condition=Q(reviewed=False), name="batch_executions_to_review"),
            GinIndex(fields=["search_terms"], name="batch_executions_by_value"),
        )

    def __str__(self) -> str:
        return f"{self.job_name} #{self.pk}"

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_json(self.stored_graph)

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def is_unfinished(self) -> bool:
        """It failed or stopped, and waits for someone to restart or abandon it."""
        return self.is_latest and self.status in UNFINISHED

    @property
    def is_replay(self) -> bool:
        return self.kind == ExecutionKind.REPLAY

    @property
    def duration(self) -> timedelta | None:
        return (self.ended_at or timezone.now()) - self.started_at if self.started_at else None


class LogLine(RepositoryModel):
    execution = models.ForeignKey(JobExecution, models.CASCADE, related_name="log_lines", db_index=False)
    step = models.CharField(max_length=200)
    level = models.PositiveSmallIntegerField()
    message = AnyTextField()
    logged_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["execution", "id"], name="batch_log_in_order"),
            models.Index(
                fields=["execution", "id"], condition=Q(level__gte=logging.WARNING), name="batch_log_warnings"
            ),
        )

    def __str__(self) -> str:
        return str(self.message)
