"""Who did what."""

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now, Upper

from jobs.models.base import RepositoryModel
from jobs.models.text import AnyTextField


class AuditEntry(RepositoryModel):
    """Refers to its execution by number only, so that it outlives pruning. It holds no record values."""

    at = models.DateTimeField(db_default=Now())
    actor = models.CharField(max_length=200)
    action = models.CharField(max_length=30)
    job_name = models.CharField(max_length=100, blank=True)
    execution_number = models.BigIntegerField(null=True, blank=True)
    username = models.CharField(max_length=200, blank=True, db_default="", help_text="The user who was changed.")
    detail = AnyTextField(blank=True)

    class Meta:
        default_permissions = ()
        verbose_name_plural = "audit entries"
        indexes = (
            models.Index(fields=["execution_number"], name="batch_audit_by_execution"),
            models.Index(Upper("actor"), F("id").desc(), name="batch_audit_by_actor"),
            models.Index(fields=["username", "-id"], condition=~Q(username=""), name="batch_audit_by_user"),
            models.Index(fields=["at"], name="batch_audit_by_time"),
            models.Index(fields=["job_name", "-id"], name="batch_audit_by_job"),
        )

    def __str__(self) -> str:
        return f"{self.actor}: {self.action}"
