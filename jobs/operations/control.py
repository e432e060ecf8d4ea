"""Stops and abandons executions."""

from django.db.models import Q

from jobs.definition.graph import AFTER_JOB
from jobs.engine.claims import recovery
from jobs.engine.flow.advance import advance, brief_transaction, end_steps, lock
from jobs.engine.replay.records import discard_unpublished, unpublished_steps
from jobs.models import ExecutionKind, JobExecution, JobInstance, Status, StepExecution
from jobs.models.status import UNFINISHED
from jobs.operations import identity, starting
from jobs.operations.access import Actor
from jobs.operations.refusals import Refusal


def stop(actor: Actor, execution: JobExecution, *, force: bool = False) -> None:
    """Ask each running step to stop at the end of its chunk. With `force`, fence them off now."""
    actor.require_operator_of(execution)
    claimed = execution.steps.filter(token__isnull=False)
    if force:
        with recovery.revoking(execution.pk, claimed) as (current, held):
            _begin_stopping(actor, current, force=True)
            recovery.fence_off(held)
            advance(current, halt=current.inline)  # Its process may not be there to call a listener.
            claimed.update(request=StepExecution.Request.STOP)  # One may have been claimed a moment ago.
    else:
        with brief_transaction():
            current = lock(execution.pk)
            _begin_stopping(actor, current, force=False)
            advance(current)
            # After the queued steps have stopped, so that none can be claimed without seeing the request.
            claimed.update(request=StepExecution.Request.STOP)
        recovery.take_over(execution.pk)
    execution.refresh_from_db()


def _begin_stopping(actor: Actor, execution: JobExecution, *, force: bool) -> None:
    if not execution.is_live:
        status = execution.get_status_display().lower()
        raise Refusal(f"{execution} is not running: it is {status}.", code="not_running", execution=execution)
    actor.audit("force stop" if force else "stop", execution)
    if force or execution.status == Status.STOPPING:  # The job's listener is told of a stop, unless it holds it up.
        end_steps(execution.steps.filter(name=AFTER_JOB, status=Status.QUEUED), Status.STOPPED)
    execution.status, execution.note = Status.STOPPING, f"Stopped by {actor.name}."
    JobExecution.objects.filter(pk=execution.pk).move_to(Status.STOPPING, note=execution.note)


def abandon(actor: Actor, execution: JobExecution, note: str = "") -> None:
    """Give up on a failed or stopped execution for good. What it committed stays."""
    actor.require_operator_of(execution)
    starting.take_over_if_lost(execution.instance)
    with brief_transaction():
        identity.advisory_lock(execution.job_name, execution.instance.non_file_identity)
        execution.refresh_from_db()
        if not execution.is_unfinished:
            raise Refusal(_why_not_abandon(execution), code="not_abandonable", execution=execution)
        if execution.is_replay:
            _give_up_files(execution)
        else:
            JobInstance.objects.filter(pk=execution.instance_id).update(outcome=Status.ABANDONED)
            _keep_earlier_writes(execution.instance)
        JobExecution.objects.filter(pk=execution.pk).move_to(
            Status.ABANDONED, note=f"Abandoned by {actor.name}. {note}".strip()
        )
        actor.audit("abandon", execution, note)
    execution.refresh_from_db()


def unfinished_replay(instance: JobInstance) -> JobExecution | None:
    """There is at most one, since any other execution of the instance abandons it."""
    return instance.executions.filter(kind=ExecutionKind.REPLAY, is_latest=True, status__in=UNFINISHED).first()


def _keep_earlier_writes(instance: JobInstance) -> None:
    """What it was to write again will not be, so older runs have to respect that once more."""
    rows = StepExecution.objects.filter(execution__instance__in=[instance.pk, instance.repeats or instance.pk])
    rows.filter(superseded=True).update(superseded=False)


def _give_up_files(execution: JobExecution) -> None:
    """No record may stay repaired and yet be in no file, and none may be opened again if that could double it."""
    if unpublished_steps(execution).filter(Q(appends=True) | Q(exactly_once=False)).exists():
        raise Refusal(
            f"The replay {execution} has stored records that are not in its file yet. Restart it, so that it can "
            "finish the file. If a record makes it fail, correct or dismiss that record first.",
            code="unfinished_replay",
            execution=execution,
        )
    discard_unpublished(execution)


def _why_not_abandon(execution: JobExecution) -> str:
    if execution.is_live:
        return f"{execution} is still running. Stop it first."
    if not execution.is_latest:
        return f"{execution} was restarted. Abandon its last attempt instead."
    return (
        f"{execution} is {execution.get_status_display().lower()}. Only a failed or stopped execution can be abandoned."
    )
