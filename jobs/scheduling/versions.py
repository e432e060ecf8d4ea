"""Merges two people's changes to one schedule or trigger. Each setting and each value is a field of its own.

A change names the version that it was made against. A field that it leaves as it was then is not part of it. A field
that someone else has changed since, to something else, collides.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.models import SettingChange, StoredSchedule
from jobs.models.schedules import Launcher
from jobs.operations.collisions import Colliding, Collision
from jobs.operations.inputs.parameters import is_blank, text_of
from jobs.operations.refusals import BadParameters
from jobs.parameters import secrets
from jobs.scheduling.firing import is_secret

SETTINGS = ("name", "cron", "time_zone", "catch_up", "overlap", "paused", "pattern", "archive", "settle")
VALUE = "values."


@dataclass(frozen=True, slots=True)
class Merged:
    """Both people's changes. Where they collide, it holds the second's."""

    settings: dict[str, Any]
    values: dict[str, Any]
    collisions: list[Collision]
    secrets: list[str]
    """The names of those that the second has entered."""


def settings_of(launcher: Launcher) -> dict[str, Any]:
    settings = {name: getattr(launcher, name) for name in SETTINGS if hasattr(launcher, name)}
    return settings | {VALUE + name: value for name, value in launcher.values.items()}


def save(launcher: Launcher, before: Mapping[str, Any], by: str) -> None:
    """Save a locked launcher, as a new version if its settings differ from `before`."""
    after = settings_of(launcher)
    if changed := [field for field in {**before, **after} if before.get(field) != after.get(field)]:
        launcher.version += 1
        made = {"version": launcher.version, "by": by, **_owner(launcher)}
        SettingChange.objects.bulk_create(
            SettingChange(field=field, before=_text(before.get(field)), **made) for field in changed
        )
    launcher.save()


def changed_since(launcher: Launcher, version: int | None) -> dict[str, list[SettingChange]]:
    """The changes to each field, oldest first. Someone who names no version has seen the present one."""
    if version is not None and version > launcher.version:
        raise BadParameters({"version": f"There is no version {version} yet. The latest is {launcher.version}."})
    later = SettingChange.objects.filter(version__gt=launcher.version if version is None else version)
    changes: dict[str, list[SettingChange]] = {}
    for change in later.filter(**_owner(launcher)).order_by("id"):
        changes.setdefault(change.field, []).append(change)
    return changes


def refuse_if_changed(launcher: Launcher, version: int | None, wanted: Mapping[str, Any]) -> None:
    """For an action, such as resuming, which is meant whatever the field was in that version."""
    present, changes = settings_of(launcher), changed_since(launcher, version)
    fields = [field for field in wanted if field in changes and wanted[field] != present.get(field)]
    if fields:
        raise Colliding(*(_collision(_text(wanted[field]), present, changes[field][-1]) for field in fields))


def merge(
    job: Blueprint,
    schedule: StoredSchedule,
    version: int | None,
    settings: Mapping[str, Any],
    values: Mapping[str, Any] | None,
) -> Merged:
    """`values` are all the values, if given. A secret that is left out or masked is left as it is."""
    present, changes = settings_of(schedule), changed_since(schedule, version)
    given, entered = dict(settings), set()
    for name in () if values is None else {**schedule.values, **values}:
        value = (values or {}).get(name)
        if not is_secret(job, name):
            given[VALUE + name] = value
        elif not (is_blank(value) or value == secrets.MASK or secrets.is_sealed(value)):
            given[VALUE + name] = value
            entered.add(VALUE + name)
    merged, collisions = dict(present), []
    for field, value in given.items():
        yours = secrets.MASK if field in entered else _text(value)
        if field not in entered and yours == _text(present.get(field)):
            continue
        if field in changes:
            # A secret must not go to an address, say, that whoever entered it has never seen.
            is_meant = entered and field.startswith(VALUE)
            if yours == changes[field][0].before and not is_meant:
                continue
            collisions.append(_collision(yours, present, changes[field][-1]))
        merged[field] = value
    return Merged(
        settings={name: merged[name] for name in settings},
        values={field.removeprefix(VALUE): value for field, value in merged.items() if field.startswith(VALUE)},
        collisions=collisions,
        secrets=sorted(field.removeprefix(VALUE) for field in entered),
    )


def _collision(yours: str, present: Mapping[str, Any], last: SettingChange) -> Collision:
    return Collision(last.field, yours, _text(present.get(last.field)), last.by, last.at)


def _text(value: Any) -> str:
    """A form gives text where the API may have stored a number or a list."""
    return "" if is_blank(value) else text_of(value).replace("\r\n", "\n")


def _owner(launcher: Launcher) -> dict[str, Launcher]:
    return {str(launcher._meta.verbose_name): launcher}
