"""Stops, restarts or abandons many executions. Each may be refused by itself."""

from collections.abc import Callable
from dataclasses import dataclass, field

from django.db.models import Q, QuerySet

from jobs.engine.resumption import last_attempts
from jobs.models import JobExecution, Status
from jobs.models.status import UNFINISHED
from jobs.operations import control
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Refusal
from jobs.operations.restart import restart
from jobs.operations.restart.staleness import updates_rows

MOST_AT_ONCE = 200
"""Each takes a few hundredths of a second."""


@dataclass(frozen=True, slots=True)
class Action:
    applies_to: Q
    carry_out: Callable[[Actor, JobExecution], object]


def _restart(actor: Actor, execution: JobExecution) -> None:
    _refuse_if_racing(execution)
    restart(actor, execution)


def _refuse_if_racing(execution: JobExecution) -> None:
    """Of runs that update the same rows side by side, the older could finish last and leave its values."""
    unfinished = [step for step in last_attempts(execution).values() if step.status != Status.COMPLETED]
    if any(map(updates_rows, unfinished)):
        others = JobExecution.objects.live().filter(job_name=execution.job_name).exclude(instance=execution.instance_id)
        if other := others.first():
            raise Refusal(f"It updates the same table as {other}, which is running. Restart it once that has ended.")


ACTIONS = {
    "stop": Action(Q(status__in=[Status.QUEUED, Status.RUNNING]), control.stop),
    "restart": Action(Q(is_latest=True, status__in=UNFINISHED), _restart),
    "abandon": Action(Q(is_latest=True, status__in=UNFINISHED), control.abandon),
}


@dataclass(slots=True)
class Outcome:
    left: int
    """How many were not come to."""
    done: int = 0
    refused: list[tuple[JobExecution, Refusal]] = field(default_factory=list)


def eligible(action: str, executions: QuerySet[JobExecution]) -> QuerySet[JobExecution]:
    return executions.filter(ACTIONS[action].applies_to)


def possible(executions: QuerySet[JobExecution]) -> list[str]:
    """The actions that apply to at least one of the executions."""
    found = {rule: executions.filter(rule).exists() for rule in {each.applies_to for each in ACTIONS.values()}}
    return [name for name, action in ACTIONS.items() if found[action.applies_to]]


def apply(actor: Actor, action: str, executions: QuerySet[JobExecution]) -> Outcome:
    """Act on those of the executions that the action applies to, the oldest instance first."""
    actor.require(Permission.OPERATE)
    chosen = eligible(action, executions).select_related("instance").order_by("instance", "id")
    outcome = Outcome(left=chosen.count())
    for execution in chosen[: 10 * MOST_AT_ONCE]:
        if outcome.done == MOST_AT_ONCE:
            break
        outcome.left -= 1
        try:
            ACTIONS[action].carry_out(actor, execution)
        except Refusal as refusal:
            outcome.refused.append((execution, refusal))
        else:
            outcome.done += 1
    return outcome
