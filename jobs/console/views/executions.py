"""What happened, and what now?"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from jobs.console import paging
from jobs.console.charts.flow import draw_flow
from jobs.console.charts.marks import numbered_url
from jobs.console.charts.strips import strip_of
from jobs.console.charts.timeline import draw_timeline
from jobs.console.pages import Request, go_back, page, render_live
from jobs.console.runs import BULKY, failures_in_brief, reads_records, shown_status
from jobs.console.views.logs import tail
from jobs.definition import registry
from jobs.models import Failure, JobExecution, Status, StepExecution
from jobs.operations import control
from jobs.operations.access import Actor, Permission
from jobs.operations.failures import overtaker_of
from jobs.operations.health import health, is_silent
from jobs.operations.readings import HowRead, readings_of
from jobs.operations.reports import report
from jobs.parameters import arguments

MOST_ATTEMPTS_DRAWN = 4
MOST_RELATIVES = 20
MOST_FILES = 20
MOST_READINGS = 4


@page(Permission.VIEW_RUNS)
def execution(request: Request, actor: Actor, number: int) -> HttpResponse:
    shown = actor.execution(number)
    account = report(actor, shown)
    relatives = list(shown.instance.executions.defer(*BULKY, "parameters").order_by("-id")[:MOST_RELATIVES])
    attempts = [each for each in relatives if each.replay_number == shown.replay_number]
    earlier = [each for each in attempts if each.attempt < shown.attempt][: MOST_ATTEMPTS_DRAWN - 1]
    output_url = numbered_url("batch:output", number, ...)
    focus = _step_in_focus(account.steps)
    files, more_files = account.files(MOST_READINGS)
    silent = set(shown.steps.filter(is_silent()).values_list("name", flat=True)) if shown.is_live else set()
    running = [step for step in account.steps if step.status == Status.RUNNING and step.name not in silent]
    context = {
        "execution": shown,
        "report": account,
        "status": shown_status(shown.status, has_skips=account.open_skips > 0 and not shown.is_replay),
        "job_exists": shown.job_name in {job.name for job in registry.all_jobs()},
        "delay": health(actor).delays([shown]).get(shown.pk) if shown.is_live else None,
        "failures": failures_in_brief(shown.failures.all()) if account.failures else [],
        "same_cause": _same_cause(actor, account.failures[0]) if account.failures else 0,
        "overtaker": overtaker_of(shown) if account.is_held and shown.is_unfinished else None,
        "workers": sorted({step.worker for step in account.steps if step.worker and not step.passed_over}),
        "latest": attempts[0] if attempts and not shown.is_latest else None,
        "relatives": [each for each in relatives if each != shown],
        "flow": draw_flow(shown.graph, {step.name: step for step in account.steps}),
        "outputs": [
            (output, output_url(output.pk), shown.graph.vertices.get(output.step)) for output in account.own_outputs
        ],
        "files": files,
        "more_files": more_files,
        "advancing": list(filter(reads_records, running)),
        "focus": focus,
        "strip": strip_of(focus) if focus else None,
        "timeline": draw_timeline([*reversed(earlier), shown]),
    }
    if not request.htmx:
        context["parameters"] = list(_parameters(shown))
        context["log"] = tail(request, shown) if actor.may(Permission.VIEW_RECORDS) else None
    return render_live(request, "batch/execution.html", context, every=1 if shown.is_live else None)


@page(Permission.VIEW_RUNS)
def files_read(request: Request, actor: Actor, number: int) -> HttpResponse:
    shown, may_see = actor.execution(number), actor.may(Permission.VIEW_RECORDS)
    rows = paging.paginate(request, readings_of(shown), size=MOST_FILES, newest_first=False)
    files = [HowRead.of(row, may_see_records=may_see) for row in rows]
    return render(request, "batch/files.html", {"execution": shown, "page": rows, "files": files})


@page(Permission.OPERATE, methods=["POST"])
def stop(request: Request, actor: Actor, number: int) -> HttpResponse:
    control.stop(actor, actor.execution(number), force="force" in request.POST)
    return go_back(request, reverse("batch:execution", args=[number]))


@page(Permission.OPERATE, methods=["POST"])
def abandon(request: Request, actor: Actor, number: int) -> HttpResponse:
    abandoned = actor.execution(number)
    control.abandon(actor, abandoned, request.POST.get("note", "")[:1000])
    messages.success(request, f"{abandoned} is abandoned.")
    return go_back(request, reverse("batch:execution", args=[number]))


def _step_in_focus(steps: Sequence[StepExecution]) -> StepExecution | None:
    """The one whose chunks or partitions are drawn: where the work is, or stopped, or else where most of it was."""
    drawable = (step for step in steps if reads_records(step) and (step.started_at or step.read))
    return max(drawable, key=lambda step: (step.status != Status.COMPLETED, step.read), default=None)


def _same_cause(actor: Actor, failure: Failure) -> int:
    alike = Failure.objects.visible_to(actor).filter(
        fingerprint=failure.fingerprint, occurred_at__gt=timezone.now() - timedelta(days=7)
    )
    return alike.values("execution").distinct().count()


def _parameters(shown: JobExecution) -> Iterator[dict[str, Any]]:
    for name, stored in shown.parameters.items():
        files = arguments.files_in(stored)
        yield {
            "name": name,
            "text": arguments.as_text(stored),
            "files": files[:MOST_FILES],
            "more_files": max(len(files) - MOST_FILES, 0),
            "options": stored.get("options", {}) if files else {},
            "passed_over": stored.get("passed_over", 0) if files else 0,
        }
