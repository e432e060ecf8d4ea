"""What an administrator may do to whom. Nobody gains through another user what they do not have themselves."""

from dataclasses import dataclass
from functools import cached_property

from django.contrib.auth.models import Group, User
from django.db import DEFAULT_DB_ALIAS

from jobs import conf
from jobs.definition import registry
from jobs.operations.access import GROUPS, Actor, Permission
from jobs.operations.refusals import Forbidden, NotFound
from jobs.operations.users import group_names


def require_administrator(actor: Actor) -> None:
    actor.require(Permission.ADMINISTER)
    if not conf.manages_users():
        raise NotFound("Users are managed by the project that this console is part of.")


def limiting_groups() -> set[str]:
    return {name for groups in registry.limited_jobs().values() for name in groups}


@dataclass(frozen=True)
class Rights:
    """Another user's rights are read as they are stored, since an inactive user may be made active again."""

    administrator: User

    def groups_to_give(self) -> list[str]:
        """The roles first, and then the groups that limit jobs."""
        return [name for name in (*GROUPS, *sorted(limiting_groups() - GROUPS.keys())) if self._covers(name)]

    def obstacle(self, user: User) -> str:
        """Why this user cannot be changed. Empty if they can."""
        name = user.username
        # So whoever makes a change is still an administrator after it, and the last one is never locked out.
        if user.pk == self.administrator.pk:
            return "This is your own account. Only another administrator can change it."
        if self.administrator.is_superuser:
            return ""
        if user.is_superuser or user.is_staff:
            kind = "a superuser" if user.is_superuser else "a staff user"
            return f"{name} is {kind}. Only a superuser can change this account."
        if beyond := [group for group in sorted(group_names(user)) if not self._covers(group)]:
            return f"{name} is in {', '.join(beyond)}, and you are not. Ask an administrator who is, or a superuser."
        if not _own_permissions(user) <= self._permissions:
            return f"{name} has permissions that you do not have. Ask a superuser."
        return ""

    def require_user(self, user: User) -> None:
        if obstacle := self.obstacle(user):
            raise Forbidden(obstacle)

    def require_groups(self, names: set[str]) -> None:
        if beyond := sorted(names - set(self.groups_to_give())):
            raise Forbidden(f"You cannot give or take {', '.join(beyond)}. Ask a superuser.")

    def _covers(self, group: str) -> bool:
        """A role that limits no job is only its permissions. Any other group may mean more, so one has to be in it."""
        if self.administrator.is_superuser or group in self._groups:
            return True
        return group in GROUPS and group not in limiting_groups() and _permissions_of({group}) <= self._permissions

    @cached_property
    def _groups(self) -> set[str]:
        return group_names(self.administrator)

    @cached_property
    def _permissions(self) -> set[int]:
        return _own_permissions(self.administrator) | _permissions_of(self._groups)


def _own_permissions(user: User) -> set[int]:
    return set(user.user_permissions.using(DEFAULT_DB_ALIAS).values_list("pk", flat=True))


def _permissions_of(groups: set[str]) -> set[int]:
    granted = Group.objects.using(DEFAULT_DB_ALIAS).filter(name__in=groups, permissions__isnull=False)
    return set(granted.values_list("permissions", flat=True))
