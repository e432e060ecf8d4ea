"""Checks the corrected files that a restart brings."""

from collections.abc import Mapping
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import JobError
from jobs.engine import arguments, correction
from jobs.engine.errors import StepError, describe
from jobs.models import JobExecution, JobInstance, StepExecution
from jobs.operations import identity, preflight
from jobs.operations.refusals import BadParameters, Refusal


def keeping_same_files(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A file that has only been copied again, or renamed, stays the one that the checkpoints were made in."""
    kept = dict(new)
    for name, value in new.items():
        before, after = arguments.files_in(old.get(name)), arguments.files_in(value)
        if before and sorted(file["sha256"] for file in before) == sorted(file["sha256"] for file in after):
            kept[name] = {**old[name], "options": value["options"]}
    return kept


def check_files(
    job: Blueprint, last: JobExecution, steps: Mapping[str, StepExecution], stored: Mapping[str, Any]
) -> list[correction.Rebase]:
    changed = [
        name for name, value in stored.items() if arguments.files_in(value) and value != last.parameters.get(name)
    ]
    if not changed:
        return []
    if last.is_replay:
        raise BadParameters(dict.fromkeys(changed, "A replay reads no file. Correct its records instead."))
    openings = preflight.read_openings(job, stored)
    if not last.instance.forced:
        preflight.refuse_if_loaded(job, stored, last.instance.family, openings, last.instance_id)
    try:
        with preflight.blaming_files(stored):
            return correction.compare(job, steps, last.parameters, stored)
    except (StepError, JobError) as raised:
        reason = describe(raised.error if isinstance(raised, StepError) else raised).message
        message = f"The file could not be compared with the earlier one. {arguments.redactor(stored)(reason)}"
        raise BadParameters({changed[0]: message}, code="bad_file") from None


def take_identity(job: Blueprint, instance: JobInstance, stored: Mapping[str, Any]) -> None:
    """The instance goes by its corrected file from now on, so that launching that file again is recognised."""
    key = identity.identity_of(job, stored)
    if key is None or key == instance.identity:
        return
    owner = JobInstance.objects.filter(job_name=job.name, identity=key).first()
    if owner is None:
        JobInstance.objects.filter(pk=instance.pk).update(identity=key)
    elif not instance.forced:
        other = owner.executions.order_by("-id").first()
        message = f"This file was already launched by itself{f', as {other}' if other else ''}. Abandon one of the two."
        raise Refusal(message, code="already_loaded", execution=other)
