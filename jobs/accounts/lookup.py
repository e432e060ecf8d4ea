"""Finds users, and what depends on one."""

from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from jobs.accounts.rights import require_administrator
from jobs.models import ApiToken, AuditEntry, StoredSchedule
from jobs.operations.access import Actor
from jobs.operations.refusals import NotFound
from jobs.operations.users import users
from jobs.scheduling.schedules import visible_schedules


def all_users(actor: Actor) -> QuerySet[User]:
    require_administrator(actor)
    found: QuerySet[User] = users().all()
    return found


def find_user(actor: Actor, number: int) -> User:
    if user := all_users(actor).filter(pk=number).first():
        return user
    raise NotFound(f"There is no user #{number}. They may have been deleted.")


def changes_to(user: User) -> QuerySet[AuditEntry]:
    """The newest first."""
    return AuditEntry.objects.filter(username=user.username).order_by("-id")


@dataclass(frozen=True, slots=True)
class Dependents:
    """What works only while a user does."""

    schedules: list[StoredSchedule]
    tokens: list[ApiToken]

    @property
    def version(self) -> str:
        return str([[each.pk for each in rows] for rows in (self.schedules, self.tokens)])


def dependents_of(actor: Actor, user: User) -> Dependents:
    tokens = ApiToken.objects.filter(Q(expires_at=None) | Q(expires_at__gt=Now()), user=user, revoked_at=None)
    return Dependents(list(visible_schedules(actor).filter(author=user)), list(tokens.order_by("id")))
