"""Stops and abandons executions."""

from django.db import transaction
from django.db.models import Q

from jobs.definition.graph import AFTER_JOB
from jobs.engine import recovery, replay
from jobs.engine.advance import advance, end_steps, lock
from jobs.models import JobExecution, JobInstance, Status, StepExecution
from jobs.models.status import UNFINISHED
from jobs.operations import identity, starting
from jobs.operations.access import Actor
from jobs.operations.refusals import Refusal


def stop(actor: Actor, execution: JobExecution, *, force: bool = False) -> None:
    """Ask each running step to stop at the end of its chunk. With `force`, fence them off now."""
    actor.require_operator_of(execution)
    if force:
        # A frozen worker may hold the very locks that the request needs.
        recovery.end_sessions(execution.steps.filter(token__isnull=False))
    with transaction.atomic():
        current = lock(execution.pk)
        if not current.is_live:
            status = current.get_status_display().lower()
            raise Refusal(f"{current} is not running: it is {status}.", code="not_running", execution=current)
        actor.audit("force stop" if force else "stop", current)
        JobExecution.objects.filter(pk=current.pk).move_to(Status.STOPPING, note=f"Stopped by {actor.name}.")
        current.status, current.note = Status.STOPPING, f"Stopped by {actor.name}."
        end_steps(current.steps.filter(name=AFTER_JOB, status=Status.QUEUED), Status.STOPPED)
        advance(current)
        # After the queued steps have stopped, so that none can be claimed without seeing the request.
        current.steps.filter(token__isnull=False).update(request=StepExecution.Request.STOP)
    if force:
        recovery.force_stop(execution.pk)
    else:
        recovery.take_over(execution.pk)
    execution.refresh_from_db()


def abandon(actor: Actor, execution: JobExecution, note: str = "") -> None:
    """Give up on a failed or stopped execution for good. What it committed stays."""
    actor.require_operator_of(execution)
    starting.take_over_if_lost(execution.instance)
    with transaction.atomic():
        identity.take_turn(execution.job_name, execution.instance.family)
        execution.refresh_from_db()
        if not execution.is_unfinished:
            raise Refusal(_why_not_abandon(execution), code="not_abandonable", execution=execution)
        if execution.is_replay:
            _give_up_files(execution)
        else:
            JobInstance.objects.filter(pk=execution.instance_id).update(outcome=Status.ABANDONED)
        JobExecution.objects.filter(pk=execution.pk).move_to(
            Status.ABANDONED, note=f"Abandoned by {actor.name}. {note}".strip()
        )
        actor.audit("abandon", execution, note)
    execution.refresh_from_db()


def unfinished_replay(instance: JobInstance) -> JobExecution | None:
    """There is at most one, since any other execution of the instance abandons it."""
    return instance.executions.filter(series__gt=0, is_latest=True, status__in=UNFINISHED).first()


def _give_up_files(execution: JobExecution) -> None:
    """No record may stay repaired and yet be in no file, and none may be opened again if that could double it."""
    if replay.unpublished_steps(execution).filter(Q(appends=True) | Q(exactly_once=False)).exists():
        raise Refusal(
            f"The replay {execution} has stored records that are not in its file yet. Restart it, so that it can "
            "finish the file. If a record makes it fail, correct or dismiss that record first.",
            code="unfinished_replay",
            execution=execution,
        )
    replay.discard_unpublished(execution)


def _why_not_abandon(execution: JobExecution) -> str:
    if execution.is_live:
        return f"{execution} is still running. Stop it first."
    if not execution.is_latest:
        return f"{execution} was restarted. Abandon its last attempt instead."
    return (
        f"{execution} is {execution.get_status_display().lower()}. Only a failed or stopped execution can be abandoned."
    )
