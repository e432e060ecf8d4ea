"""Skipped records: which rows, why, and can I fix them?"""

from bisect import bisect
from collections import defaultdict
from dataclasses import replace
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from jobs.console.pages import Request, page
from jobs.console.paging import number, paginate
from jobs.console.repair.facets import CHUNK_KINDS, chunks_with_skips, facets_of, total_of
from jobs.console.repair.filters import address, filters_of, selection_of
from jobs.console.repair.grid import Grid
from jobs.definition.steps import StepKind
from jobs.models import Change, ExecutionKind, JobExecution, SkipCause, SkippedRecord, StepExecution
from jobs.models.paging import Page, page_beside
from jobs.models.steps import last_attempts
from jobs.operations import attention
from jobs.operations.access import Actor, Permission
from jobs.repair.selection import Selection, State

RECORDS_ON_A_PAGE = 25
CAUSES_SHOWN = 3


@page(Permission.VIEW_RECORDS)
def skips(request: Request, actor: Actor) -> HttpResponse:
    if not request.GET.get("execution"):
        return _executions_with_skips(request, actor)
    selection = selection_of(request)
    causes = list(Selection(selection.execution).causes().order_by("id"))
    selection = replace(selection, step=selection.step or _first_step(selection, causes), ids=None)
    own = [cause for cause in causes if cause.step == selection.step]
    if "state" not in request.GET and not total_of(own, State.OPEN):
        selection = selection.in_state("")  # A count of skips that are all dealt with still leads to its rows.
    chunks = kind if (kind := request.GET.get("chunks", "")) in CHUNK_KINDS else ""
    context = {
        **standing_of(selection.execution),
        "selection": selection,
        "step": _step_row(selection),
        "totals": {state: total_of(own, state) for state in State.values} | {"all": total_of(own, "")},
        "facets": facets_of(selection, causes, chunks) if own else [],
        "last_change": Change.objects.filter(instance=selection.execution.instance_id).order_by("id").last(),
        "unfiltered": address(Selection(selection.execution, selection.state, selection.step)),
    }
    if chunks:
        label, which = CHUNK_KINDS[chunks]
        entries = chunks_with_skips(selection).filter(which).select_related("step")
        context |= {"chunks": label, "page": paginate(request, entries, newest_first=False)}
        context |= {"query": address(selection).partition("?")[2]}
    else:
        context |= listing_of(request, selection)
    return render(request, "batch/repair/skips.html", context)


def listing_of(request: Request, selection: Selection) -> dict[str, Any]:
    """What batch/repair/records.html takes."""
    version = Change.version_of(selection.execution.instance_id)
    records, count = _page_of(selection, number(request, "after"), number(request, "before"))
    if count and not records.rows:
        records, count = _page_of(selection, None, None)
    grid = Grid(records.rows)
    return {
        "selection": selection,
        "page": records,
        "grid": grid,
        "matching": count,
        "open": _among(selection, State.OPEN, count),
        "dismissed": _among(selection, State.DISMISSED, count),
        "version": version,
        "sources": list(dict.fromkeys(record.source for record in records)),
        "filters": filters_of(selection),
        "query": address(selection).partition("?")[2],
    }


def _page_of(selection: Selection, after: int | None, before: int | None) -> tuple[Page[SkippedRecord], int]:
    size = RECORDS_ON_A_PAGE + 1
    if selection.search:
        # One pass gives the count and the page.
        ids = sorted(selection.records().values_list("id", flat=True))
        edge = bisect(ids, before or after or 0)
        near, count = SkippedRecord.objects.among(ids[max(edge - size - 1, 0) : edge + size]), len(ids)
    else:
        near, count = selection.nearest(size, after=after, before=before), selection.count()
    length = near.page_length(RECORDS_ON_A_PAGE, after=after, before=before)
    return page_beside(near, after, before, size=length, newest_first=False), count


def standing_of(execution: JobExecution) -> dict[str, Any]:
    """What batch/repair/standing.html takes: the run, what is live, and what the last replay did."""
    executions = JobExecution.objects.filter(instance=execution.instance_id).order_by("-id")
    run, replay = executions.filter(kind=ExecutionKind.RUN)[0], executions.filter(kind=ExecutionKind.REPLAY).first()
    standing: dict[str, Any] = {"run": run, "is_live": run.is_live or bool(replay and replay.is_live)}
    if replay:
        steps = [step for step in replay.steps.with_totals() if step.kind == StepKind.REPLAY]
        standing |= {
            "replay": replay,
            "repaired": sum(step.written + step.filtered for step in steps),
            "failed_again": sum(step.skipped for step in steps),
            "out_of_date": [name for name, step in last_attempts(run).items() if step.out_of_date],
            "replay_outputs": replay.outputs.count(),
        }
    return standing


def _among(selection: Selection, state: str, matching: int) -> int:
    if not selection.state:
        return selection.in_state(state).count()
    return matching if selection.state == state else 0


def _first_step(selection: Selection, causes: list[SkipCause]) -> str:
    """Steps have different columns, so a page shows one at a time."""
    ranked = sorted(causes, key=lambda cause: (cause.pk != selection.cause, not total_of([cause], selection.state)))
    return ranked[0].step if ranked else ""


def _step_row(selection: Selection) -> StepExecution | None:
    rows = replace(selection, partition=None).step_rows().filter(kind=StepKind.CHUNKED)
    return next(reversed(rows.with_totals()), None)


def _executions_with_skips(request: Request, actor: Actor) -> HttpResponse:
    waiting = attention.open_causes(actor)
    instances = paginate(request, waiting.distinct("instance_id").only("instance"), key="instance_id", size=25)
    ids = [cause.instance_id for cause in instances]
    causes = defaultdict(list)
    for cause in SkipCause.objects.filter(instance__in=ids, open__gt=0).order_by("-open"):
        causes[cause.instance_id].append(cause)
    runs = JobExecution.objects.filter(instance__in=ids, kind=ExecutionKind.RUN, is_latest=True).defer(
        "stored_graph", "search_terms"
    )
    rows = [
        {
            "run": run,
            "open": total_of(theirs, State.OPEN),
            "causes": theirs[:CAUSES_SHOWN],
            "more": theirs[CAUSES_SHOWN:],
        }
        for run in runs.order_by("-instance")
        for theirs in [causes[run.instance_id]]
    ]
    context = {"page": instances, "rows": rows, "total": attention.open_skips(actor)}
    return render(request, "batch/repair/index.html", context)
