"""Starts a replay: an execution that sends skipped records through their steps again."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest

from django.db.models import Max

from jobs.conflicts import Conflict
from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import FAILED, Edge, Graph, Vertex
from jobs.definition.steps import StepKind
from jobs.engine.replay.records import unpublished_records
from jobs.models import ExecutionKind, JobExecution, JobInstance, SkipCause, SkippedRecord, Status, StepExecution
from jobs.models.skips import SkipQuerySet
from jobs.models.steps import last_attempts
from jobs.operations import admission, control, starting
from jobs.operations.access import Actor
from jobs.operations.admission import Choices, state
from jobs.operations.admission.choices import audit_waivers
from jobs.operations.inputs.files import staging
from jobs.operations.reports import records
from jobs.repair.editing import changing, confirmed
from jobs.repair.selection import UNSEEN, Seen, Selection, State


def replay(
    actor: Actor,
    selection: Selection,
    *,
    seen: Seen = UNSEEN,
    waive: Collection[str] = (),
    override: bool = False,
    inline: bool = False,
    request_key: str = "",
) -> JobExecution:
    """Replay the open records that match, with their corrections. An earlier replay that is unfinished is abandoned.

    `waive` and `override` answer conflicts, as in `Choices`. `inline` and `request_key` are as for a launch.
    """
    actor.require_operator_of(selection.execution)
    instance = selection.execution.instance
    request_key = starting.scoped_key(actor, instance.job_name, request_key)
    starting.take_over_if_lost(instance)
    with changing(actor, selection.execution), staging(actor) as files:
        if made := starting.already_made(request_key):
            return made
        state.refuse(state.of_running(instance))
        chosen = _take_over(actor, instance, confirmed(selection.in_state(State.OPEN), seen))
        plan = _plan(actor.job(instance.job_name), selection.execution, chosen)
        waived = Choices(waive, override).admit(plan.conflicts)
        execution = starting.create_execution(
            actor,
            instance,
            files,
            kind=ExecutionKind.REPLAY,
            replay_number=instance.executions.aggregate(last=Max("replay_number"))["last"] + 1,
            original=plan.original,
            parameters=plan.original.parameters,
            stored_graph=_in_line(plan.steps).to_json(),
            waived=sorted(waived),
            inline=inline,
            request_key=request_key,
        )
        count = chosen.update(replay=execution)
        audit_waivers(actor, execution, waived)
        return starting.begin(actor, execution, "replay", f"{records(count)} of {plan.original}.")


@dataclass(frozen=True, slots=True)
class ReplayPlan:
    original: JobExecution
    steps: list[Vertex]
    """Those that replay records and those that run again, in the job's order."""
    left_behind: list[str]
    """The later steps that have run and cannot be repeated, and so will be out of date."""
    conflicts: list[Conflict]
    replaces: JobExecution | None
    """The unfinished replay that it would abandon."""

    @property
    def repeated(self) -> list[str]:
        return [step.name for step in self.steps if step.kind != StepKind.REPLAY]


def plan_replay(actor: Actor, selection: Selection) -> ReplayPlan:
    """What a replay would do. Raises `Conflicting` if it would meet a conflict that cannot be waived."""
    actor.require_operator_of(selection.execution)
    state.refuse(state.of_running(selection.execution.instance))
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
    original = JobExecution.objects.run_of(execution.instance_id)
    ran = last_attempts(original)
    replayed = _steps_with(execution, chosen)
    later = {vertex.name for name in replayed & original.graph.vertices.keys() for vertex in original.graph.after(name)}
    behind = {name for name, step in ran.items() if step.out_of_date or (name in later and _has_run(step))}
    # A step that runs again reads its skipped records anew, so they are only replayed if they have corrections.
    corrected = _steps_with(execution, chosen.filter(edits__isnull=False))
    repeated = set(_repeatable(job, behind - corrected, ran))
    steps = [
        vertex if vertex.name in repeated else replace(vertex, kind=StepKind.REPLAY)
        for vertex in _in_order(job.graph)
        if vertex.name in repeated | replayed
    ]
    conflicts = list(admission.for_replay(job, original, replayed, [step.name for step in steps], chosen))
    state.refuse(conflict for conflict in conflicts if not conflict.can_be_waived)
    left_behind = [name for name in original.graph.vertices if name in behind - repeated]
    return ReplayPlan(original, steps, left_behind, conflicts, control.unfinished_replay(execution.instance))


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
