"""What will run, and what became of each firing."""

from typing import Any

from django.http import HttpResponse

from jobs import conf
from jobs.alerts import outbox
from jobs.console import paging
from jobs.console.pages import Request, page, render_live
from jobs.console.scheduling import summaries
from jobs.models import Process, WatchedFile
from jobs.models.schedules import Launcher
from jobs.models.text import storable
from jobs.operations.access import Actor, Permission
from jobs.scheduling import schedules, series, timetable, watching

RECENT_FIRINGS = 15
MOST_WAITING_FILES = 20


@page(Permission.VIEW_RUNS)
def index(request: Request, actor: Actor) -> HttpResponse:
    timed = summaries.entries(schedules.visible_schedules(actor))
    triggers = summaries.entries(schedules.visible_triggers(actor))
    coming = [entry for entry in timed if entry.launcher.next_at]
    context = {
        "schedules": timed,
        "triggers": triggers,
        "is_watching": any(not entry.launcher.paused for entry in triggers),
        "next": min(coming, key=lambda entry: entry.launcher.upcoming(1), default=None),
        "troubles": summaries.troubles(actor),
        "firings": summaries.counting_earlier(summaries.with_runs(schedules.visible_firings(actor))[:RECENT_FIRINGS]),
        "failing": outbox.failing(),
        "has_scheduler": has_scheduler(),
    }
    return render_live(request, "batch/scheduling/schedules.html", context, every=3)


@page(Permission.VIEW_RUNS)
def schedule(request: Request, actor: Actor, number: int) -> HttpResponse:
    found = schedules.find_schedule(actor, number)
    waiting = series.waiting(found)
    context = {"upcoming": found.upcoming(5), "live_run": timetable.live_run(found)}
    return _detail(request, actor, found, first_waiting=waiting.first(), waiting=series.count(waiting), **context)


@page(Permission.VIEW_RUNS)
def trigger(request: Request, actor: Actor, number: int) -> HttpResponse:
    found = schedules.find_trigger(actor, number)
    files = found.files.filter(state=WatchedFile.State.WAITING).order_by(*watching.IN_TURN)
    waiting = [(storable(watching.path_of(file).name), file) for file in files[:MOST_WAITING_FILES]]
    more = files.count() - len(waiting)
    return _detail(request, actor, found, waiting=waiting, more_waiting=more, folders=conf.input_dirs())


def has_scheduler() -> bool:
    return Process.objects.alive().filter(kind=Process.Kind.SCHEDULER).exists()


def _detail(request: Request, actor: Actor, launcher: Launcher, **context: Any) -> HttpResponse:
    entry = summaries.Entry(launcher)
    firings = schedules.visible_firings(actor).filter(**{entry.noun: launcher})
    shown = paging.paginate(request, summaries.with_runs(firings), size=25)
    context |= {
        "entry": entry,
        "launcher": launcher,
        "page": shown,
        "firings": summaries.counting_earlier(shown),
        "troubles": summaries.troubles(actor, **{entry.noun: launcher}),
        "has_scheduler": has_scheduler(),
    }
    return render_live(request, f"batch/scheduling/{entry.noun}.html", context, every=3)
