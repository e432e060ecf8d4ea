"""Moves an execution on whenever one of its steps changes. Branches, parallel steps and partitions all go this way.

Everything here runs in a transaction that holds the execution's lock, which is always taken before a step's.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from django.db import connection, transaction
from django.db.models import Exists, F, OuterRef, Q
from django.db.models.functions import Now

from jobs import conf
from jobs.definition.graph import AFTER_JOB, BEFORE_JOB, Vertex
from jobs.definition.steps import StepKind
from jobs.engine.claims import dispatch
from jobs.engine.errors import EngineError, StepError
from jobs.engine.failures import failure_of, store_failure
from jobs.engine.flow import route
from jobs.engine.flow.resumption import begin_step
from jobs.models import JobExecution, JobInstance, Phase, Status, StepExecution
from jobs.models.executions import ExecutionQuerySet
from jobs.models.status import LIVE, worst
from jobs.models.steps import StepQuerySet, last_attempts, partition_totals
from jobs.parameters.secrets import Redactor

UNCLAIMED: dict[str, Any] = {"token": None, "lease_expires_at": None, "request": "", "read_pending": 0}


@contextmanager
def brief_transaction() -> Iterator[None]:
    """For a process that has no lease to lose. If it is frozen or cut off, the database takes its locks away."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic():
        if is_outermost:
            with connection.cursor() as cursor:
                milliseconds = math.ceil(conf.lease().total_seconds() * 1000)
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = %s", [milliseconds])
        yield


def lock(execution_id: int) -> JobExecution:
    return _locking().defer("parameters", "search_terms").get(pk=execution_id)


def lock_again(known: JobExecution) -> JobExecution:
    """For an execution that is loaded already: only what may have changed is read."""
    execution = copy(known)
    vars(execution).update(_locking().values("status", "note", "started_at").get(pk=known.pk))
    return execution


def _locking() -> ExecutionQuerySet:
    # A plain FOR UPDATE would deadlock with a chunk that inserts a row which refers to this one.
    return JobExecution.objects.select_for_update(no_key=True)


def end_steps(steps: StepQuerySet, status: Status, exit_code: str = "", **changes: Any) -> int:
    if status == Status.COMPLETED:
        changes["progress"] = 1.0
    return steps.move_to(status, exit_code=exit_code or status, ended_at=Now(), waits_for=None, **UNCLAIMED, **changes)


def requeue(steps: StepQuerySet, **changes: Any) -> int:
    return steps.move_to(Status.QUEUED, queued_at=Now(), sent_at=None, waits_for=None, **UNCLAIMED, **changes)


def advance(execution: JobExecution, *, halt: bool = False) -> None:
    """Queue whatever is due, or end the execution. With `halt` nothing more is queued, not even a listener."""
    rows = StepExecution.objects.filter(execution=execution)
    stopping = halt or execution.status == Status.STOPPING
    if stopping:
        pending = rows.filter(status__in=[Status.QUEUED, Status.WAITING])
        end_steps(pending.filter(parent__isnull=False), Status.STOPPED)
        for step in (pending if halt else pending.exclude(name=AFTER_JOB)).filter(parent=None):
            _wind_up(step)
    if partitioned := [vertex.name for vertex in execution.graph.steps if vertex.partitioned]:
        for step in rows.filter(name__in=partitioned, partition_number=0, status=Status.RUNNING, token=None):
            _advance_partitions(execution, step, stopping=stopping)

    outcomes = rows.filter(partition_number=0).values_list("name", "status", "exit_code", "passed_over", named=True)
    steps: dict[str, route.Outcome] = {step.name: step for step in outcomes}
    position = _position(execution, steps) if stopping else _begin_due_steps(execution, steps)
    if not any(step.status in LIVE for step in steps.values()):
        status = position.status or worst([Status.STOPPED, *(step.status for step in steps.values())])
        if AFTER_JOB in steps:
            _end(execution, worst([status, steps[AFTER_JOB].status]), position.reason)
        elif AFTER_JOB in execution.graph.hooks and (execution.started_at or not stopping) and not halt:
            rows.create(execution=execution, name=AFTER_JOB, kind=StepKind.HOOK, partition={"status": status}, starts=1)
        else:
            _end(execution, Status(status), position.reason)
    _hand_on(execution, rows.filter(sent_at=None))
    # After the commit, so that of a step that begins to wait and the run that it waits for, one sees the other.
    transaction.on_commit(partial(wake, Q(waits_for=execution.pk) | Q(execution=execution.pk)), robust=True)


def wake(among: Q | None = None) -> None:
    """Queue the waiting steps whose earlier run has ended or, for a step that found it ahead, got past that step."""
    waiting = StepExecution.objects.filter(among or Q(), waits_for__isnull=False)
    if not waiting.exists():
        return
    ahead = JobExecution.objects.live().filter(pk=OuterRef("waits_for"))
    passed = StepExecution.objects.filter(
        execution=OuterRef("waits_for"), name=OuterRef("name"), parent=None, ended_at__isnull=False
    )
    requeue_waiting(waiting.filter(~Exists(ahead) | Q(Exists(passed), started_at__isnull=False)))


def requeue_waiting(steps: StepQuerySet) -> None:
    for step_id, execution_id in steps.values_list("id", "execution"):
        with brief_transaction():
            execution, step = lock(execution_id), StepExecution.objects.filter(pk=step_id)
            if requeue(step.filter(status=Status.WAITING), started_at=None):  # Its wait is no part of its duration.
                _hand_on(execution, step)


def advance_past(ended: StepExecution, execution: JobExecution, status: Status) -> None:
    """Like `advance`, but most partitions end while others go on, which can only let the next one take its place."""
    cap = ended.parent_id and execution.graph.vertices[ended.name].max_parallel
    is_routine = ended.parent_id and execution.status == Status.RUNNING and not (cap and status == Status.FAILED)
    with_others = StepExecution.objects.filter(pk=ended.parent_id or 0, partitions_live__gt=1)
    if not (is_routine and with_others.update(partitions_live=F("partitions_live") - 1)):
        advance(execution)
    elif cap:
        waiting = StepExecution.objects.filter(parent=ended.parent_id, status=Status.WAITING)
        first = waiting.order_by("partition_number").values_list("id", flat=True).first()
        following = StepExecution.objects.filter(pk=first or 0)
        requeue(following)
        _hand_on(execution, following)
    else:
        _hand_on(execution, None)


def _hand_on(execution: JobExecution, unsent: StepQuerySet | None) -> None:
    if execution.inline:
        JobExecution.objects.filter(pk=execution.pk).update(advanced_at=Now())
    elif unsent is not None:
        dispatch.announce(unsent)


def _position(execution: JobExecution, steps: dict[str, route.Outcome]) -> route.Position:
    if BEFORE_JOB in execution.graph.hooks:
        hook = steps.get(BEFORE_JOB)
        if hook is None:
            return route.Position(due=[BEFORE_JOB])
        if hook.status != Status.COMPLETED:
            return route.Position(status="" if hook.status in LIVE else hook.status)
    return route.follow(execution.graph, steps)


def _begin_due_steps(execution: JobExecution, steps: dict[str, route.Outcome]) -> route.Position:
    earlier = None
    while (position := _position(execution, steps)).due:
        if earlier is None:
            earlier = last_attempts(execution) if execution.attempt > 1 else {}
        for name in position.due:
            vertex = execution.graph.vertices.get(name) or Vertex(name, StepKind.HOOK, always=True)
            steps[name] = begin_step(execution, vertex, earlier.get(name))
    return position


def _advance_partitions(execution: JobExecution, step: StepExecution, *, stopping: bool) -> None:
    partitions = StepExecution.objects.filter(parent=step)
    _queue_waiting(partitions, execution.graph.vertices[step.name].max_parallel)
    if live := partitions.live().count():
        StepExecution.objects.filter(pk=step.pk).update(partitions_live=live)
        return
    if stopping:
        _wind_up(step)
    else:
        # A worker takes the step once more, to join its output and call its listener.
        requeue(StepExecution.objects.filter(pk=step.pk), **_totals(step))


def _queue_waiting(partitions: StepQuerySet, cap: int | None) -> None:
    waiting = partitions.filter(status=Status.WAITING)
    if cap:
        free = cap - partitions.filter(status__in=[Status.QUEUED, Status.RUNNING]).count()
        waiting = StepExecution.objects.filter(pk__in=waiting.order_by("partition_number")[: max(free, 0)])
    requeue(waiting)


def _wind_up(step: StepExecution) -> None:
    """End a step that no worker has, because its execution is stopping."""
    failed = step.fanned_out and step.partitions.filter(status=Status.FAILED).exists()
    end_steps(
        StepExecution.objects.filter(pk=step.pk, token=None),
        Status.FAILED if failed else Status.STOPPED,
        **_totals(step),
    )


def _totals(step: StepExecution) -> dict[str, Any]:
    if not step.partition_count:
        return {}
    return {name.removeprefix("all_"): total for name, total in step.partitions.aggregate(**partition_totals()).items()}


def _end(execution: JobExecution, status: Status, reason: str) -> None:
    note = reason if status == Status.STOPPED and reason else execution.note
    JobExecution.objects.filter(pk=execution.pk).move_to(status, ended_at=Now(), note=note)
    if status == Status.FAILED and reason:
        error = EngineError(reason, cause=f"The flow failed after {reason.partition(' ended with')[0]}")
        store_failure(failure_of(StepError(error, Phase.FLOW), Redactor(), execution.job_name), execution)
    if status == Status.COMPLETED and not execution.is_replay:
        JobInstance.objects.filter(pk=execution.instance_id).update(outcome=status)
