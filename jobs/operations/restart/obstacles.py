"""Refuses a restart that the execution's state, or the job's code as it is now, rules out."""

from collections.abc import Iterator

from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.engine.resumption import is_passed_over, last_attempts, starts_used
from jobs.models import JobExecution, Status
from jobs.operations import starting
from jobs.operations.refusals import Refusal


def check_restartable(job: Blueprint, execution: JobExecution) -> None:
    attempts = JobExecution.objects.filter(instance=execution.instance_id, series=execution.series)
    last = attempts.latest("attempt")
    starting.refuse_if_closed(last)
    starting.refuse_if_running(execution.instance)
    if last != execution:
        raise Refusal(
            f"{execution} was already restarted, as {last}. Restart that one.", code="restarted", execution=last
        )
    if not job.restartable and not execution.is_replay:
        message = (
            f"{job.name} cannot be restarted. See what {execution} left behind, then launch a new instance (--new)."
        )
        raise Refusal(message, code="not_restartable", execution=execution)
    for obstacle in _obstacles(job, execution):
        raise Refusal(obstacle, code="not_restartable", execution=execution)


def _obstacles(job: Blueprint, execution: JobExecution) -> Iterator[str]:
    added = (
        sorted({step.name for step in job.graph.steps} - execution.graph.vertices.keys())
        if not execution.is_replay
        else []
    )
    for name, step in last_attempts(execution).items():
        vertex = job.graph.vertices.get(name)
        was = execution.graph.vertices.get(name)
        if step.kind == StepKind.HOOK or was is None:
            continue
        if vertex is None and step.status != Status.COMPLETED:
            yield f"The step {name} is unfinished, but the job no longer has it. Put it back, or abandon {execution}."
        elif vertex is None:
            if added:
                yield (
                    f"The completed step {name} is gone, and {added[0]} is new. If it was renamed, it would run twice. "
                    f"Put {name} back until this has completed, or abandon {execution}."
                )
        elif is_passed_over(vertex, step):
            continue
        elif vertex.partitioned != was.partitioned or step.kind not in (vertex.kind, StepKind.REPLAY):
            yield f"The step {name} has changed its kind or its partitions. Change it back, or abandon {execution}."
        elif vertex.start_limit and starts_used(step) >= vertex.start_limit:
            yield (
                f"The step {name} has reached its start limit of {vertex.start_limit}. "
                "Abandon this execution, and launch a new instance (--new)."
            )
