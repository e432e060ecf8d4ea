"""Schedules and triggers in brief, for their own pages, the overview and a job's page."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Min, OuterRef, Q, QuerySet, Subquery, Sum
from django.urls import reverse
from django.utils import timezone

from jobs.definition.errors import DefinitionError
from jobs.models import Firing
from jobs.models.schedules import Launcher
from jobs.operations.access import Actor
from jobs.operations.refusals import Refusal
from jobs.parameters import arguments
from jobs.scheduling import by_hand, schedules

MOST_TROUBLES = 20
MOMENT = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class Entry:
    launcher: Launcher
    last: Firing | None = None
    waiting: int = 0
    """How many of a schedule's times wait to run."""

    @property
    def is_overdue(self) -> bool:
        """Its next time has come, and has not been fired."""
        return self.launcher.next_at is not None and self.launcher.next_at < timezone.now() - MOMENT

    @property
    def noun(self) -> str:
        return schedules.noun(self.launcher)

    @property
    def url(self) -> str:
        return reverse(f"batch:{self.noun}", args=[self.launcher.pk])

    @property
    def action_url(self) -> str:
        return reverse(f"batch:change_{self.noun}", args=[self.launcher.pk])

    @property
    def values(self) -> list[tuple[str, str]]:
        return [(name, arguments.as_text(value)) for name, value in self.launcher.values.items()]


@dataclass(frozen=True, slots=True)
class ShownFiring:
    firing: Firing
    earlier: int
    """How many of the schedule's times would run before it."""

    @property
    def total(self) -> int:
        return self.earlier + self.firing.times


@dataclass(frozen=True, slots=True)
class Trouble:
    """The firings of one schedule or trigger that need attention."""

    entry: Entry
    last: ShownFiring
    count: int
    up_to: int
    """The highest of their ids."""

    @property
    def more(self) -> int:
        return self.count - self.last.firing.times


def entries(launchers: QuerySet[Any]) -> list[Entry]:
    noun = str(launchers.model._meta.verbose_name)
    newest = Firing.objects.filter(**{noun: OuterRef("pk")}).order_by("-id").values("pk")[:1]
    rows = list(launchers.annotate(last=Subquery(newest)))
    firings = with_runs(Firing.objects.all()).in_bulk([row.last for row in rows if row.last])
    waiting = Firing.objects.filter(outcome=Firing.Outcome.WAITING).values_list(noun).annotate(Sum("times"))
    counts = dict(waiting)
    return [Entry(row, firings.get(row.last), counts.get(row.pk, 0)) for row in rows]


def of_job(actor: Actor, name: str) -> list[Entry]:
    both = (schedules.visible_schedules(actor), schedules.visible_triggers(actor))
    return [entry for launchers in both for entry in entries(launchers.filter(job_name=name))]


def next_runs(actor: Actor) -> dict[str, datetime | str]:
    """For each job that runs by itself: its next time, or else a few words."""
    found: dict[str, datetime | str] = {}
    for job, paused in schedules.visible_triggers(actor).order_by("-paused").values_list("job_name", "paused"):
        found[job] = "Paused" if paused else "When a file comes"
    for job, at in schedules.visible_schedules(actor).order_by().values_list("job_name").annotate(at=Min("next_at")):
        found[job] = at or found.get(job, "Paused")
    return found


def needing_attention(actor: Actor, **launcher: Launcher) -> QuerySet[Firing, Any]:
    """One row for each schedule or trigger that needs attention, the most recent first."""
    firings = schedules.visible_firings(actor).filter(needs_attention=True, **launcher)
    return firings.values("schedule", "trigger").annotate(up_to=Max("id")).order_by("-up_to")


def troubles(actor: Actor, **launcher: Launcher) -> list[Trouble]:
    found = needing_attention(actor, **launcher).annotate(count=Sum("times"), last=Max("due_at"))
    rows = {(row["schedule"], row["trigger"]): row for row in found[:MOST_TROUBLES]}
    last = Q(pk__in=[])
    for (schedule, trigger), row in rows.items():
        last |= Q(schedule=schedule, trigger=trigger, due_at=row["last"])
    firings = counting_earlier(with_runs(Firing.objects.filter(last, needs_attention=True)))
    shown = {(each.firing.schedule_id, each.firing.trigger_id): each for each in firings}
    return [
        Trouble(Entry(shown[key].firing.launcher), shown[key], row["count"], row["up_to"])
        for key, row in rows.items()
        if key in shown
    ]


def with_runs(firings: QuerySet[Firing]) -> QuerySet[Firing]:
    return schedules.with_latest_runs(firings).select_related("schedule", "trigger")


def counting_earlier(firings: Iterable[Firing]) -> list[ShownFiring]:
    firings = list(firings)
    last = [firing for firing in firings if firing.schedule and firing.can_be_retried and _runs_earlier_ones(firing)]
    sums = {
        f"before_{firing.pk}": Sum("times", filter=Q(schedule=firing.schedule_id, due_at__lt=firing.due_at))
        for firing in last
    }
    outstanding = Firing.objects.filter(by_hand.OUTSTANDING, schedule__in={firing.schedule_id for firing in last})
    earlier = outstanding.aggregate(**sums) if sums else {}
    return [ShownFiring(firing, earlier.get(f"before_{firing.pk}") or 0) for firing in firings]


def _runs_earlier_ones(firing: Firing) -> bool:
    try:
        return by_hand.runs_earlier_ones(firing)
    except (Refusal, DefinitionError):  # Its code is gone or broken. Pressing the button says so.
        return False
