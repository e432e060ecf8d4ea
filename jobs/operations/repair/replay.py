"""Starts a replay: an execution that sends skipped records through their steps again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest

from django.db.models import Max

from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import FAILED, Edge, Graph, Vertex
from jobs.definition.steps import StepKind
from jobs.engine.replay import OVERTAKEN, unpublished_records
from jobs.engine.resumption import last_attempts
from jobs.models import JobExecution, JobInstance, SkipCause, SkippedRecord, Status, StepExecution
from jobs.models.skips import SkipQuerySet
from jobs.operations import control, starting
from jobs.operations.access import Actor
from jobs.operations.inputs.files import staging
from jobs.operations.refusals import Refusal
from jobs.operations.repair.editing import changing, confirmed
from jobs.operations.repair.selection import Selection, State
from jobs.operations.reports import records
from jobs.operations.restart.staleness import staleness


def replay(
    actor: Actor,
    selection: Selection,
    *,
    expected: int | None = None,
    override: bool = False,
    inline: bool = False,
    request_key: str = "",
) -> JobExecution:
    """Replay the open records that match, with their corrections. An earlier replay that is unfinished is abandoned.

    `override` replays even if that brings back stale values. `inline` and `request_key` are as for a launch.
    """
    actor.require_operator_of(selection.execution)
    instance = selection.execution.instance
    request_key = starting.scoped_key(actor, instance.job_name, request_key)
    starting.take_over_if_lost(instance)
    with changing(actor, selection.execution), staging(actor) as files:
        if made := starting.already_made(request_key):
            return made
        starting.refuse_if_running(instance)
        chosen = _take_over(actor, instance, confirmed(selection.in_state(State.OPEN), expected))
        plan = _plan(actor.job(instance.job_name), selection.execution, chosen)
        if plan.stale and not override:
            raise plan.stale
        execution = starting.create_execution(
            actor,
            instance,
            files,
            series=instance.executions.aggregate(last=Max("series"))["last"] + 1,
            original=plan.original,
            parameters=plan.original.parameters,
            stored_graph=_in_line(plan.steps).to_json(),
            inline=inline,
            request_key=request_key,
        )
        count = chosen.update(replay=execution)
        if plan.stale:
            actor.audit("override", execution, "Replayed although the same rows may have been updated since.")
        return starting.begin(actor, execution, "replay", f"{records(count)} of {plan.original}.")


@dataclass(frozen=True, slots=True)
class ReplayPlan:
    original: JobExecution
    steps: list[Vertex]
    """Those that replay records and those that run again, in the job's order."""
    left_behind: list[str]
    """The later steps that have run and cannot be repeated, and so will be out of date."""
    stale: Refusal | None
    """Why it would be refused, unless overridden."""
    replaces: JobExecution | None
    """The unfinished replay that it would abandon."""

    @property
    def repeated(self) -> list[str]:
        return [step.name for step in self.steps if step.kind != StepKind.REPLAY]


def plan_replay(actor: Actor, selection: Selection) -> ReplayPlan:
    """What a replay would do. Raises the `Refusal` that it would meet, but for a stale one."""
    actor.require_operator_of(selection.execution)
    starting.refuse_if_running(selection.execution.instance)
    chosen = selection.in_state(State.OPEN).records()
    return _plan(actor.job(selection.execution.job_name), selection.execution, chosen)


def _take_over(actor: Actor, instance: JobInstance, chosen: SkipQuerySet) -> SkipQuerySet:
    """Abandon an unfinished replay. The records that were only in its half-made file go into this one's."""
    earlier = control.unfinished_replay(instance)
    if earlier is None:
        return chosen
    ids = {*chosen.values_list("id", flat=True), *unpublished_records(earlier).values_list("id", flat=True)}
    control.abandon(actor, earlier, "A new replay took its place.")
    return SkippedRecord.objects.among(ids)


def _plan(job: Blueprint, execution: JobExecution, chosen: SkipQuerySet) -> ReplayPlan:
    original = JobExecution.objects.filter(instance=execution.instance_id, series=0).latest("attempt")
    ran = last_attempts(original)
    replayed = _steps_with(execution, chosen)
    for name in replayed:
        _refuse_if_changed(job, name, ran.get(name))
    later = {vertex.name for name in replayed for vertex in original.graph.after(name)}
    behind = {name for name, step in ran.items() if step.out_of_date or (name in later and _has_run(step))}
    # A step that runs again reads its skipped records anew, so they are only replayed if they have corrections.
    corrected = _steps_with(execution, chosen.filter(edits__isnull=False))
    repeated = set(_repeatable(job, behind - corrected, ran))
    steps = [
        vertex if vertex.name in repeated else replace(vertex, kind=StepKind.REPLAY)
        for vertex in _in_order(job.graph)
        if vertex.name in repeated | replayed
    ]
    stale = _overtaken(execution, chosen, staleness(original, [ran[step.name] for step in steps]))
    left_behind = [name for name in original.graph.vertices if name in behind - repeated]
    return ReplayPlan(original, steps, left_behind, stale, control.unfinished_replay(execution.instance))


def _overtaken(execution: JobExecution, chosen: SkipQuerySet, stale: Refusal | None) -> Refusal | None:
    """Add the records that an earlier replay held back to why this one is refused. One override lifts both."""
    causes = SkipCause.objects.filter(instance=execution.instance_id, text=OVERTAKEN)
    count = chosen.filter(cause__in=causes).count()
    if not count:
        return stale
    message = (
        f"{records(count)} would overwrite the values of a later record with the same key. Dismiss or leave out those "
        f'with the cause "{OVERTAKEN}". {stale or "If their values are what you want, override this (--override)."}'
    )
    return Refusal(message, code="stale", execution=stale.execution if stale else None)


def _steps_with(execution: JobExecution, chosen: SkipQuerySet) -> set[str]:
    causes = SkipCause.objects.filter(instance=execution.instance_id)
    names = set(causes.values_list("step", flat=True))
    return {name for name in names if chosen.filter(cause__in=causes.filter(step=name)).exists()}


def _has_run(step: StepExecution) -> bool:
    return step.status == Status.COMPLETED or step.read > 0


def _repeatable(job: Blueprint, names: Iterable[str], ran: Mapping[str, StepExecution]) -> Iterator[str]:
    """An unfinished step is left to the original's restart."""
    for name in names:
        if name in job.steps and job.steps[name].repeatable and ran[name].status == Status.COMPLETED:
            yield name


def _refuse_if_changed(job: Blueprint, name: str, ran: StepExecution | None) -> None:
    step = job.steps.get(name)
    if step is None or ran is None or step.kind != StepKind.CHUNKED:
        change = "no longer has"
    elif bool(step.partitions) != (ran.partition_count is not None):
        change = "has changed the partitions of"
    else:
        return
    message = f"The job {change} the step {name}, so its records cannot be replayed. Put it back, or dismiss them."
    raise Refusal(message, code="not_replayable")


def _in_order(graph: Graph) -> list[Vertex]:
    depths = graph.depths()
    return sorted(graph.steps, key=lambda step: depths.get(step.name, 0))


def _in_line(steps: list[Vertex]) -> Graph:
    line = [
        replace(
            step,
            edges=[Edge(FAILED, end=FAILED), Edge("*", to=following.name if following else "")],
            always=False,
            start_limit=None,
            skip_limit=None if step.kind == StepKind.REPLAY else step.skip_limit,
        )
        for step, following in zip_longest(steps, steps[1:])
    ]
    return Graph(line[0].name, {step.name: step for step in line})
