"""Which instance a set of parameters means."""

import hashlib
import json
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from django.db import connection

from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Kind, Parameter
from jobs.engine import arguments, secrets
from jobs.operations.inputs.files import BadValue
from jobs.operations.inputs.parameters import bind_value

LONGEST_TERM = 200


def input_parameters(job: Blueprint) -> list[str]:
    return [name for name, parameter in job.parameters.items() if parameter.identifying and parameter.takes_files]


def identity_of(job: Blueprint, stored: Mapping[str, Any]) -> str | None:
    """None for a job with no identifying parameter, of which each launch is a new instance."""
    identifying = [parameter for parameter in job.parameters.values() if parameter.identifying]
    return _digest(job, identifying, stored) if identifying else None


def family_of(job: Blueprint, stored: Mapping[str, Any]) -> str:
    """The same for launches that differ only in their files."""
    return _digest(job, [each for each in job.parameters.values() if each.identifying and not each.takes_files], stored)


def comparable(parameter: Parameter, stored: Any) -> Any:
    """The same for equal values however they were typed. A file counts by its content."""
    if stored is None:
        return None
    if parameter.takes_files:
        return sorted(file["sha256"] for file in arguments.files_in(stored))
    if isinstance(stored, list):
        return [comparable(parameter, each) for each in stored]
    if parameter.kind == Kind.DECIMAL:
        whole, _, fraction = str(stored).partition(".")
        return f"{int(whole)}" if not fraction.strip("0") else f"{whole}.{fraction.rstrip('0')}"
    if parameter.kind == Kind.DATETIME:
        return datetime.fromisoformat(stored).astimezone(UTC).isoformat()
    return stored


def terms_of(stored: Mapping[str, Any]) -> list[str]:
    """What the history can be searched by: each value alone, and as `name=value`."""
    terms: dict[str, None] = {}
    for name, value in stored.items():
        if value is not None and not secrets.is_sealed(value):
            members = value if isinstance(value, list) else arguments.files_in(value)
            for text in map(arguments.as_text, [value, *members[:100]]):
                terms.update(dict.fromkeys([term(text), term(f"{name}={text}")]))
    return list(terms)


def term(text: str) -> str:
    return text.strip().casefold()[:LONGEST_TERM]


def take_turn(job_name: str, family: str) -> None:
    """Wait for other launches, restarts and replays that could clash with this one, until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [_turn(job_name, family)])


def take_free_turns(families: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """As `take_turn` for each job and family, but with no waiting. Return those that were taken."""
    turns = {_turn(*each): each for each in families}
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT turn FROM unnest(%s::text[]) turn WHERE pg_try_advisory_xact_lock(hashtextextended(turn, 0))",
            [list(turns)],
        )
        return {turns[turn] for (turn,) in cursor.fetchall()}


def _turn(job_name: str, family: str) -> str:
    return f"batchadmin {job_name} {family}"


def _digest(job: Blueprint, parameters: list[Parameter], stored: Mapping[str, Any]) -> str:
    # A value that is left at its default does not count, so that a job can gain a parameter and keep its instances.
    values = {each.name: comparable(each, stored.get(each.name)) for each in parameters}
    chosen = {each.name: values[each.name] for each in parameters if values[each.name] != _default(job, each)}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()


def _default(job: Blueprint, parameter: Parameter) -> Any:
    if parameter.required or callable(parameter.default):
        return None
    try:
        return comparable(parameter, bind_value(job, parameter, None))
    except BadValue:  # Then no launch can leave it at its default.
        return None
