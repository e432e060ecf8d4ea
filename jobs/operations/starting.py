"""What a launch, a restart and a replay have in common: making the instance and the execution."""

import hashlib
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db.models.functions import Now

from jobs.definition.blueprint import Blueprint
from jobs.engine.claims import dispatch, recovery
from jobs.engine.flow import order
from jobs.engine.flow.advance import advance, lock
from jobs.models import JobExecution, JobInstance
from jobs.operations import identity
from jobs.operations.access import Actor
from jobs.operations.inputs.files import Staging
from jobs.parameters import arguments, values


def create_instance(
    job: Blueprint, stored: Mapping[str, Any], *, may_reload: bool, due_at: datetime | None
) -> JobInstance:
    """Call it in the transaction that holds `identity.advisory_lock`."""
    order.lock(job.name, shared=True)
    key = None if identity.holder_of(job, stored) else identity.identity_of(job, stored)
    return JobInstance.objects.create(
        job_name=job.name,
        identity=key or uuid.uuid4().hex,
        non_file_identity=identity.non_file_identity_of(job, stored),
        value_hashes=values.hashes_of(job, stored),
        may_reload=may_reload,
        due_at=due_at or Now(),
        ordered_by=job.ordered_by,
        order_value=order.order_value(job, stored),
    )


def create_execution(actor: Actor, instance: JobInstance, staging: Staging, **fields: Any) -> JobExecution:
    execution = JobExecution.objects.create(
        instance=instance,
        job_name=instance.job_name,
        launched_by=actor.name,
        search_terms=identity.search_terms_of(fields["parameters"]),
        **fields,
    )
    staging.attach(execution)
    return execution


def begin(actor: Actor, execution: JobExecution, action: str, detail: str = "") -> JobExecution:
    """Queue the execution's first steps. Call it in the transaction that made it."""
    given = ", ".join(f"{name}={arguments.as_text(value)[:100]}" for name, value in execution.parameters.items())
    actor.audit(action, execution, detail or given)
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


def prepare_to_queue() -> None:
    """In a new process, so that an execution that it makes need not wait for the broker's client to load."""
    dispatch.load_sender()
