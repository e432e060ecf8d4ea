"""Checks a schedule as it is saved, so that a mistake shows then and not at its first firing."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from jobs import conf
from jobs.definition import placeholders
from jobs.definition.blueprint import Blueprint
from jobs.definition.cron import BadCron, Cron
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.definition.scheduling import LONGEST_NAME, Schedule, Trigger
from jobs.models import StoredSchedule
from jobs.models.text import storable
from jobs.operations.access import Actor
from jobs.operations.inputs.files import EXECUTION, SAMPLE, UPLOAD, BadParameterValue, Staging
from jobs.operations.inputs.parameters import bind_option, bind_value, is_blank, unknown_names
from jobs.operations.refusals import BadParameters
from jobs.parameters import secrets
from jobs.scheduling.firing import is_secret, values_at

TRIED_AHEAD = timedelta(days=366)
FIRST_TIMES_TRIED = 60


def checked_values(
    actor: Actor, job: Blueprint, schedule: StoredSchedule, given: Mapping[str, Any], now: datetime
) -> dict[str, Any]:
    """The values to store. `schedule` has its new settings, and still its old values."""
    errors = {}
    cron = None
    if len(schedule.name) > LONGEST_NAME or storable(schedule.name) != schedule.name:
        errors["name"] = f"The name must be text of up to {LONGEST_NAME} characters."
    try:
        cron = Cron(schedule.cron, schedule.time_zone)
        now = cron.next_after(now).astimezone(cron.zone)
    except BadCron as error:
        errors[error.field] = str(error)
    values = {
        name: value
        for name, value in given.items()
        if not (is_blank(value) or secrets.is_sealed(value) or (is_secret(job, name) and value == secrets.MASK))
    }
    try:
        values = _with_kept_secrets(actor, job, schedule, values)
        _check(actor, job, values_at(job, values, now))
        if cron and (later := _later_mistakes(job, values, cron, now)):
            raise BadParameters(later)
    except BadParameters as refusal:
        errors |= {f"values.{name}": message for name, message in refusal.errors.items()}
    if errors:
        raise BadParameters(errors)
    return {
        name: {**secrets.seal(str(value)), "entered_by": actor.name}
        if is_secret(job, name) and not secrets.is_sealed(value)
        else _plain(value)
        for name, value in values.items()
    }


def declared_mistakes(job: Blueprint) -> Iterator[str]:
    """Of the schedules and triggers in the job's code. A file may come at any time."""
    both: list[Schedule | Trigger] = [*job.job_class.schedules, *job.job_class.triggers]
    for declared in both:
        line = declared.cron if isinstance(declared, Schedule) else "@hourly"
        cron = Cron(line, declared.time_zone or str(job.time_zone))
        name = f"{type(declared).__name__.lower()} {declared.name}".strip()
        for mistake in _later_mistakes(job, declared.values, cron, datetime.now(UTC)).values():
            yield f"The {name} of {job.name}: {mistake}"


def _later_mistakes(job: Blueprint, values: Mapping[str, Any], cron: Cron, now: datetime) -> dict[str, str]:
    """By name, the values that their parameter's type will not take at some firing in the next year."""
    errors = {}
    for name, value in values.items():
        parameter = job.parameters.get(name)
        is_parsed = parameter and parameter.kind != ParameterKind.TEXT and not parameter.takes_files
        if parameter and is_parsed and not callable(value) and placeholders.depends_on_time(value):
            parameter = replace(parameter, clean=None)  # It may depend on the day on which it is called.
            for time in _times_to_try(cron, now):
                try:
                    bind_value(job, parameter, placeholders.fill(value, time))
                except BadParameterValue as error:
                    errors[name] = f"The firing on {time:%d %b %Y} would be refused: {error}"
                    break
    return errors


def _times_to_try(cron: Cron, now: datetime) -> Iterator[datetime]:
    """The next few, and then about one a day."""
    times = list(islice(cron.after(now), FIRST_TIMES_TRIED))
    while times[-1] < now + TRIED_AHEAD:
        times.append(cron.next_after(times[-1] + timedelta(hours=23)))
    return (time.astimezone(cron.zone) for time in times if time <= now + TRIED_AHEAD)


def _with_kept_secrets(actor: Actor, job: Blueprint, old: StoredSchedule, values: dict[str, Any]) -> dict[str, Any]:
    """Someone who could change the other values, such as an address, could have another's secret sent there."""
    sealed = {name: value for name, value in old.values.items() if secrets.is_sealed(value)}
    kept = {name: value for name, value in sealed.items() if name not in values and is_secret(job, name)}
    is_changed = any(values.get(name) != old.values.get(name) for name in {*values, *old.values} - sealed.keys())
    foreign = [name for name, value in kept.items() if value["entered_by"] != actor.name]
    if foreign and is_changed and not actor.is_trusted:
        raise BadParameters({name: f"Enter {name} again, since someone else entered it." for name in foreign})
    return values | kept


def _check(actor: Actor, job: Blueprint, values: Mapping[str, Any]) -> None:
    errors = unknown_names(job, values)
    for name in dict.fromkeys([*job.parameters, *values]):
        parameter, value = job.parameters.get(name), values.get(name)
        try:
            if parameter and parameter.takes_files and value is not None:
                _check_path(actor, parameter, value)
            elif parameter:
                bind_value(job, parameter, value)
            elif name not in errors:
                bind_option(name, value)
        except BadParameterValue as error:
            errors[name] = str(error)
    if errors:
        raise BadParameters(errors)


def _check_path(actor: Actor, parameter: Parameter, path: Any) -> None:
    """The file need not be there yet. Each launch checks again where it lies."""
    if not isinstance(path, str) or storable(path) != path or path.startswith((f"{UPLOAD}:", f"{EXECUTION}:")):
        raise BadParameterValue(
            f"{parameter.name} must be a path, at which each firing finds its {parameter.kind.value}."
        )
    if path.partition(":")[0] == SAMPLE:
        Staging(actor).find(parameter, path)
    elif not (actor.is_trusted or conf.is_input(path)):
        raise BadParameterValue(
            f"{parameter.name} must lie in one of the server's input folders. Have its folder added to "
            "BATCHADMIN_INPUT_DIRS."
        )


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, cls=DjangoJSONEncoder))
