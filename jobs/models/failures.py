"""Why executions failed."""

from django.db import models
from django.db.models.functions import Now

from jobs.definition.errors import place
from jobs.models.base import RepositoryModel
from jobs.models.executions import JobExecution
from jobs.models.status import Phase
from jobs.models.steps import StepExecution
from jobs.models.text import AnyTextField, RecordField

OVER_LIMIT = "SkipLimitExceeded"
"""The `error_class` of a step that had more bad records than it may skip, whatever was wrong with the last."""


class Failure(RepositoryModel):
    """`message`, `traceback` and `fields` may hold record values. Nothing else here does."""

    execution = models.ForeignKey(JobExecution, models.CASCADE, related_name="failures")
    step = models.OneToOneField(StepExecution, models.CASCADE, null=True, blank=True, related_name="failure")
    phase = models.CharField(max_length=10, choices=Phase)
    error_class = models.CharField(max_length=200)
    cause = AnyTextField()
    conflict = models.CharField(max_length=30, blank=True, help_text="The code of the conflict that holds the run.")
    fingerprint = models.CharField(max_length=16, help_text="The same for failures with one cause.")
    message = AnyTextField()
    advice = AnyTextField(blank=True)
    traceback = AnyTextField(blank=True)
    source = AnyTextField(blank=True)
    line = models.BigIntegerField(null=True, blank=True)
    field = AnyTextField(blank=True)
    read_option = AnyTextField(blank=True, db_default="", help_text="One that may cure it.")
    fields = RecordField(null=True, blank=True)
    occurred_at = models.DateTimeField(db_default=Now())
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    acknowledged_by = models.CharField(max_length=200, blank=True)
    note = AnyTextField(blank=True)
    note_version = models.PositiveIntegerField(db_default=0, help_text="Grows with each new note on its cause.")

    job_name_lookup = "execution__job_name"

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["fingerprint", "-id"], name="batch_failures_by_cause"),
            models.Index(fields=["occurred_at"], name="batch_failures_by_time"),
        )

    def __str__(self) -> str:
        """What happened, where, and what to do next."""
        sentences = f"{self.message} {self.advice}".strip()
        return f"{self.place}: {sentences}" if self.place else sentences

    @property
    def is_over_limit(self) -> bool:
        return self.error_class == OVER_LIMIT

    @property
    def place(self) -> str:
        return place(self.source, self.line)
