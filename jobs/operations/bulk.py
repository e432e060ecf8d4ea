"""Stops, restarts or abandons many executions. Each may be refused by itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from jobs.engine.flow import order
from jobs.models import JobExecution, Status
from jobs.models.status import UNFINISHED
from jobs.models.steps import last_attempts
from jobs.operations import control, identity, reruns
from jobs.operations.access import Actor, Permission
from jobs.operations.admission import staleness
from jobs.operations.refusals import Refusal
from jobs.operations.restart import restart

MOST_AT_ONCE = 200
"""Each takes a few hundredths of a second."""
IN_ORDER = [f"instance__{name}" for name in order.IN_ORDER]


@dataclass(frozen=True, slots=True)
class Action:
    applies_to: Q
    carry_out: Callable[..., object]
    """It takes the actor, the execution, and the instances that come after this one in the request."""


def restart_among(actor: Actor, execution: JobExecution, following: set[int], skip_limit: int | None = None) -> None:
    """If all later runs that have written are about to be restarted too, they begin those steps again."""
    job = actor.job(execution.job_name)
    place = order.Place.of(job, execution)
    with transaction.atomic():
        identity.advisory_lock(job.name, execution.instance.non_file_identity)
        stale = staleness.stale_steps(job, place, staleness.still_to_run(job, execution, last_attempts(execution)))
        later = list(staleness.later_writers(place, stale)[: MOST_AT_ONCE + 1]) if stale else []
        can_follow = all(each.pk in following and not each.outcome for each in later)
        # A processor that looks rows up may build on what it wrote before, so only an operator may have it repeated.
        can_follow &= not (later and place.later_writes(stale).filter(looks_up=True).exists())
        if later and can_follow and not execution.is_replay and not staleness.rerun_obstacle(job, later, stale):
            reruns.supersede(job, place, stale)
        restart(actor, execution, skip_limit=skip_limit)


ACTIONS = {
    "stop": Action(Q(status__in=[Status.QUEUED, Status.RUNNING]), lambda actor, run, _: control.stop(actor, run)),
    "restart": Action(Q(is_latest=True, status__in=UNFINISHED), restart_among),
    "abandon": Action(Q(is_latest=True, status__in=UNFINISHED), lambda actor, run, _: control.abandon(actor, run)),
}


@dataclass(slots=True)
class Outcome:
    left: int
    """How many were left for the next request."""
    done: int = 0
    refused: list[tuple[JobExecution, Refusal]] = field(default_factory=list)


def eligible(action: str, executions: QuerySet[JobExecution]) -> QuerySet[JobExecution]:
    return executions.filter(ACTIONS[action].applies_to)


def possible(executions: QuerySet[JobExecution]) -> list[str]:
    """The actions that apply to at least one of the executions."""
    found = {rule: executions.filter(rule).exists() for rule in {each.applies_to for each in ACTIONS.values()}}
    return [name for name, action in ACTIONS.items() if found[action.applies_to]]


def apply(actor: Actor, action: str, executions: QuerySet[JobExecution], **options: Any) -> Outcome:
    """Act on those of the executions that the action applies to, in the order of their runs."""
    actor.require(Permission.OPERATE)
    chosen = eligible(action, executions).select_related("instance").order_by(*IN_ORDER)
    outcome = Outcome(left=chosen.count())
    listed = list(chosen[: 10 * MOST_AT_ONCE])
    for number, execution in enumerate(listed, 1):
        if outcome.done == MOST_AT_ONCE:
            break
        outcome.left -= 1
        following = listed[number : number + MOST_AT_ONCE - outcome.done - 1]
        try:
            ACTIONS[action].carry_out(actor, execution, {each.instance_id for each in following}, **options)
        except Refusal as refusal:
            outcome.refused.append((execution, refusal))
        else:
            outcome.done += 1
    return outcome
