"""Takes steps away from workers that are lost, stuck or out of time."""

import logging
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection, transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from jobs import conf
from jobs.engine.claims.claim import end_session
from jobs.engine.errors import EngineError, StepError
from jobs.engine.failures import failure_of, store_failure
from jobs.engine.flow.advance import advance, brief_transaction, end_steps, lock, requeue, wake
from jobs.models import JobExecution, LogLine, Phase, Receipt, Status, StepExecution
from jobs.models.status import LIVE
from jobs.models.steps import StepQuerySet
from jobs.parameters.secrets import Redactor

MOST_TAKEOVERS = 3

logger = logging.getLogger(__name__)


def sweep() -> None:
    """Take over every expired lease, and queue any waiting step that a crash has left unqueued."""
    sweep_executions(JobExecution.objects.all())
    wake()


def sweep_executions(executions: QuerySet[JobExecution]) -> None:
    expired = StepExecution.objects.filter(status=Status.RUNNING, lease_expires_at__lt=Now(), execution__in=executions)
    silent = executions.filter(status__in=LIVE, inline=True, advanced_at__lt=Now() - conf.lease())
    for execution_id in sorted({*expired.values_list("execution", flat=True), *silent.values_list("id", flat=True)}):
        try:
            take_over(execution_id)
        except OperationalError as error:
            logger.warning("Execution %s could not be taken over yet: %s", execution_id, error)


def take_over(execution_id: int, *, resume: bool = True) -> None:
    """Deal with an execution's expired leases.

    Without `resume`, and if no worker is left on it, the execution ends, so that the caller can restart it.
    """
    steps = StepExecution.objects.filter(execution=execution_id)
    expired = steps.filter(lease_expires_at__lt=Now())
    with revoking(execution_id, expired) as (execution, held):
        lost = held
        deserted = not steps.filter(lease_expires_at__gte=Now()).exists()
        if execution.inline and deserted and not lost and _is_silent(execution):
            # One that has not started is not deserted while the process is still busy with the run before it.
            waiting = Q(waits_for__isnull=False, started_at__isnull=False)
            lost = list(steps.filter(Q(status=Status.QUEUED) | waiting).order_by("id")[:1])
        if not lost:
            return
        halt = deserted and (execution.inline or not resume)
        for step in lost:
            _settle(execution, step, halt=halt)
        advance(execution, halt=halt)


def fence_off(steps: list[StepExecution]) -> None:
    """Stop steps whatever their workers are doing. Call it while `revoking` them."""
    for step in steps:
        _note(step, "The step was forced to stop.")
    end_steps(StepExecution.objects.filter(pk__in=[step.pk for step in steps]), Status.STOPPED)


def time_out(step: StepExecution, token: uuid.UUID, seconds: float) -> None:
    with revoking(step.execution_id, StepExecution.objects.filter(pk=step.pk, token=token)) as (execution, held):
        if held:
            message = f"The step ran for longer than its timeout of {seconds:g} s."
            _fail(execution, step, message, "Find what held it up, or allow it more time, and restart.", "Timed out")
            advance(execution)


@contextmanager
def revoking(execution_id: int, steps: StepQuerySet) -> Iterator[tuple[JobExecution, list[StepExecution]]]:
    """Lock an execution and some of its claimed steps, and cut off their holders.

    The locks come first if they can, so that a holder cannot report being cut off as a failure of its step.
    """
    with brief_transaction():
        try:
            with transaction.atomic():
                execution, held = _lock(execution_id, steps, patience="200ms")
        except OperationalError:  # A holder is frozen with those very locks.
            _end_sessions(steps.all())
            execution, held = _lock(execution_id, steps, patience="5s")
        _end_sessions(held)
        yield execution, held
    _end_sessions(held)  # One that is awake may have begun another transaction, which can no longer commit.


def _lock(execution_id: int, steps: StepQuerySet, patience: str) -> tuple[JobExecution, list[StepExecution]]:
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = %s", [patience])
        locked = lock(execution_id), list(steps.order_by("id").select_for_update(no_key=True))
        cursor.execute("SET LOCAL lock_timeout = '5s'")
    return locked


def _end_sessions(steps: Iterable[StepExecution]) -> None:
    for step in steps:
        end_session(step.token)


def _is_silent(execution: JobExecution) -> bool:
    return JobExecution.objects.live().filter(pk=execution.pk, advanced_at__lt=Now() - conf.lease()).exists()


def _settle(execution: JobExecution, step: StepExecution, *, halt: bool) -> None:
    who = "The process that ran it" if execution.inline else f"The worker {step.worker}"
    message = f"Worker lost. {who} was silent for {conf.lease().total_seconds():g} s."
    if not step.exactly_once:
        advice = _what_may_repeat(execution, step)
    elif step.takeovers >= MOST_TAKEOVERS:
        advice = (
            f"That makes {step.takeovers + 1} workers lost with no progress in between, so the step itself may be "
            "killing them. Look in their logs, and at their memory, before you restart."
        )
    elif halt and execution.status != Status.STOPPING:
        advice = "Nothing is lost: a restart goes on from the last commit."
    else:
        _note(step, f"{message} The step goes on from its last commit.")
        requeue(StepExecution.objects.filter(pk=step.pk), takeovers=F("takeovers") + 1)
        JobExecution.objects.filter(pk=execution.pk).update(workers_lost=F("workers_lost") + 1)
        return
    _fail(execution, step, message, advice, "Worker lost")


def _what_may_repeat(execution: JobExecution, step: StepExecution) -> str:
    keys = f"{execution.instance.key}:{step.name}:{step.partition_number}:"
    if answered := Receipt.objects.filter(instance=execution.instance_id, key__contains=keys).count():
        return (
            f"A restart does not repeat the calls that are recorded as answered: {answered:,} since the last commit. "
            "It repeats any that were under way, with the same keys, and whatever else the step does outside the "
            "database."
        )
    return (
        "This step has effects that cannot be rolled back, and a restart may repeat those since its last commit. "
        "Check them, then restart."
    )


def _fail(execution: JobExecution, step: StepExecution, message: str, advice: str, cause: str) -> None:
    problem = StepError(EngineError(message, cause=cause), Phase.WORKER, advice=advice)
    store_failure(failure_of(problem, Redactor(), execution.job_name), execution, step)
    _note(step, message, logging.ERROR)
    end_steps(StepExecution.objects.filter(pk=step.pk), Status.FAILED)
    end_steps(StepExecution.objects.filter(parent=step, status=Status.WAITING), Status.STOPPED)


def _note(step: StepExecution, message: str, level: int = logging.WARNING) -> None:
    LogLine.objects.create(
        execution_id=step.execution_id, step=str(step), level=level, message=message, logged_at=timezone.now()
    )
