"""The history of the corrections to skipped records. A change's id is the version that it makes."""

from django.db import models
from django.db.models import Max
from django.db.models.functions import Now

from jobs.models.base import RepositoryModel
from jobs.models.executions import JobInstance
from jobs.models.skips import SkippedRecord
from jobs.models.text import CellField


class Change(RepositoryModel):
    """One thing that someone did to an instance's skipped records."""

    class Kind(models.TextChoices):
        EDIT = "edit", "Edited a record"
        SET_FIELD = "set_field", "Set a field"
        UPLOAD = "upload", "Uploaded corrections"
        RESTART = "restart", "Restarted with a corrected file"
        TAKE_BACK = "take_back", "Took a change back"
        ACCEPT = "accept", "Used values that had been left out"
        REOPEN = "reopen", "Reopened records"

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="changes", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    by = models.CharField(max_length=200)
    at = models.DateTimeField(db_default=Now())
    records = models.PositiveBigIntegerField(default=0, help_text="How many it changed.")
    collided = models.PositiveBigIntegerField(default=0)
    lookalikes = models.PositiveBigIntegerField(default=0)

    job_name_lookup = "instance__job_name"

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["instance", "id"], name="batch_changes_by_instance"),)

    def __str__(self) -> str:
        return f"Change {self.pk}"

    @classmethod
    def version_of(cls, instance_id: int) -> int:
        """Read it before the records that it is to stand for."""
        version: int = cls.objects.filter(instance=instance_id).aggregate(last=Max("id", default=0))["last"]
        return version

    @property
    def left_out(self) -> int:
        return self.collided + self.lookalikes


class CellChange(RepositoryModel):
    """A field's text before and after. Where a record gets other fields, that is one change, to `(text)`."""

    class Outcome(models.TextChoices):
        APPLIED = "applied"
        COLLIDED = "collided"
        LOOKALIKE = "lookalike"

    change = models.ForeignKey(Change, models.CASCADE, related_name="cells", db_constraint=False, db_index=False)
    record = models.ForeignKey(SkippedRecord, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)
    outcome = models.CharField(max_length=9, choices=Outcome)
    field = CellField()
    old = CellField(null=True, blank=True, help_text="What its author saw. Null if the record had no such field.")
    new = CellField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["change", "outcome", "id"], name="batch_cells_by_change"),
            models.Index(fields=["record", "change"], name="batch_cells_by_record"),
        )

    def __str__(self) -> str:
        return f"{self.field} of record {self.record_id}"
