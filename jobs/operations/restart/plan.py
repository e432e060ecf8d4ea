"""Says what a restart would do, and changes nothing."""

from dataclasses import dataclass

from jobs.definition.graph import Vertex
from jobs.engine import expectations
from jobs.engine.resumption import is_passed_over, last_attempts
from jobs.models import JobExecution, Status, StepExecution
from jobs.operations.access import Actor, Permission
from jobs.operations.restart.obstacles import check_restartable
from jobs.operations.restart.staleness import refuse_if_stale


@dataclass(frozen=True, slots=True)
class StepPlan:
    vertex: Vertex
    last: StepExecution | None
    """Its last attempt, with what is committed and the line that it resumes at."""
    action: str
    """`pass over`, `resume` or `run`."""


def plan_restart(actor: Actor, execution: JobExecution) -> list[StepPlan]:
    """What a restart would do with each step. Raises the `Refusal` that it would meet, unless an override lifts it."""
    actor.require(Permission.OPERATE)
    job = actor.job(execution.job_name)
    check_restartable(job, execution)
    steps = last_attempts(execution)
    refuse_if_stale(job, execution, steps, held=bool(expectations.held_step(execution, job.steps)), override=True)
    plans = []
    for vertex in (execution.graph if execution.is_replay else job.graph).steps:
        last = steps.get(vertex.name)
        resumes = last is not None and last.status != Status.COMPLETED and last.read > 0
        plans.append(
            StepPlan(vertex, last, "pass over" if is_passed_over(vertex, last) else "resume" if resumes else "run")
        )
    return plans
