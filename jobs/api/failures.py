"""Failures, grouped by their cause."""

from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from ninja import Query
from pydantic import Field

from jobs.api.auth import Request
from jobs.api.documents import Several, several
from jobs.api.routes import Count, Document, Given, Number, Routes, Text
from jobs.operations import failures
from jobs.operations.access import Permission

routes = Routes("Failures")
MOST_GROUPS = 1_000


class FailureGroup(Document):
    fingerprint: str
    error: str
    cause: str
    jobs: list[str]
    executions: int
    unresolved: int
    unacknowledged: int
    first_seen: datetime
    last_seen: datetime
    newest_failure: int
    newest_execution: int
    acknowledged_by: str | None
    note: str | None
    version: int = Field(description="Of its note.")


class Period(Given):
    days: int | None = Field(None, ge=1, le=366, description="All the failures of these last days, resolved or not.")


class Seen(Given):
    up_to: Number | None = Field(
        default=None, description="The `newest_failure` that you saw. Later ones are left alone."
    )


class Acknowledgement(Seen):
    note: Text | None = Field(default=None, description="Left out, the note stays as it is.")
    version: Number | None = Field(default=None, description="That of the note which you saw.")


class Restart(Seen):
    skip_limit: Number | None = Field(default=None, description="The new limit of each one's unfinished steps.")


@routes.reads("/failures", list[FailureGroup])
def list_failure_groups(request: Request, period: Query[Period]) -> Any:
    """The causes of the executions that wait for a restart. Those that nobody has acknowledged come first."""
    visible = failures.visible_failures(request.auth)
    if period.days:
        wanted = visible.filter(occurred_at__gte=timezone.now() - timedelta(days=period.days))
    else:
        wanted = visible.filter(failures.UNRESOLVED)
    return [_document(group) for group in failures.groups_of(wanted, MOST_GROUPS)[0]]


@routes.acts("/failures/{fingerprint}/acknowledge", Count, Permission.OPERATE)
def acknowledge_failures(request: Request, fingerprint: str, body: Acknowledgement = Acknowledgement()) -> Any:
    return {"count": failures.acknowledge(request.auth, fingerprint, **body.model_dump())}


@routes.acts("/failures/{fingerprint}/restart", Several, Permission.OPERATE)
def restart_failures(request: Request, fingerprint: str, body: Restart = Restart()) -> Any:
    outcome = failures.restart_group(request.auth, fingerprint, **body.model_dump())
    return several(outcome.done, outcome.refused, outcome.left)


def _document(group: failures.FailureGroup) -> dict[str, Any]:
    newest, known = group.newest, group.acknowledgement
    return {
        **{name: getattr(group, name) for name in ("jobs", "executions", "unresolved", "unacknowledged", "first_seen")},
        "fingerprint": newest.fingerprint,
        "error": newest.error_class,
        "cause": newest.cause,
        "last_seen": newest.occurred_at,
        "newest_failure": newest.pk,
        "newest_execution": newest.execution_id,
        "acknowledged_by": known and known.acknowledged_by,
        "note": known and known.note,
        "version": group.version,
    }
