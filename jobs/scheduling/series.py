"""Stores a schedule's times that have launched nothing yet. Many in a row are one row, however long an outage was."""

from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import QuerySet, Sum

from jobs.definition.cron import Cron
from jobs.models import Firing, StoredSchedule

MOST_LISTED = 31


def record(schedule: StoredSchedule, times: list[datetime], **state: Any) -> None:
    """The times follow one another on the schedule's present cron line."""
    common = {"schedule": schedule, "job_name": schedule.job_name, **state}
    if len(times) > MOST_LISTED:
        line = {"cron": schedule.cron, "time_zone": schedule.time_zone}
        firings = [Firing(due_at=times[0], last_due_at=times[-1], times=len(times), **line, **common)]
    else:
        firings = [Firing(due_at=time, **common) for time in times]
    Firing.objects.bulk_create(firings, ignore_conflicts=True)


def waiting(schedule: StoredSchedule) -> QuerySet[Firing]:
    """The oldest first."""
    return schedule.firings.filter(outcome=Firing.Outcome.WAITING).order_by("due_at")


def count(firings: QuerySet[Firing]) -> int:
    return int(firings.aggregate(count=Sum("times", default=0))["count"])


def split_off_first(firing: Firing) -> Firing:
    """A firing for the first of its times alone, which the caller has to save. Hold the schedule's lock."""
    if firing.last_due_at is None:
        return firing
    second = Cron(firing.cron, firing.time_zone).next_after(firing.due_at)
    return _split(firing, off=firing.due_at, first=second, last=firing.last_due_at)


def split_off_last(firing: Firing) -> Firing:
    """Like `split_off_first`."""
    if firing.last_due_at is None:
        return firing
    rest = [firing.due_at, *islice(Cron(firing.cron, firing.time_zone).after(firing.due_at), firing.times - 2)]
    return _split(firing, off=firing.last_due_at, first=rest[0], last=rest[-1])


def _split(firing: Firing, *, off: datetime, first: datetime, last: datetime) -> Firing:
    single = copy(firing)
    single.pk, single.due_at, single.last_due_at, single.times = None, off, None, 1
    firing.times -= 1
    firing.due_at, firing.last_due_at = first, last if firing.times > 1 else None
    firing.save()
    return single
