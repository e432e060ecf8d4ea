"""Refuses to let an old run put its values back over a newer one's."""

from collections.abc import Iterable, Mapping

from django.db.models import Q

from jobs.definition.blueprint import Blueprint
from jobs.engine.resumption import last_attempts
from jobs.models import JobExecution, JobInstance, Status, StepExecution
from jobs.operations import namesakes
from jobs.operations.refusals import Refusal

HAS_WRITTEN = Q(status=Status.COMPLETED, execution__series=0, parent=None) | Q(written__gt=0)
OVERRIDE = "If they are what you want, override this as you restart or replay it (--override)."


def refuse_if_stale(
    job: Blueprint, execution: JobExecution, steps: Mapping[str, StepExecution], *, held: bool, override: bool
) -> None:
    """No override lifts this for a run that is `held`: accepting a short file is not accepting stale values as well."""
    if override and not held:
        return
    anew = f"Abandon {execution} or, if they are what you want, launch its file as a new instance (--new)."
    if refusal := staleness(execution, _still_to_run(execution, steps), anew if held else OVERRIDE):
        raise refusal
    namesakes.refuse_restart(job, execution, held=held)


def staleness(execution: JobExecution, steps: Iterable[StepExecution], cure: str = OVERRIDE) -> Refusal | None:
    """A newer run that failed midway counts too, since its restart would not write those rows again."""
    names = [step.name for step in steps if updates_rows(step)]
    if not names:
        return None
    newer = StepExecution.objects.filter(
        HAS_WRITTEN,
        execution__job_name=execution.job_name,
        execution__instance__gt=execution.instance_id,
        name__in=names,
    )
    pruned = JobInstance.objects.filter(
        job_name=execution.job_name, pk__gt=execution.instance_id, pruned_steps__overlap=names
    )
    step = newer.select_related("execution").order_by("-execution", "partition_number").first()
    if step:
        done = "completed it" if step.status == Status.COMPLETED and not step.parent_id else "done part of it"
        problem = f"The step {step.name} updates rows, and {step.execution} has {done} since"
    elif pruned.exists():
        problem = f"The step {names[0]} updates rows, and a later run has completed it since, at least in part"
    else:
        return None
    message = f"{problem}, so this would bring back older values. {cure}"
    return Refusal(message, code="stale", execution=step.execution if step else None)


def updates_rows(step: StepExecution) -> bool:
    return step.updates or step.partitions.filter(updates=True).exists()


def _still_to_run(execution: JobExecution, steps: Mapping[str, StepExecution]) -> list[StepExecution]:
    """A replay's steps may not have begun, but the original's have shown what they write."""
    done = {name for name, step in steps.items() if step.status == Status.COMPLETED}
    if execution.original:
        steps = {
            name: step for name, step in last_attempts(execution.original).items() if name in execution.graph.vertices
        }
    return [step for name, step in steps.items() if name not in done]
