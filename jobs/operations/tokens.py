"""API tokens. People manage their own; an administrator sees and revokes everyone's."""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from jobs.models import ApiToken
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import BadParameters, Forbidden, NotFound, Refusal

PREFIX = "bat_"
"""Lets a scanner recognise a token that has leaked."""

LONGEST_NAME = 100


def create_token(
    actor: Actor, user: Any, name: str, lifetime: timedelta | None = None, request_key: str = ""
) -> tuple[ApiToken, str]:
    """Return its row and its text. The text cannot be had again, so a repeat with one `request_key` is refused."""
    if not (actor.is_trusted or actor.user == user):
        raise Forbidden("A token for someone else can only be made on the server, with the apitoken command.")
    if not 0 < len(name := name.strip()) <= LONGEST_NAME:
        raise BadParameters({"name": f"Say what the token is for, in up to {LONGEST_NAME} characters."})
    text = PREFIX + secrets.token_hex(24)
    with transaction.atomic():
        expires_at = timezone.now() + lifetime if lifetime else None
        fields = {
            "user_id": user.pk,
            "name": name,
            "digest": _digest(text),
            "ending": text[-4:],
            "expires_at": expires_at,
        }
        key = _digest(ascii((user.pk, name, lifetime, request_key or text)))
        made, is_new = ApiToken.objects.get_or_create(request_key=key, defaults=fields)
        if not is_new:
            raise Refusal(
                f"This form has already made the token {made}, which cannot be shown again. "
                "If you did not copy it, revoke it and make another."
            )
        token = visible_tokens(actor).get(pk=made.pk)
        actor.audit("create token", detail=f"{token}, for {user.get_username()}.")
    return token, text


def visible_tokens(actor: Actor) -> QuerySet[ApiToken]:
    tokens = ApiToken.objects.select_related("user")
    return tokens if actor.may(Permission.ADMINISTER) else tokens.filter(user=actor.user)


def revoke_token(actor: Actor, number: int) -> ApiToken:
    token = visible_tokens(actor).filter(pk=number).first()
    if token is None:
        raise NotFound(f"There is no token {number}.")
    with transaction.atomic():
        if ApiToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=Now()):
            actor.audit("revoke token", detail=f"{token}, of {token.user.get_username()}.")
    return visible_tokens(actor).get(pk=number)


def bearer_of(text: str) -> Actor | None:
    """Whom a token stands for, if it is good and they are still active."""
    token = ApiToken.objects.select_related("user").filter(digest=_digest(text.strip())).first()
    if token is None or token.state != "active":
        return None
    if token.used_at is None or token.used_at < timezone.now() - timedelta(minutes=1):  # Most requests write nothing.
        ApiToken.objects.filter(pk=token.pk).update(used_at=Now())
    return Actor.of(token.user)


def _digest(text: str) -> str:
    """A token has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
