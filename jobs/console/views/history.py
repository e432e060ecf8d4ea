"""When did that run?"""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator

from django.contrib import messages
from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import reverse

from jobs.console import formats
from jobs.console.pages import Request, go, page, render_live
from jobs.console.paging import number, paginate
from jobs.console.runs import BULKY, Run, runs_of
from jobs.files.writing.spreadsheet import protect
from jobs.models import JobExecution
from jobs.models.paging import in_batches
from jobs.models.steps import COUNTS
from jobs.operations import bulk
from jobs.operations.access import Actor, Permission
from jobs.web.filters import HistoryFilter
from jobs.web.streaming import attachment

ROWS = 25
EARLIER_ATTEMPTS = 3
DONE = {"stop": "asked to stop", "restart": "restarted", "abandon": "abandoned"}
COLUMNS = (
    *("execution", "job", "instance", "attempt", "replay_of", "status", "launched_by"),
    *("created_at", "started_at", "ended_at", "parameters", "step", *COUNTS, "open_skips", "cause"),
)


@page(Permission.VIEW_RUNS)
def history(request: Request, actor: Actor) -> HttpResponse:
    search = _search(request, actor)
    # An attempt has a row of its own only if no later one matches, for then it is nested under that one.
    later = search.rows.filter(
        instance=OuterRef("instance"), replay_number=OuterRef("replay_number"), attempt__gt=OuterRef("attempt")
    )
    heads = paginate(request, search.rows.filter(Q(is_latest=True) | ~Q(Exists(later))).defer(*BULKY), size=ROWS)
    groups = defaultdict(list)
    for run in runs_of([*heads, *_earlier_attempts(heads)]):
        groups[run.execution.instance_id, run.execution.replay_number].append(run)
    context = {"search": search, "page": heads, "groups": list(groups.values())}
    if actor.may(Permission.OPERATE):
        context["offers"] = bulk.possible(search.rows)
    is_live = any(execution.is_live for execution in heads)
    return render_live(request, "batch/history.html", context, every=3 if is_live else None)


@page(Permission.VIEW_RUNS)
def export(request: Request, actor: Actor) -> StreamingHttpResponse:
    executions = _search(request, actor).rows.defer(*BULKY)
    return attachment(_csv(executions), "history.csv", "text/csv")


@page(Permission.OPERATE, methods=["GET", "POST"])
def act_on_all(request: Request, actor: Actor, action: str) -> HttpResponse:
    if action not in bulk.ACTIONS:
        raise Http404
    search = _search(request, actor)
    chosen = bulk.eligible(action, search.rows)
    context = {"action": action, "search": search, "most": bulk.MOST_AT_ONCE}
    if request.method == "GET":
        context |= chosen.aggregate(count=Count("id"), up_to=Max("id"))
        context["runs"] = runs_of(chosen.defer(*BULKY).order_by("-id")[:10])
        return render(request, "batch/bulk.html", context)
    # Only those that the operator was shown the count of: a newer one has a higher id.
    outcome = bulk.apply(actor, action, chosen.filter(pk__lte=number(request, "up_to") or 0))
    summary = f"{formats.counted(outcome.done, 'execution')} {DONE[action]}."
    if outcome.refused or outcome.left:
        return render(request, "batch/bulk.html", {**context, "outcome": outcome, "summary": summary})
    messages.success(request, summary)
    return go(request, f"{reverse('batch:history')}?{search.query}")


def _search(request: Request, actor: Actor) -> HistoryFilter:
    return HistoryFilter(request.GET, actor.executions(), actor=actor)


def _earlier_attempts(heads: Iterable[JobExecution]) -> QuerySet[JobExecution]:
    wanted = Q(pk__in=[])
    for head in heads:
        if head.attempt > 1:
            attempts = (head.attempt - EARLIER_ATTEMPTS, head.attempt - 1)
            wanted |= Q(instance=head.instance_id, replay_number=head.replay_number, attempt__range=attempts)
    return JobExecution.objects.filter(wanted).defer(*BULKY).order_by("-attempt")


def _csv(executions: QuerySet[JobExecution]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}" + ",".join(COLUMNS) + "\r\n"  # The mark tells Excel that this is UTF-8.
    for batch in in_batches(executions):
        text = io.StringIO()
        rows = ([protect(cell) if isinstance(cell, str) else cell for cell in _row(run)] for run in runs_of(batch))
        csv.writer(text).writerows(rows)
        yield text.getvalue()


def _row(run: Run) -> list[object]:
    execution, step = run.execution, run.main_step
    times = (execution.created_at, execution.started_at, execution.ended_at)
    return [
        *(execution.pk, execution.job_name, execution.instance_id, execution.attempt, execution.original_id),
        *(execution.status, execution.launched_by),
        *(time and time.isoformat(timespec="seconds") for time in times),
        run.parameters,
        *(step and getattr(step, name) for name in ("name", "read", "written", "filtered")),
        step and run.skipped,
        run.open_skips,
        run.failure and run.failure.cause,
    ]
