"""The jobs, and whether one is behaving as it usually does."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from jobs.console import formats
from jobs.console.charts.flow import draw_flow
from jobs.console.charts.marks import Mark, numbered_url
from jobs.console.charts.recent import Recent, recent_runs
from jobs.console.pages import Request, page, render_live
from jobs.console.runs import BULKY, runs_of, shown_status
from jobs.console.scheduling import summaries
from jobs.models import StepExecution
from jobs.operations.access import Actor, Permission

MOST_CELLS = 800


@page(Permission.VIEW_RUNS)
def jobs(request: Request, actor: Actor) -> HttpResponse:
    wanted = request.GET.get("q", "").strip()
    matching = [job for job in actor.jobs() if wanted.casefold() in f"{job.name} {job.summary}".casefold()]
    recents = sorted(recent_runs(matching, 20, summaries.next_runs(actor)), key=lambda recent: recent.job.name)
    return render(request, "batch/jobs.html", {"jobs": recents, "wanted": wanted})


@page(Permission.VIEW_RUNS)
def job(request: Request, actor: Actor, name: str) -> HttpResponse:
    blueprint = actor.job(name)
    (recent,) = recent_runs([blueprint], max(min(40, MOST_CELLS // len(blueprint.steps)), 5))
    steps = _steps_by_run(recent)
    read = [max((step.read for step in steps[run.pk].values()), default=0) for run in recent.runs]
    newest = actor.executions().filter(pk__in=[run.pk for run in recent.runs[-5:]]).defer(*BULKY).order_by("-id")
    runs = runs_of(newest)
    context = {
        "job": blueprint,
        "notes": blueprint.description.split("\n\n")[1:],
        "parameters": list(blueprint.parameters.values()),
        "recent": recent,
        "longest": max((run.seconds for run in recent.runs), default=0),
        "most_read": max(read, default=0),
        "records": recent.bars(read, [formats.counted(number, "record") for number in read]),
        "grid": [(vertex.name, list(_cells(recent, steps, vertex.name))) for vertex in blueprint.graph.steps],
        "flow": draw_flow(blueprint.graph, {}),
        "runs": runs,
        "entries": summaries.of_job(actor, name),
    }
    is_live = any(run.execution.is_live for run in runs)
    return render_live(request, "batch/job.html", context, every=2 if is_live else None)


def _steps_by_run(recent: Recent) -> dict[int, dict[str, Any]]:
    steps: dict[int, dict[str, Any]] = defaultdict(dict)
    rows = StepExecution.objects.filter(execution__in=[run.pk for run in recent.runs], partition_number=0)
    for row in rows.values_list("execution", "name", "status", "skipped", "read", named=True):
        steps[row.execution][row.name] = row
    return steps


def _cells(recent: Recent, steps: dict[int, dict[str, Any]], name: str) -> Iterator[Mark]:
    url = numbered_url("batch:step", ..., name)
    for run in recent.runs:
        if step := steps[run.pk].get(name):
            look = formats.LOOKS[shown_status(step.status, has_skips=step.skipped > 0)]
            yield Mark(look.tone, f"#{run.pk} · {look.word}", url(run.pk))
        else:
            yield Mark("none", f"#{run.pk} · Not started")
