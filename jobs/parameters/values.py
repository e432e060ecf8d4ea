"""Compares the parameter values of instances, which may have been launched under different versions of a job."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.db.models import Q

from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.parameters import arguments

Hashes = dict[str, list[str]]


def comparable(parameter: Parameter, stored: Any) -> Any:
    """The same for equal values however they were typed. A file counts by its content."""
    if stored is None:
        return None
    if parameter.takes_files:
        return sorted(file["sha256"] for file in arguments.files_in(stored))
    if isinstance(stored, list):
        return [comparable(parameter, each) for each in stored]
    if parameter.kind == ParameterKind.DECIMAL:
        whole, _, fraction = str(stored).partition(".")
        return f"{int(whole)}" if not fraction.strip("0") else f"{whole}.{fraction.rstrip('0')}"
    if parameter.kind == ParameterKind.DATETIME:
        return datetime.fromisoformat(stored).astimezone(UTC).isoformat()
    return stored


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hashes_of(job: Blueprint, stored: Mapping[str, Any], *, files: bool = True) -> Hashes:
    """Of the identifying values. Hashes can outlive pruning, which the values themselves may not."""
    return {
        name: [digest(comparable(parameter, stored[name]))[:32]]
        for name, parameter in job.parameters.items()
        if parameter.identifying and name in stored and (files or not parameter.takes_files)
    }


def agreeing(hashes: Hashes) -> Q:
    """The instances that have each of these values, or were launched before the job had that parameter."""
    each = (Q(value_hashes__contains={name: hashes[name]}) | ~Q(value_hashes__has_key=name) for name in hashes)
    return Q(*each, value_hashes__isnull=False)


def alike(job: Blueprint, stored: Mapping[str, Any], non_file_identity: str) -> Q:
    """The instances that differ from these values in their files at most.

    One that took an earlier default counts too, by its hash. With the very same files it does not:
    then the launch has had to give the other value, and so means other work.
    """
    others = hashes_of(job, stored, files=False)
    files = {name: hashes for name, hashes in hashes_of(job, stored).items() if name not in others}
    has_other_files = Q(value_hashes__isnull=True) | ~Q(value_hashes__contains=files) if files else Q()
    return Q(job_name=job.name) & (agreeing(others) | Q(has_other_files, non_file_identity=non_file_identity))
