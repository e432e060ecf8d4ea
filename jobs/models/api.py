"""What the REST API keeps: its tokens, and its answers to requests that may be sent again."""

from django.conf import settings
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from jobs.models.base import RepositoryModel
from jobs.models.text import AnyTextField


class ApiToken(RepositoryModel):
    """Stands for its user, with whatever permissions they have at the time. The token itself is not stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    name = AnyTextField()
    digest = models.CharField(max_length=64, unique=True)
    ending = models.CharField(max_length=4, help_text="Its last characters, by which people tell it from others.")
    request_key = models.CharField(
        max_length=64, blank=True, db_default="", help_text="Makes a repeated request give only one token."
    )
    created_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField(null=True, blank=True)
    used_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["request_key"], condition=~models.Q(request_key=""), name="batch_one_token_per_request"
            ),
        )

    def __str__(self) -> str:
        return f"{self.name} (…{self.ending})"

    @property
    def state(self) -> str:
        """Only an active token works. A suspended one does again once its user is active."""
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= timezone.now():
            return "expired"
        return "active" if self.user.is_active else "suspended"


class IdempotentResponse(RepositoryModel):
    """The answer to a request with an idempotency key. It commits together with what the request did."""

    key = models.CharField(max_length=64, primary_key=True, help_text="A hash of the user and their key.")
    request = models.CharField(max_length=64, help_text="A keyed hash of the request's address and content.")
    body = models.TextField()
    created_at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
