"""The conflicts of a run that might load what another has loaded, or has begun to."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from django.db.models import Q, QuerySet

from jobs.conflicts import Action, Code, Conflict, Remedy
from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.engine.chunks.doubles import WAIVE, FirstRecords, Loads, copy_in_folder
from jobs.models import ExecutionKind, JobExecution, JobInstance, Receipt, Status, StepExecution
from jobs.models.steps import StepQuerySet
from jobs.operations import identity, preflight
from jobs.parameters import arguments, values

MOST_LISTED = 5


def with_unfinished(job: Blueprint, stored: Mapping[str, Any]) -> Iterator[Conflict]:
    """A launch that looks like an unfinished run may be that run again, or new work. Only an operator knows which.

    If that run wrote nothing, the question can wait until someone restarts it.
    """
    if not job.restartable:
        return
    hashes = values.hashes_of(job, stored)
    if not hashes:
        if (last := newest_run(job)) and _is_half_done(last):
            yield _unfinished(last, "with some of its records written", "If you mean to go on with it")
        return
    open_instances = identity.alike(job, stored).filter(outcome="")
    is_same = set(open_instances.filter(values.agreeing(hashes)).values_list("id", flat=True))
    runs = _latest_runs(open_instances)
    for other in (runs if _search_terms(job, stored) else runs.filter(instance__in=is_same)).order_by("-id"):
        name = _shared_name(job, stored, other.parameters)
        if (name or other.instance_id in is_same) and _may_have_written(other):
            if other.instance_id in is_same:
                yield _unfinished(other, "with the same values, as far as it has them", "If this is the same work")
            else:
                yield _unfinished(other, f"with another file named {name}", "If this is a corrected copy")


def newest_run(job: Blueprint) -> JobExecution | None:
    return JobExecution.objects.filter(job_name=job.name, kind=ExecutionKind.RUN).order_by("-id").first()


def _is_half_done(run: JobExecution) -> bool:
    """One that runs in a terminal may have been killed a moment ago, and no worker would go on with it."""
    if not (run.is_unfinished or (run.is_live and run.inline)):
        return False
    return _steps_of(run).filter(read__gt=0).exists() or Receipt.objects.filter(instance=run.instance_id).exists()


def with_replacement(job: Blueprint, execution: JobExecution) -> Iterator[Conflict]:
    """For the restart of a run that wrote nothing, and so let a file of the same name be launched."""
    search_terms = _search_terms(job, execution.parameters)
    if not search_terms or _may_have_written(execution):
        return
    later = identity.alike(job, execution.parameters).filter(pk__gt=execution.instance_id, may_reload=False)
    for other in _latest_runs(later).filter(search_terms__overlap=search_terms).order_by("id").iterator(100):
        name = _shared_name(job, other.parameters, execution.parameters)
        if name and _may_have_written(other):
            remedies = [
                Remedy(Action.ABANDON, "If that was a corrected copy", execution),
                Remedy(Action.WAIVE, "If it was new data"),
            ]
            message = f"{other} has since taken another file named {name}, so records could be loaded twice."
            yield Conflict(Code.FILE_REPLACED, message, remedies, other, {"file": name})
            return


def with_same_launch(job: Blueprint, execution: JobExecution, stored: Mapping[str, Any]) -> Iterator[Conflict]:
    """For a restart whose corrected file has been launched by itself."""
    other = identity.find(job, stored) if identity.has_other_files(job, execution.parameters, stored) else None
    if other and other.pk != execution.instance_id:
        last = other.executions.order_by("-id").first()
        message = f"This file was already launched by itself{f', as {last}' if last else ''}."
        remedies = [Remedy(Action.ABANDON, "If that run stands for this one", execution), WAIVE]
        yield Conflict(Code.ALREADY_LOADED, message, remedies, last)


def with_loaded(
    job: Blueprint,
    stored: Mapping[str, Any],
    file_previews: list[preflight.FilePreview],
    instance: JobInstance | None = None,
) -> Iterator[Conflict]:
    """Only some of a folder's files are looked at here. The step checks each one before it writes."""
    appended = [each for each in file_previews if each.appends and each.batch.source]
    if not appended:
        return
    firsts = [FirstRecords(each.batch.source, each.batch.records) for each in appended]
    non_file_identity = instance.non_file_identity if instance else identity.non_file_identity_of(job, stored)
    loads = Loads(job, appended[0].step, stored, non_file_identity, instance.pk if instance else None)
    found = [
        *_identical_files(job, stored),
        *(copy_in_folder(b.name, a.name) for a, b in combinations(firsts, 2) if a.name != b.name and b.is_copy_of(a)),
        *filter(None, map(loads.conflict_with, firsts)),
    ]
    yield from list({conflict.facts["file"]: conflict for conflict in found}.values())[:MOST_LISTED]


def _identical_files(job: Blueprint, stored: Mapping[str, Any]) -> Iterator[Conflict]:
    for name, value in stored.items():
        first_with: dict[str, str] = {}
        copies = {
            file["sha256"]: file
            for file in arguments.files_in(value)
            if first_with.setdefault(file["sha256"], file["name"]) != file["name"]
        }
        for digest, copy in copies.items():
            if preflight.preview_files(job, {**stored, name: {**value, "files": [copy]}}):  # It may hold no record.
                yield copy_in_folder(copy["name"], first_with[digest])
                return


def _unfinished(other: JobExecution, how: str, when_same: str) -> Conflict:
    """After a run that only updates rows, new data doubles nothing."""
    steps = _steps_of(other)
    added = steps.filter(Q(appends=True) | Q(exactly_once=False), written__gt=0)
    only_updates = steps.filter(updates=True).exists() and not added.exists()
    state = "is still running" if other.is_live else f"has {other.get_status_display().lower()}"
    remedies = [] if other.is_live else [Remedy(Action.RESTART, when_same, other)]
    return Conflict(
        Code.UNFINISHED_UPDATE if only_updates else Code.UNFINISHED,
        f"{other} {state} {how}.{'' if only_updates else ' Starting over could load records twice.'}",
        [*remedies, Remedy(Action.WAIVE, "If this is new data")],
        other,
    )


def _latest_runs(instances: QuerySet[JobInstance]) -> QuerySet[JobExecution]:
    return JobExecution.objects.filter(instance__in=instances, kind=ExecutionKind.RUN, is_latest=True)


def _steps_of(execution: JobExecution) -> StepQuerySet:
    return StepExecution.objects.filter(execution__instance=execution.instance_id).exclude(kind=StepKind.HOOK)


def _may_have_written(execution: JobExecution) -> bool:
    left_something = Q(read__gt=0) | Q(exactly_once=False) | Q(kind=StepKind.TASKLET, status=Status.COMPLETED)
    return execution.is_live or _steps_of(execution).filter(left_something).exists()


def _search_terms(job: Blueprint, stored: Mapping[str, Any]) -> list[str]:
    return [identity.term(name) for names in _file_names(job, stored).values() for name in names]


def _shared_name(job: Blueprint, new: Mapping[str, Any], old: Mapping[str, Any]) -> str | None:
    """One of the names, if each parameter of the new launch has a file named like one of the old."""
    theirs = _file_names(job, old)
    shared = [names & theirs.get(parameter, set()) for parameter, names in _file_names(job, new).items()]
    return min(shared[0]) if shared and all(shared) else None


def _file_names(job: Blueprint, stored: Mapping[str, Any]) -> dict[str, set[str]]:
    given = (name for name in identity.input_parameters(job) if stored.get(name))
    return {name: {file["name"] for file in arguments.files_in(stored[name])} for name in given}
