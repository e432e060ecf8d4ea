"""The conflicts that come from an instance's own state, or from the shape of the job's code. None can be waived."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.db.models import Max
from django.utils import timezone

from jobs import conf
from jobs.conflicts import Action, Code, Conflict, Remedy
from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.engine.flow.resumption import is_passed_over, starts_used
from jobs.models import ExecutionKind, JobExecution, JobInstance, Status
from jobs.models.steps import last_attempts
from jobs.operations import identity
from jobs.operations.inputs.parameters import is_blank
from jobs.operations.refusals import Conflicting
from jobs.parameters import arguments

AGAIN = Remedy(Action.NEW, "To run it again")


def refuse(conflicts: Iterator[Conflict]) -> None:
    if found := list(conflicts):
        raise Conflicting(*found)


def last_run(instance: JobInstance) -> JobExecution | None:
    """None once its history is pruned."""
    return instance.executions.filter(kind=ExecutionKind.RUN).order_by("-attempt").first()


def of_closed(status: str, last: JobExecution | None) -> Iterator[Conflict]:
    pruned = ", though its history has been pruned"
    if status == Status.COMPLETED:
        message = f"This is already complete{f': {last} did it' if last else pruned}."
        yield Conflict(Code.ALREADY_COMPLETE, message, [AGAIN], last)
    elif status == Status.ABANDONED:
        yield Conflict(Code.ABANDONED, f"This was abandoned{f', as {last}' if last else pruned}.", [AGAIN], last)


def of_running(instance: JobInstance) -> Iterator[Conflict]:
    if execution := instance.executions.live().first():
        message = f"{execution} is already running. Wait for it to end, or stop it."
        if lease_end := execution.steps.aggregate(end=Max("lease_expires_at"))["end"]:
            left = min(max((lease_end - timezone.now()).total_seconds(), 1), conf.lease().total_seconds())
            message += f" If its process has died, try again in {left:.0f} s."
        yield Conflict(Code.ALREADY_RUNNING, message, execution=execution)


def of_defaults(job: Blueprint, given: Mapping[str, Any], stored: Mapping[str, Any]) -> Iterator[Conflict]:
    """The same launch made an instance before, when a default was different. It may mean either value."""
    holder = identity.holder_of(job, stored)
    omitted = (
        [name for name in identity.differences(job, holder, stored) if is_blank(given.get(name))] if holder else []
    )
    if holder and omitted:
        name, last = omitted[0], last_run(holder)
        was = f"{name}={arguments.as_text(last.parameters.get(name))[:100]}" if last else f"another {name}"
        message = (
            f"{last or 'An earlier run'} was launched in the same way, with {was} as the default. The default is now "
            f"{arguments.as_text(stored[name])[:100]}. Give {name}, to say which you mean."
        )
        remedies = [Remedy(Action.RESTART, "To go on with that run", last)] if last and last.is_unfinished else []
        yield Conflict(Code.DEFAULT_CHANGED, message, remedies, last, {"parameter": name})


def of_restart(job: Blueprint, execution: JobExecution) -> Iterator[Conflict]:
    last = JobExecution.objects.filter(instance=execution.instance_id, replay_number=execution.replay_number).latest(
        "attempt"
    )
    if settled := [*of_closed(last.status, last)] or [*of_running(execution.instance)]:
        yield from settled
    elif last != execution:
        remedy = Remedy(Action.RESTART, "To go on", last)
        yield Conflict(Code.RESTARTED, f"{execution} was already restarted, as {last}.", [remedy], last)
    elif not job.restartable and not execution.is_replay:
        message = f"{job.name} cannot be restarted. See what {execution} left behind."
        yield Conflict(Code.NOT_RESTARTABLE, message, [AGAIN], execution)
    else:
        remedies = [Remedy(Action.ABANDON, "To give this run up", execution), AGAIN]
        yield from (Conflict(Code.NOT_RESTARTABLE, text, remedies, execution) for text in _obstacles(job, execution))


def _obstacles(job: Blueprint, execution: JobExecution) -> Iterator[str]:
    added = (
        []
        if execution.is_replay
        else sorted(job.steps.keys() & job.graph.vertices.keys() - execution.graph.vertices.keys())
    )
    for name, step in last_attempts(execution).items():
        vertex = job.graph.vertices.get(name)
        was = execution.graph.vertices.get(name)
        if step.kind == StepKind.HOOK or was is None:
            continue
        if vertex is None and step.status != Status.COMPLETED:
            yield f"The step {name} is unfinished, but the job no longer has it. Put it back."
        elif vertex is None:
            if added:
                yield (
                    f"The completed step {name} is gone, and {added[0]} is new. If it was renamed, it would run twice. "
                    f"Put {name} back until this has completed."
                )
        elif is_passed_over(vertex, step):
            continue
        elif vertex.partitioned != was.partitioned or step.kind not in (vertex.kind, StepKind.REPLAY):
            yield f"The step {name} has changed its kind or its partitions. Change it back."
        elif vertex.start_limit and starts_used(step) >= vertex.start_limit:
            yield f"The step {name} has reached its start limit of {vertex.start_limit}."
