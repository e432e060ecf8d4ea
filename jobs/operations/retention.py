"""Prunes old history and files, a small batch at a time. Any number of processes may do so at once.

An instance's executions go together. Its own row stays, with the few facts that later launches are checked against.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from jobs import conf
from jobs.definition import registry
from jobs.engine.flow.order import HAS_WRITTEN
from jobs.models import (
    Alert,
    AuditEntry,
    CellChange,
    Change,
    ChunkEntry,
    ExecutionKind,
    FileCopy,
    FileReading,
    Firing,
    IdempotentResponse,
    JobExecution,
    JobInstance,
    KeyPage,
    LoadedFile,
    LogLine,
    Output,
    OutputPart,
    Receipt,
    SkipCause,
    SkippedRecord,
    Status,
    StepExecution,
    StoredFile,
    StoredSchedule,
    StoredTrigger,
)
from jobs.models.status import UNFINISHED
from jobs.operations import identity, sweeping
from jobs.operations.access import Actor, Permission

EXECUTIONS_AT_ONCE = 500
ROWS_AT_ONCE = 5_000


@dataclass(slots=True)
class Pruned:
    executions: int = 0
    files: int = 0

    def __str__(self) -> str:
        counts = {"execution": self.executions, "file": self.files}
        return " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def prune(actor: Actor, period: timedelta | None) -> Pruned:
    """Remove what ended more than `period` ago. With no period, only uploads that were never launched."""
    pruned = Pruned()
    for _ in _batches(actor, period, pruned):
        pass
    return pruned


def count_prunable(period: timedelta) -> int:
    """How many executions `prune` would remove now."""
    cutoff = timezone.now() - period
    old = JobExecution.objects.filter(created_at__lt=cutoff)
    return old.filter(instance__in=_prunable(JobInstance.objects.all(), cutoff)).count()


class Pruner:
    """The scheduler's duty. Each call does a moment's work, so that the other duties are not held up."""

    WORK_SECONDS = 0.25
    REST_SECONDS = 3_600

    def __init__(self) -> None:
        self._round: Iterator[None] = iter(())
        self._next_round = 0.0

    def __call__(self) -> None:
        began = time.monotonic()
        for _ in self._round:
            if time.monotonic() - began >= self.WORK_SECONDS:
                return
        if began >= self._next_round:
            self._next_round = began + self.REST_SECONDS
            self._round = _batches(Actor("scheduler"), conf.retention(), Pruned())


def _batches(actor: Actor, period: timedelta | None, pruned: Pruned) -> Iterator[None]:
    """Yields between transactions."""
    actor.require(Permission.ADMINISTER)
    now = timezone.now()
    yield from _delete_all(IdempotentResponse.objects.filter(created_at__lt=now - sweeping.GRACE))
    if period is not None:
        for instances in _candidates(now - period):
            while (count := _prune_instances(instances, now - period)) is None:
                yield
            pruned.executions += count
            yield
        firings = Firing.objects.filter(created_at__lt=now - period, execution=None, needs_attention=False)
        yield from _delete_all(firings.exclude(outcome=Firing.Outcome.WAITING))
        yield from _delete_all(Alert.objects.filter(last_at__lt=now - period, is_open=False))
    for count in sweeping.sweep(now, period):
        pruned.files += count
        yield
    if pruned.executions or pruned.files:
        actor.audit("prune", detail=f"{pruned}.")


def _candidates(cutoff: datetime) -> Iterator[set[int]]:
    """The instances of old executions. What must stay is passed once a round, not once a batch."""
    old = JobExecution.objects.filter(created_at__lt=cutoff).order_by("created_at", "id")
    rest = old
    while rows := list(rest.values_list("created_at", "id", "instance")[:EXECUTIONS_AT_ONCE]):
        yield {instance for _, _, instance in rows}
        at, last, _ = rows[-1]
        rest = old.filter(created_at__gte=at).exclude(created_at=at, pk__lte=last)


def _prunable(instances: QuerySet[JobInstance], cutoff: datetime) -> QuerySet[JobInstance]:
    one_shot = registry.one_shot_jobs()
    theirs = JobExecution.objects.filter(instance=OuterRef("pk"))
    restartable = Q(is_latest=True, status__in=UNFINISHED) & ~Q(kind=ExecutionKind.RUN, job_name__in=one_shot)
    # A record that was dismissed yesterday can still be reopened, however old its run is.
    acted_on = AuditEntry.objects.filter(execution_number=OuterRef("pk"), at__gte=cutoff)
    return instances.filter(
        Exists(theirs),
        ~Exists(theirs.filter(Q(ended_at=None) | Q(ended_at__gte=cutoff) | restartable)),
        ~Exists(SkipCause.objects.filter(instance=OuterRef("pk"), open__gt=0)),
        ~Exists(theirs.filter(Exists(acted_on))),
    ).exclude(pk__in=_last_good_runs(instances))


def _last_good_runs(instances: QuerySet[JobInstance]) -> list[int]:
    """Each job, schedule and trigger keeps one, however seldom it runs: the next run is compared with it."""
    jobs = list(instances.values_list("job_name", flat=True).distinct())
    kept = [run.instance_id for job in jobs if (run := last_good_run(job))]
    good = Firing.objects.filter(execution__instance__outcome=Status.COMPLETED).order_by("-due_at")
    for model, name in ((StoredSchedule, "schedule"), (StoredTrigger, "trigger")):
        last = good.filter(**{name: OuterRef("pk")}).values("execution__instance")[:1]
        kept += filter(None, model.objects.filter(job_name__in=jobs).values_list(Subquery(last), flat=True))
    return kept


def last_good_run(job_name: str) -> JobExecution | None:
    runs = JobExecution.objects.filter(job_name=job_name, status=Status.COMPLETED, kind=ExecutionKind.RUN)
    return runs.only("job_name", "instance", "started_at", "ended_at").order_by("id").last()


@transaction.atomic
def _prune_instances(candidates: set[int], cutoff: datetime) -> int | None:
    """Return how many executions went, or None if these instances have so many rows that it takes another call."""
    wanted = _prunable(JobInstance.objects.filter(pk__in=candidates), cutoff).values_list(
        "id", "job_name", "non_file_identity"
    )
    # Whatever could bring an instance back into use takes its turn too. One that is busy is left for the next round.
    free = identity.try_advisory_locks({(job, non_file_identity) for _, job, non_file_identity in wanted})
    ours = JobInstance.objects.filter(
        pk__in=[pk for pk, job, non_file_identity in wanted if (job, non_file_identity) in free]
    )
    instances = list(_prunable(ours, cutoff).values_list("id", flat=True))
    executions = list(JobExecution.objects.filter(instance__in=instances).values_list("id", flat=True))
    if not executions:
        return 0
    if not _thin_out(instances, executions):
        return None
    _remember(instances)
    outputs = list(Output.objects.filter(instance__in=instances).values_list("file", flat=True))
    for model in (Change, FileCopy, FileReading, KeyPage, Output, OutputPart, Receipt, SkipCause):
        model.objects.filter(instance__in=instances).delete()
    StoredFile.objects.filter(pk__in=outputs).delete()
    JobExecution.objects.filter(pk__in=executions).only("id").delete()
    return len(executions)


def _thin_out(instances: list[int], executions: list[int]) -> bool:
    """Delete some of the rows of which there may be millions. Return whether they are all gone."""
    if _delete_some(CellChange.objects.filter(change__instance__in=instances)) == ROWS_AT_ONCE:
        return False
    skips = SkippedRecord.objects.filter(instance__in=instances)
    some = list(skips.values_list("id", "cause", "state")[:ROWS_AT_ONCE])
    if some:
        SkippedRecord.objects.among(pk for pk, _, _ in some).delete()
    if len(some) == ROWS_AT_ONCE:
        for state in {state for _, _, state in some}:
            SkipCause.tally(Counter(cause for _, cause, its in some if its == state), into="", out_of=state)
        return False
    chunks = ChunkEntry.objects.filter(step__execution__in=executions)
    return all(_delete_some(rows) < ROWS_AT_ONCE for rows in (LogLine.objects.filter(execution__in=executions), chunks))


def _remember(instances: list[int]) -> None:
    """Keep what guards against loading a file twice, and against an old run's bringing back stale values."""
    inputs = StoredFile.objects.filter(
        executions__instance=OuterRef("pk"), executions__kind=ExecutionKind.RUN, executions__status=Status.COMPLETED
    )
    steps = StepExecution.objects.filter(HAS_WRITTEN, execution__instance=OuterRef("pk"))
    ours = JobInstance.objects.filter(pk__in=instances)
    ours.update(
        pruned_inputs=ArraySubquery(inputs.values("sha256")),
        pruned_steps=ArraySubquery(steps.values("name").distinct()),
        has_leftovers=True,
    )
    ours.filter(outcome="").update(outcome=Status.ABANDONED)  # It failed, and its job cannot be restarted.
    wrote = StepExecution.objects.filter(
        execution__instance=OuterRef("instance"),
        execution__kind=ExecutionKind.RUN,
        name=OuterRef("step"),
        written__gt=0,
    )
    LoadedFile.objects.filter(~Exists(wrote), instance__in=instances).delete()


def _delete_all(rows: QuerySet[Any]) -> Iterator[None]:
    while _delete_some(rows):
        yield


def _delete_some(rows: QuerySet[Any]) -> int:
    return int(rows.model.objects.filter(pk__in=rows.values("pk")[:ROWS_AT_ONCE]).delete()[0])
