"""A file named like an unfinished run's may be its corrected copy, or the next day's. Only an operator knows which."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q, QuerySet

from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.engine import arguments
from jobs.models import JobExecution, Status, StepExecution
from jobs.operations import identity
from jobs.operations.refusals import Refusal


class TakenSince(Refusal):
    """To override this risks doubled records, where another `stale` refusal risks older values."""

    may_double = True


def refuse_launch(job: Blueprint, stored: Mapping[str, Any], family: str) -> None:
    """If the unfinished run wrote nothing, the question can wait until someone restarts it."""
    if not (job.restartable and _file_names(job, stored)):
        return
    for other in _runs(job, family).filter(instance__outcome="").order_by("-id"):
        name = _shared_name(job, stored, other.parameters)
        if name and (other.is_live or _may_have_written(other)):
            state = "is still running" if other.is_live else f"has {other.get_status_display().lower()}"
            raise Refusal(
                f"{other} {state} with another file named {name}. If this is a corrected copy, restart {other} with "
                "it, so that no record is loaded twice. If it is new data, launch it as a new instance (--new).",
                code="unfinished_namesake",
                execution=other,
            )


def refuse_restart(job: Blueprint, execution: JobExecution, *, held: bool) -> None:
    """For a run that wrote nothing, and so let a file of the same name be launched."""
    cure = "launch this one's file as a new instance (--new)" if held else "override this as you restart (--override)"
    terms = [identity.term(name) for names in _file_names(job, execution.parameters).values() for name in names]
    if not terms or _may_have_written(execution):
        return
    later = _runs(job, execution.instance.family).filter(instance__gt=execution.instance_id, instance__forced=False)
    for other in later.filter(terms__overlap=terms).order_by("id").iterator(100):
        name = _shared_name(job, other.parameters, execution.parameters)
        if name and (other.is_live or _may_have_written(other)):
            raise TakenSince(
                f"{other} has since taken another file named {name}. If that was a corrected copy, abandon "
                f"{execution}, so that no record is loaded twice. If it was new data, {cure}.",
                code="stale",
                execution=other,
            )


def _runs(job: Blueprint, family: str) -> QuerySet[JobExecution]:
    return JobExecution.objects.filter(instance__job_name=job.name, instance__family=family, series=0, is_latest=True)


def _may_have_written(execution: JobExecution) -> bool:
    steps = StepExecution.objects.filter(execution__instance=execution.instance_id).exclude(kind=StepKind.HOOK)
    left_something = Q(read__gt=0) | Q(exactly_once=False) | Q(kind=StepKind.TASKLET, status=Status.COMPLETED)
    return steps.filter(left_something).exists()


def _shared_name(job: Blueprint, new: Mapping[str, Any], old: Mapping[str, Any]) -> str | None:
    """One of the names, if each parameter of the new launch has a file named like one of the old."""
    theirs = _file_names(job, old)
    shared = [names & theirs.get(parameter, set()) for parameter, names in _file_names(job, new).items()]
    return min(shared[0]) if shared and all(shared) else None


def _file_names(job: Blueprint, stored: Mapping[str, Any]) -> dict[str, set[str]]:
    given = (name for name in identity.input_parameters(job) if stored.get(name))
    return {name: {file["name"] for file in arguments.files_in(stored[name])} for name in given}
