"""What a launch, a restart and a replay have in common: making the execution, and saying why one cannot be made."""

import hashlib
from typing import Any

from django.db.models import Max
from django.utils import timezone

from jobs import conf
from jobs.engine import arguments, recovery
from jobs.engine.advance import advance, lock
from jobs.models import JobExecution, JobInstance, Status
from jobs.operations import identity
from jobs.operations.access import Actor
from jobs.operations.inputs.files import Staging
from jobs.operations.refusals import Refusal


def create_execution(actor: Actor, instance: JobInstance, staging: Staging, **fields: Any) -> JobExecution:
    execution = JobExecution.objects.create(
        instance=instance,
        job_name=instance.job_name,
        launched_by=actor.name,
        terms=identity.terms_of(fields["parameters"]),
        **fields,
    )
    staging.attach(execution)
    return execution


def begin(actor: Actor, execution: JobExecution, action: str, detail: str = "") -> JobExecution:
    """Queue the execution's first steps. Call it in the transaction that made it."""
    values = ", ".join(f"{name}={arguments.as_text(value)[:100]}" for name, value in execution.parameters.items())
    actor.audit(action, execution, detail or values)
    advance(lock(execution.pk))
    execution.refresh_from_db()
    return execution


def scoped_key(actor: Actor, job_name: str, request_key: str) -> str:
    return hashlib.sha256(ascii((actor.name, job_name, request_key)).encode()).hexdigest() if request_key else ""


def already_made(request_key: str) -> JobExecution | None:
    return JobExecution.objects.filter(request_key=request_key).first() if request_key else None


def take_over_if_lost(instance: JobInstance) -> None:
    """So that a crashed run can be restarted with no scheduler running."""
    for execution_id in instance.executions.live().values_list("id", flat=True):
        recovery.take_over(execution_id, resume=False)


def refuse_if_running(instance: JobInstance) -> None:
    execution = instance.executions.live().first()
    if execution is None:
        return
    message = f"{execution} is already running. Wait for it to end, or stop it."
    if lease_end := execution.steps.aggregate(end=Max("lease_expires_at"))["end"]:
        left = (lease_end - timezone.now()).total_seconds()
        message += f" If its process has died, try again in {min(max(left, 1), conf.lease().total_seconds()):.0f} s."
    raise Refusal(message, code="already_running", execution=execution)


def refuse_if_closed(last: JobExecution) -> None:
    again = "To run it again, launch a new instance (--new)."
    if last.status == Status.COMPLETED:
        raise Refusal(f"This is already complete: {last} did it. {again}", code="already_complete", execution=last)
    if last.status == Status.ABANDONED:
        raise Refusal(f"This was abandoned, as {last}. {again}", code="abandoned", execution=last)
