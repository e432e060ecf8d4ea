"""Schedules and triggers in brief, for their own pages, the overview and a job's page."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count, Max, Min, OuterRef, QuerySet, Subquery
from django.urls import reverse

from jobs.engine import arguments
from jobs.models import Firing
from jobs.models.schedules import Launcher
from jobs.operations.access import Actor
from jobs.operations.unattended import schedules

MOST_TROUBLES = 20


@dataclass(frozen=True, slots=True)
class Entry:
    launcher: Launcher
    last: Firing | None = None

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
class Trouble:
    """The firings of one schedule or trigger that need attention."""

    entry: Entry
    newest: Firing
    count: int


def entries(launchers: QuerySet[Any]) -> list[Entry]:
    noun = str(launchers.model._meta.verbose_name)
    newest = Firing.objects.filter(**{noun: OuterRef("pk")}).order_by("-id").values("pk")[:1]
    rows = list(launchers.annotate(last=Subquery(newest)))
    firings = with_runs(Firing.objects.all()).in_bulk([row.last for row in rows if row.last])
    return [Entry(row, firings.get(row.last)) for row in rows]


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


def needing_attention(actor: Actor) -> QuerySet[Firing, Any]:
    """One row for each schedule or trigger that needs attention, the most recent first."""
    firings = schedules.visible_firings(actor).filter(needs_attention=True)
    return firings.values("schedule", "trigger").annotate(newest=Max("id"), count=Count("id")).order_by("-newest")


def troubles(actor: Actor) -> list[Trouble]:
    counts = {row["newest"]: row["count"] for row in needing_attention(actor)[:MOST_TROUBLES]}
    firings = Firing.objects.filter(pk__in=list(counts)).select_related("schedule", "trigger").order_by("-id")
    return [Trouble(Entry(firing.launcher), firing, counts[firing.pk]) for firing in firings]


def with_runs(firings: QuerySet[Firing]) -> QuerySet[Firing]:
    large = ("execution__parameters", "execution__terms", "execution__stored_graph")
    return firings.select_related("schedule", "trigger", "execution").defer(*large)
