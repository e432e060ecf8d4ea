"""The conflicts of a run that would put its values over those of a later one."""

import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from django.db.models import Q, QuerySet

from jobs.conflicts import Action, Code, Conflict, Remedy, remedies_of_hold, waiver
from jobs.definition.blueprint import Blueprint
from jobs.engine.flow import order
from jobs.engine.replay.records import OVERTAKEN
from jobs.models import JobExecution, JobInstance, SkippedRecord, Status, StepExecution
from jobs.models.schedules import database_time
from jobs.models.skips import SkipQuerySet
from jobs.operations.admission import state
from jobs.operations.reports import records

MOST_RERUNS = 200
ANYWAY = waiver(Code.STALE)
RERUN = Remedy(Action.RERUN_LATER, "To end with the newest values")


def of_launch(job: Blueprint, stored: Mapping[str, Any]) -> Iterator[Conflict]:
    if job.ordered_by:
        place = order.Place(job, stored, database_time(), sys.maxsize)
        yield from of_steps(job, place, list(job.steps), None)


def still_to_run(job: Blueprint, execution: JobExecution, steps: Mapping[str, StepExecution]) -> list[str]:
    done = {name for name, step in steps.items() if step.status == Status.COMPLETED and not step.superseded}
    graph = execution.graph if execution.is_replay else job.graph
    return [vertex.name for vertex in graph.steps if vertex.name not in done or vertex.always]


def stale_steps(job: Blueprint, place: order.Place, steps: Collection[str]) -> list[str]:
    """Those of the steps that are known to update rows, and in which a later run has written."""
    order.bring_up_to_date(job)
    if not place.later().exists():
        return []
    own = StepExecution.objects.filter(execution__instance=place.instance_id, ordered=True)
    known = set(own.values_list("name", flat=True).distinct())
    return [
        name
        for name in steps
        if name in job.steps and job.steps[name].updates is not False
        if (
            place.is_stale([name])
            if name in known
            else place.later_writes([name]).filter(ordered=True, name=name).exists()
        )
    ]


def of_steps(
    job: Blueprint, place: order.Place, steps: Collection[str], own: JobExecution | None, *, replaying: bool = False
) -> Iterator[Conflict]:
    if not (names := stale_steps(job, place, steps)):
        return
    if replaying or (own and own.is_replay):
        yield place.stale_conflict(names, [ANYWAY])
        return
    conflict = place.stale_conflict(names, remedies_of_hold(Code.STALE, own) if own else [ANYWAY])
    repeated = steps_to_repeat(place, names)
    later = list(later_writers(place, repeated)[: MOST_RERUNS + 1])
    facts = {**conflict.facts, "later_instances": [instance.pk for instance in later]}
    if obstacle := rerun_obstacle(job, later, repeated):
        yield replace(
            conflict, facts=facts, message=f"{conflict.message} The later runs cannot be run again: {obstacle}."
        )
    else:
        yield replace(conflict, facts=facts, remedies=[RERUN, *conflict.remedies])


def steps_to_repeat(place: order.Place, stale: Collection[str]) -> list[str]:
    """A completed run is repeated whole, so the runs after it have to write again in all of their updating steps."""
    if not later_writers(place, stale).filter(outcome=Status.COMPLETED).exists():
        return list(stale)
    ordered = place.later_writes(list(place.job.steps)).filter(ordered=True).values_list("name", flat=True)
    return sorted({*stale, *ordered.distinct()})


def later_writers(place: order.Place, steps: Collection[str]) -> QuerySet[JobInstance]:
    wrote = place.later_writes(steps).values("execution__instance")
    return place.later().filter(Q(pk__in=wrote) | Q(pruned_steps__overlap=list(steps)))


def rerun_obstacle(job: Blueprint, later: list[JobInstance], steps: Collection[str]) -> str:
    """A completed run would be run again whole, and an unfinished one from the start of these steps."""
    if len(later) > MOST_RERUNS:
        return f"there are more than {MOST_RERUNS}"
    for instance in later:
        if (last := state.last_run(instance)) is None:
            return "the history of one has been pruned"
        if live := instance.executions.live().first():
            return f"{live} is still running"
        if last.status == Status.ABANDONED:
            return f"{last} was abandoned"
        if last.is_unfinished and any(state.of_restart(job, last)):
            return f"{last} cannot be restarted"
        if gained := [name for name, each in job.parameters.items() if each.required and name not in last.parameters]:
            return f"{last} has no {gained[0]}"
        rows = StepExecution.objects.filter(execution__instance=instance, partition_count=None)
        again = rows.filter(name__in=steps) if last.is_unfinished else rows
        if step := again.filter(_not_repeatable(job)).first():
            return f"the step {step.name} of {last} might do its work twice"
    return ""


def _not_repeatable(job: Blueprint) -> Q:
    """A step is repeatable if it only sets rows to what its own input says. Version 1 stored no spec to tell by."""
    may_add = Q(appends=True) | (Q(updates=False) & (Q(ordered=True) | Q(spec__isnull=True)))
    builds_on_rows = Q(ordered=True, spec__source__has_key="query")
    with_effects = [name for name, step in job.steps.items() if step.side_effects]
    return Q(may_add | builds_on_rows, written__gt=0) | Q(name__in=with_effects, started_at__isnull=False)


def of_overtaken(chosen: SkipQuerySet) -> Iterator[Conflict]:
    """For the records that an earlier replay held back."""
    if count := chosen.filter(replay_outcome=SkippedRecord.ReplayOutcome.OVERTAKEN).count():
        message = (
            f"{records(count)} would overwrite the values of a later record with the same key. Dismiss or leave out "
            f'those with the cause "{OVERTAKEN}".'
        )
        remedy = Remedy(Action.WAIVE, "If their values are what you want")
        yield Conflict(Code.OVERTAKEN, message, [remedy], facts={"records": count})
