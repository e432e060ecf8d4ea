"""Audits a user or a group by comparing it before and after, so that every way of changing one is told alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.contrib.auth.models import Group, Permission, User
from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import Manager

from jobs.operations.access import Actor
from jobs.operations.users import group_names, users
from jobs.records.text import quoted

DETAILS = {"first_name": "first name", "last_name": "last name", "email": "email address"}
SET_PASSWORD = "set password"  # noqa: S105 - an action's name


@dataclass(frozen=True, slots=True)
class Snapshot:
    name: str
    rights: frozenset[str] = frozenset()
    """Its groups, permissions and statuses, in words."""
    details: dict[str, str] = field(default_factory=dict)
    is_active: bool = True
    password_hash: str = field(default="", repr=False)


def snapshot_of_user(number: int | None) -> Snapshot | None:
    """Call it in the change's transaction. It locks the user, so that no other change is taken for this one."""
    user: User | None = users().select_for_update(no_key=True).filter(pk=number).first()
    if user is None:
        return None
    statuses = {"superuser status": user.is_superuser, "staff status": getattr(user, "is_staff", False)}
    rights = {*group_names(user), *_permissions(user.user_permissions), *(name for name, on in statuses.items() if on)}
    details = {label: getattr(user, name, "") for name, label in DETAILS.items()}
    return Snapshot(user.get_username(), frozenset(rights), details, user.is_active, user.password)


def snapshot_of_group(number: int | None) -> Snapshot | None:
    groups = Group.objects.using(DEFAULT_DB_ALIAS).select_for_update(no_key=True)
    group = groups.filter(pk=number).first() if number else None
    return Snapshot(group.name, frozenset(_permissions(group.permissions))) if group else None


@contextmanager
def auditing_user(actor: Actor, number: int | None) -> Iterator[None]:
    """Audit whatever the block does to this user, in one transaction with it."""
    with transaction.atomic():
        before = snapshot_of_user(number)
        yield
        audit_user(actor, before, snapshot_of_user(number))


def audit_new_user(actor: Actor, user: User) -> None:
    with transaction.atomic():
        audit_user(actor, None, snapshot_of_user(user.pk))


def audit_user(actor: Actor, before: Snapshot | None, after: Snapshot | None) -> None:
    if user := after or before:
        for action, detail in _changes("user", before, after):
            actor.audit(action, detail=detail, username=user.name)


def audit_group(actor: Actor, before: Snapshot | None, after: Snapshot | None) -> None:
    if group := after or before:
        for action, detail in _changes("group", before, after):
            actor.audit(action, detail=f"The group {group.name}. {detail}".strip())


def change_of(label: str) -> str:
    """The action that tells of a new value for one of `DETAILS`."""
    return f"change {label}"


def _changes(kind: str, before: Snapshot | None, after: Snapshot | None) -> Iterator[tuple[str, str]]:
    """Each action, with its detail."""
    if before and after:
        yield from _differences(kind, before, after)
    elif after:
        yield f"add {kind}", _rights("Gave", after.rights)
    elif before:
        yield f"delete {kind}", _rights("Had", before.rights)


def _differences(kind: str, before: Snapshot, after: Snapshot) -> Iterator[tuple[str, str]]:
    old, new = ({f"{kind} name": each.name, **each.details} for each in (before, after))
    for label, text in new.items():
        if text != old[label]:
            yield change_of(label), f"From {quoted(old[label])} to {quoted(text)}."
    if before.rights != after.rights:
        given, taken = _rights("Gave", after.rights - before.rights), _rights("Took", before.rights - after.rights)
        yield "change rights", f"{given} {taken}".strip()
    if before.is_active != after.is_active:
        yield f"activate {kind}" if after.is_active else f"deactivate {kind}", ""
    if before.password_hash != after.password_hash:
        yield SET_PASSWORD, ""


def _rights(verb: str, rights: frozenset[str]) -> str:
    return f"{verb} {', '.join(sorted(rights))}." if rights else ""


def _permissions(granted: Manager[Permission]) -> list[str]:
    names = granted.using(DEFAULT_DB_ALIAS).values_list("content_type__app_label", "codename")
    return [f"the permission {app}.{codename}" for app, codename in names]
