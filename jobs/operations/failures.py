"""Failures, grouped by their cause."""

from dataclasses import dataclass
from datetime import datetime

from django.contrib.postgres.aggregates import ArrayAgg
from django.db import transaction
from django.db.models import Case, Count, Max, Min, OuterRef, Q, QuerySet, When
from django.db.models.functions import Now
from django.db.models.lookups import IsNull

from jobs.conflicts import Code
from jobs.models import ExecutionKind, Failure, JobExecution, Status
from jobs.models.status import UNFINISHED
from jobs.operations import bulk
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding, Collision
from jobs.operations.refusals import Refusal

LATER_RUNS = JobExecution.objects.filter(
    job_name=OuterRef("execution__job_name"),
    pk__gt=OuterRef("execution"),
    instance__gt=OuterRef("execution__instance"),
    instance__non_file_identity=OuterRef("execution__instance__non_file_identity"),
    kind=ExecutionKind.RUN,
    status=Status.COMPLETED,
)
POOR_INPUT = (Code.SHORT_INPUT, Code.MISSING_COLUMN, Code.ALL_BAD)
OVERTAKER = Case(When(conflict__in=POOR_INPUT, step__updates=True, then=LATER_RUNS.order_by("id").values("id")[:1]))
"""For a held run, the first later one that differs only in its files and has completed.

The step has to be one that updates rows: records that were to be appended are still missing.
"""
NOT_OVERTAKEN = Q(IsNull(OVERTAKER, True))
UNRESOLVED = Q(execution__is_latest=True, execution__status__in=UNFINISHED) & NOT_OVERTAKEN


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failures that have one cause. Numbers count executions, each of which may have failed in many partitions."""

    newest: Failure
    executions: int
    unresolved: int
    unacknowledged: int
    jobs: list[str]
    first_seen: datetime
    acknowledgement: Failure | None
    version: int
    """Of its note."""


def visible_failures(actor: Actor) -> QuerySet[Failure]:
    actor.require(Permission.VIEW_RUNS)
    return Failure.objects.visible_to(actor)


def overtaker_of(execution: JobExecution) -> int | None:
    """The number of the run that has made this held one needless, if one has."""
    return execution.failures.values_list(OVERTAKER, flat=True).first()


def groups_of(failures: QuerySet[Failure], limit: int) -> tuple[list[FailureGroup], int]:
    """The first groups, and how many there are. Those that nobody has acknowledged lead, the most recent first."""
    rows = failures.values("fingerprint").annotate(
        newest=Max("id"),
        executions=Count("execution", distinct=True),
        unresolved=Count("execution", distinct=True, filter=UNRESOLVED),
        unacknowledged=Count("execution", distinct=True, filter=UNRESOLVED & Q(acknowledged_at=None)),
        jobs=ArrayAgg("execution__job_name", distinct=True),
        first_seen=Min("occurred_at"),
        version=Max("note_version", filter=UNRESOLVED, default=0),
        acknowledgement=Max("id", filter=Q(acknowledged_at__isnull=False)),
    )
    first = sorted(rows, key=lambda row: (not row["unacknowledged"], not row["unresolved"], -row["newest"]))[:limit]
    wanted = [row[name] for row in first for name in ("newest", "acknowledgement")]
    examples = Failure.objects.defer("traceback", "fields").in_bulk(list(filter(None, wanted)))
    return [
        FailureGroup(
            newest=examples[row["newest"]],
            acknowledgement=examples.get(row["acknowledgement"]),
            version=row["version"],
            **{name: row[name] for name in ("executions", "unresolved", "unacknowledged", "jobs", "first_seen")},
        )
        for row in first
    ], len(rows)


def waiting_group(actor: Actor, fingerprint: str, up_to: int | None) -> FailureGroup:
    groups, _ = groups_of(_unresolved(actor, fingerprint, up_to), 1)
    if not groups:
        raise _none_left()
    return groups[0]


def acknowledge(
    actor: Actor, fingerprint: str, note: str | None, *, up_to: int | None = None, version: int | None = None
) -> int:
    """Say that someone knows of a cause's unresolved failures, and return in how many executions those are.

    `up_to` is the newest failure that the operator has seen, and later ones still need attention. `version` is that
    of the note which they have seen. With no `note`, the one that is there stays.
    """
    failures = _unresolved(actor, fingerprint, up_to)
    with transaction.atomic():
        locked = failures.order_by("id").select_for_update(no_key=True, of=["self"])
        rows = list(locked.values_list("execution", "execution__job_name", "acknowledged_by", "note", "cause"))
        if not rows:
            raise _none_left()
        alike = _unresolved(actor, fingerprint, None)
        last = alike.defer("traceback", "fields").order_by("-note_version", "-note")[0]
        note = None if note is None else note.strip()
        is_unseen = version is not None and last.note_version > version
        if is_unseen and note and last.note and note != last.note:
            raise Colliding(Collision("the note", note, last.note, last.acknowledged_by, last.acknowledged_at))
        if note is None or note == last.note or (is_unseen and not note):
            note, by, version = last.note, (last.note and last.acknowledged_by) or actor.name, last.note_version
        else:
            by, version = actor.name, last.note_version + 1
        changed = [row for row in rows if row[2:4] != (by, note)]
        # A cause has one note, also on the later failures that someone else has acknowledged.
        noted = alike.filter(Q(pk__in=failures) | Q(acknowledged_at__isnull=False))
        noted.update(acknowledged_at=Now(), acknowledged_by=by, note=note, note_version=version)
        for job_name in sorted({row[1] for row in changed}):
            count = len({row[0] for row in rows if row[1] == job_name})
            detail = f"{rows[0][4]}, in {count:,} execution{'s' * (count != 1)}. {note}".strip()
            actor.audit("acknowledge", detail=detail, job_name=job_name)
    return len({row[0] for row in rows})


def restart_group(
    actor: Actor, fingerprint: str, *, up_to: int | None = None, skip_limit: int | None = None
) -> bulk.Outcome:
    """Restart the unfinished executions that failed of one cause."""
    executions = JobExecution.objects.filter(pk__in=_unresolved(actor, fingerprint, up_to).values("execution"))
    if not executions.exists():
        raise _none_left()
    return bulk.apply(actor, "restart", executions, skip_limit=skip_limit)


def _unresolved(actor: Actor, fingerprint: str, up_to: int | None) -> QuerySet[Failure]:
    actor.require(Permission.OPERATE)
    failures = visible_failures(actor).filter(UNRESOLVED, fingerprint=fingerprint)
    return failures if up_to is None else failures.filter(pk__lte=up_to)


def _none_left() -> Refusal:
    return Refusal(
        "No execution is still waiting with this failure. Someone may have dealt with them.", code="resolved"
    )
