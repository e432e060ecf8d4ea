"""Adds, changes and deletes users. A change names what its maker saw, so that it erases nobody else's."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, connection, transaction
from django.utils.crypto import salted_hmac

from jobs.accounts import auditing
from jobs.accounts.auditing import DETAILS
from jobs.accounts.lookup import changes_to, dependents_of, find_user
from jobs.accounts.rights import Rights, require_administrator
from jobs.db.isolation import read_committed
from jobs.models import AuditEntry, StoredFile
from jobs.operations.access import Actor
from jobs.operations.collisions import Colliding, Collision
from jobs.operations.refusals import BadParameters, Forbidden, Refusal
from jobs.operations.users import group_names, users


@dataclass(frozen=True, slots=True)
class Profile:
    details: Mapping[str, str]
    """A text for each of `DETAILS`."""
    groups: frozenset[str]

    @classmethod
    def of(cls, user: User) -> Self:
        return cls({name: getattr(user, name) for name in DETAILS}, frozenset(group_names(user)))

    def with_changes(self, seen: "Profile", wanted: "Profile") -> "Profile":
        """This profile, with only what differs between those two."""
        changed = {name: text for name, text in wanted.details.items() if text != seen.details[name]}
        groups = (self.groups | (wanted.groups - seen.groups)) - (seen.groups - wanted.groups)
        return Profile({**self.details, **changed}, groups)


@read_committed()
def add_user(actor: Actor, username: str, password: str, profile: Profile) -> User:
    user = User(username=User.normalize_username(username), **profile.details)
    with _as_administrator(actor) as rights:
        rights.require_groups(set(profile.groups))
        _validate(user, ["username", *DETAILS])
        _refuse_known_name(user.username)
        _set_password(user, password)
        user.save(using=DEFAULT_DB_ALIAS)
        user.groups.add(*_groups(profile.groups))
        auditing.audit_new_user(actor, user)
    return user


@read_committed()
def change_user(actor: Actor, number: int, seen: Profile, wanted: Profile) -> User:
    """Raises `Colliding` if someone else has given one of the changed details another value since `seen`."""
    with _changing(actor, number) as (user, rights):
        rights.require_groups(set(wanted.groups ^ seen.groups))
        current = Profile.of(user)
        merged = current.with_changes(seen, wanted)
        changed = [name for name in DETAILS if merged.details[name] != current.details[name]]
        if colliding := [name for name in changed if current.details[name] != seen.details[name]]:
            raise Colliding(*(_collision(user, name, wanted.details[name]) for name in colliding))
        for name in changed:
            setattr(user, name, merged.details[name])
        _validate(user, changed)
        user.save(update_fields=changed)
        user.groups.add(*_groups(merged.groups - current.groups))
        user.groups.remove(*_groups(current.groups - merged.groups))
    return user


@read_committed()
def set_active(actor: Actor, number: int, *, active: bool) -> User:
    with _changing(actor, number) as (user, _):
        user.is_active = active
        user.save(update_fields=["is_active"])
    return user


def password_version(user: User) -> str:
    """Differs once the password does, and tells nothing of it."""
    return salted_hmac(__name__, user.password, algorithm="sha256").hexdigest()


def require_password_user(user: User) -> None:
    """A password would be a way in that the identity provider cannot close."""
    if not user.has_usable_password():
        raise Forbidden(f"{user.username} does not sign in with a password, and cannot be given one here.")


@read_committed()
def set_password(actor: Actor, number: int, password: str, version: str) -> User:
    with _changing(actor, number) as (user, _):
        require_password_user(user)
        if version == password_version(user):
            _set_password(user, password)
            user.save(update_fields=["password"])
        elif not user.check_password(password):
            last = changes_to(user).filter(action=auditing.SET_PASSWORD).first()
            raise Refusal(
                f"{last.actor if last else 'Someone'} has set a password for {user.username} since you looked. "
                "Yours was not set. To replace theirs, enter yours again.",
                code="collision",
            )
    return user


@read_committed()
def delete_user(actor: Actor, number: int, version: str) -> str:
    """`version` is that of the `Dependents` of which the actor was warned. Return the user's name."""
    with _changing(actor, number) as (user, _):
        if version != dependents_of(actor, user).version:
            raise Refusal(
                f"The schedules or tokens of {user.username} have changed since you looked. Nothing was deleted.",
                code="collision",
            )
        user.delete()
    return user.username


@contextmanager
def _as_administrator(actor: Actor) -> Iterator[Rights]:
    """One change at a time, each with the rights that the last has left. Two administrators may remove each other."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('batchadmin users', 0))")
        administrator = users().filter(pk=actor.user.pk).first()
        if administrator is None:
            raise Forbidden("Your account has been deleted.")
        require_administrator(Actor.of(administrator))
        yield Rights(administrator)


@contextmanager
def _changing(actor: Actor, number: int) -> Iterator[tuple[User, Rights]]:
    with _as_administrator(actor) as rights, auditing.auditing_user(actor, number):
        user = find_user(actor, number)
        rights.require_user(user)
        yield user, rights


def _validate(user: User, fields: Collection[str]) -> None:
    try:
        user.clean_fields(exclude=[field.name for field in User._meta.fields if field.name not in fields])
    except ValidationError as error:
        raise BadParameters({name: " ".join(messages) for name, messages in error.message_dict.items()}) from None


def _refuse_known_name(name: str) -> None:
    """The audit trail and uploads know people by name, so a new user must not inherit one."""
    if users().filter(username__iexact=name).exists():
        raise BadParameters({"username": f"There is already a user named {name}."})
    if AuditEntry.objects.filter(actor__iexact=name).exists() or StoredFile.objects.filter(uploaded_by=name).exists():
        raise BadParameters({"username": f"Someone has worked here under the name {name} before. Choose another."})


def _set_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise BadParameters({"password": " ".join(error.messages)}) from None
    user.set_password(password)


def _groups(names: Collection[str]) -> list[Group]:
    """A group that a job names may not have been made yet."""
    return [Group.objects.using(DEFAULT_DB_ALIAS).get_or_create(name=name)[0] for name in names]


def _collision(user: User, name: str, yours: str) -> Collision:
    last = changes_to(user).filter(action=auditing.change_of(DETAILS[name])).first()
    by, at = (last.actor, last.at) if last else ("", None)
    return Collision(f"the {DETAILS[name]}", yours, getattr(user, name), by, at)
