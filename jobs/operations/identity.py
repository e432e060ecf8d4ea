"""Which instance a set of parameters means."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter
from jobs.models import JobInstance
from jobs.operations.inputs.files import BadParameterValue
from jobs.operations.inputs.parameters import bind_value
from jobs.parameters import arguments, secrets, values

LONGEST_TERM = 200


def input_parameters(job: Blueprint) -> list[str]:
    return [name for name, parameter in job.parameters.items() if parameter.identifying and parameter.takes_files]


def identity_of(job: Blueprint, stored: Mapping[str, Any]) -> str | None:
    """None for a job with no identifying parameter, of which each launch is a new instance."""
    has_identity = any(parameter.identifying for parameter in job.parameters.values())
    return values.digest(_not_defaults(job, stored)) if has_identity else None


def non_file_identity_of(job: Blueprint, stored: Mapping[str, Any]) -> str:
    """The same for launches that differ only in their files, for as long as the job's defaults stay."""
    chosen = _not_defaults(job, stored)
    return values.digest({name: value for name, value in chosen.items() if not job.parameters[name].takes_files})


def find(job: Blueprint, stored: Mapping[str, Any]) -> JobInstance | None:
    """The instance that was launched with these values. One that lacks a parameter counts as having its default."""
    holder = holder_of(job, stored)
    if holder and not differences(job, holder, stored):
        return holder
    hashes = values.hashes_of(job, stored)
    chosen = {name: hashes[name] for name in _not_defaults(job, stored) if name in hashes}
    same = JobInstance.objects.filter(
        values.agreeing(hashes),
        job_name=job.name,
        value_hashes__contains=chosen,
        value_hashes__has_any_keys=list(hashes),
    )
    # With no ordering, the planner takes the index of the values.
    return min(same[:100], key=lambda instance: instance.pk, default=None) if hashes else None


def holder_of(job: Blueprint, stored: Mapping[str, Any]) -> JobInstance | None:
    """The instance that chose the same values, and left the others to the defaults of its time."""
    key = identity_of(job, stored)
    return JobInstance.objects.filter(job_name=job.name, identity=key).first() if key else None


def differences(job: Blueprint, instance: JobInstance, stored: Mapping[str, Any]) -> list[str]:
    """The identifying parameters for which the instance has another value."""
    own = instance.value_hashes or {}
    return [name for name, [wanted] in values.hashes_of(job, stored).items() if wanted not in own.get(name, [wanted])]


def has_other_files(job: Blueprint, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return any(
        values.comparable(job.parameters[name], old.get(name)) != values.comparable(job.parameters[name], new.get(name))
        for name in input_parameters(job)
    )


def alike(job: Blueprint, stored: Mapping[str, Any]) -> QuerySet[JobInstance]:
    return JobInstance.objects.filter(values.alike(job, stored, non_file_identity_of(job, stored)))


def search_terms_of(stored: Mapping[str, Any]) -> list[str]:
    """What the history can be searched by: each value alone, and as `name=value`."""
    search_terms: dict[str, None] = {}
    for name, value in stored.items():
        if value is not None and not secrets.is_sealed(value):
            members = value if isinstance(value, list) else arguments.files_in(value)
            for text in map(arguments.as_text, [value, *members[:100]]):
                search_terms.update(dict.fromkeys([term(text), term(f"{name}={text}")]))
    return list(search_terms)


def term(text: str) -> str:
    return text.strip().casefold()[:LONGEST_TERM]


def advisory_lock(job_name: str, non_file_identity: str) -> None:
    """Wait for other launches, restarts and replays that could clash with this one, until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [_lock_name(job_name, non_file_identity)]
        )


def try_advisory_locks(wanted: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """As `advisory_lock` for each pair, but with no waiting. Return those that were taken."""
    names = {_lock_name(*each): each for each in wanted}
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT name FROM unnest(%s::text[]) name WHERE pg_try_advisory_xact_lock(hashtextextended(name, 0))",
            [list(names)],
        )
        return {names[name] for (name,) in cursor.fetchall()}


def _lock_name(job_name: str, non_file_identity: str) -> str:
    return f"batchadmin {job_name} {non_file_identity}"


def _not_defaults(job: Blueprint, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A value that is left at its default does not count, so that a job can gain a parameter and keep its instances."""
    identifying = (each for each in job.parameters.values() if each.identifying)
    given = ((each, values.comparable(each, stored.get(each.name))) for each in identifying)
    return {each.name: value for each, value in given if value != _default(job, each)}


def _default(job: Blueprint, parameter: Parameter) -> Any:
    if parameter.required or callable(parameter.default):
        return None
    try:
        return values.comparable(parameter, bind_value(job, parameter, None))
    except BadParameterValue:  # Then no launch can leave it at its default.
        return None
