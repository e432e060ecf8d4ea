"""Says what a restart would do, and changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jobs.conflicts import Conflict
from jobs.definition.graph import Vertex
from jobs.engine.flow.resumption import is_passed_over
from jobs.models import JobExecution, Status, StepExecution
from jobs.models.steps import last_attempts
from jobs.operations import admission, preflight
from jobs.operations.access import Actor, Permission
from jobs.operations.admission import changes, state
from jobs.operations.inputs.files import staging
from jobs.operations.restart.files import preview_changed_files
from jobs.operations.restart.resuming import bind_restart


@dataclass(frozen=True, slots=True)
class StepPlan:
    vertex: Vertex
    last: StepExecution | None
    """Its last attempt, with what is committed and the line that it resumes at."""
    action: str
    """`pass over`, `resume` or `run`."""


@dataclass(frozen=True, slots=True)
class Preview:
    conflicts: list[Conflict]
    holds: list[Conflict]
    """What held the last attempt, and will hold the next unless it is waived or no longer so."""
    file_previews: list[preflight.FilePreview]


def preview_restart(actor: Actor, execution: JobExecution, values: Mapping[str, Any]) -> Preview:
    """What a restart with these values would meet and read. Corrected files are compared only by the restart."""
    actor.require_operator_of(execution)
    job = actor.job(execution.job_name)
    with staging(actor, in_place=True) as files:
        stored = bind_restart(job, execution, values, files)
        changed = preview_changed_files(job, execution, stored)
        conflicts = list(admission.for_restart(job, execution, stored, changed))
    met = {conflict.code for conflict in conflicts}
    holds = [each for each in changes.holds_of(execution) if each.code not in met and each.can_be_waived]
    return Preview(conflicts, holds, changed)


def plan_restart(actor: Actor, execution: JobExecution) -> list[StepPlan]:
    """What a restart would do with each step. Raises `Conflicting` if the execution cannot be restarted at all."""
    actor.require(Permission.OPERATE)
    job = actor.job(execution.job_name)
    state.refuse(state.of_restart(job, execution))
    steps = last_attempts(execution)
    plans = []
    for vertex in (execution.graph if execution.is_replay else job.graph).steps:
        last = steps.get(vertex.name)
        resumes = last is not None and last.status != Status.COMPLETED and last.read > 0 and not last.superseded
        plans.append(
            StepPlan(vertex, last, "pass over" if is_passed_over(vertex, last) else "resume" if resumes else "run")
        )
    return plans
