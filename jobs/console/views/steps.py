"""Where did the records go?"""

import json
from typing import Any

from django.http import HttpResponse

from jobs.console import paging
from jobs.console.charts.strips import CHUNK_KINDS, chunks_of, strip_of
from jobs.console.pages import Request, page, render_live
from jobs.console.runs import failures_in_brief, reads_records
from jobs.models import ChunkEntry, Failure, JobExecution, SkipCause, SkippedRecord, StepExecution
from jobs.models.paging import Page
from jobs.models.steps import NOTABLE_CHUNKS
from jobs.operations.access import Actor, Permission
from jobs.operations.health import health, is_silent
from jobs.operations.refusals import NotFound
from jobs.parameters import arguments

ROWS = 25
SKIPS_SHOWN = 5
LONGEST_JSON = 20_000


@page(Permission.VIEW_RUNS)
def step(request: Request, actor: Actor, number: int, name: str, partition: int = 0) -> HttpResponse:
    execution = actor.execution(number)
    shown = _find(execution, name, partition)
    failures = Failure.objects.filter(execution=execution, step__name=name)
    context: dict[str, Any] = {
        "execution": execution,
        "step": shown,
        "vertex": execution.graph.vertices.get(name),
        "failures": failures_in_brief(failures.filter(step=shown) if partition else failures),
    }
    rows = execution.steps.filter(name=name, **({"partition_number": partition} if partition else {}))
    if shown.is_live and (silent := rows.filter(is_silent()).first()):
        context["silence"] = health(actor).silence(silent.worker)
    if reads_records(shown):
        context |= {"strip": strip_of(shown), "kinds": CHUNK_KINDS, "chunks": _chunks(request, shown)}
        context["skip_limit"] = execution.skip_limits.get(name, getattr(context["vertex"], "skip_limit", None))
    if shown.partition_count:
        partitions = shown.partitions.defer("checkpoint", "context", "partition")
        if status := request.GET.get("status"):
            partitions = partitions.filter(status=status)
        # The two tables share the address's place in the list, so it belongs to one of them at a time.
        if "show" not in request.GET:
            context["partitions"] = paging.paginate(
                request, partitions, size=ROWS, newest_first=False, key="partition_number"
            )
    if shown.skipped and not partition:
        causes = SkipCause.objects.filter(instance=execution.instance_id, step=name)
        context["causes"] = [
            (cause, {state: getattr(cause, state) for state in SkippedRecord.State.values})
            for cause in causes.order_by("-open", "id")[:10]
        ]
    if actor.may(Permission.VIEW_RECORDS):
        context |= _contents(execution, shown)
    return render_live(request, "batch/step.html", context, every=2 if shown.is_live else None)


def _find(execution: JobExecution, name: str, partition: int) -> StepExecution:
    rows = execution.steps.filter(name=name, partition_number=partition)
    found = list(rows) if partition else rows.with_totals()
    if not found:
        what = f"Partition {partition} of {name}" if partition else f"The step {name}"
        raise NotFound(f"{what} has not begun in {execution}.")
    return found[0]


def _chunks(request: Request, shown: StepExecution) -> Page[ChunkEntry] | None:
    kind = CHUNK_KINDS.get(request.GET.get("show", ""))
    if shown.partition_count and "show" not in request.GET:
        return None
    entries = chunks_of(shown).select_related("step").defer("step__checkpoint", "step__context", "step__partition")
    if kind or shown.partition_count:
        notable = entries.filter(NOTABLE_CHUNKS, *([kind.matches] if kind else []))
        return paging.paginate(request, notable, size=ROWS, newest_first=False)
    # Chunks are numbered without gaps, and the tries at one share its number, so a page is a range of numbers.
    before = paging.number(request, "before")
    after = max(before - 1 - ROWS, 0) if before else paging.number(request, "after") or 0
    rows = entries.filter(number__gt=after, number__lte=after + ROWS).order_by("number", "id")[: 10 * ROWS]
    has_more = entries.filter(number__gt=after + ROWS).exists()
    return Page(list(rows), after + 1 if after else None, after + ROWS if has_more else None)


def _contents(execution: JobExecution, shown: StepExecution) -> dict[str, Any]:
    """What may hold record values."""
    redact = arguments.redactor(execution.parameters)
    state = {"Checkpoint": shown.checkpoint, "Context": shown.context, "Partition": shown.partition}
    texts = {name: json.dumps(value, indent=2, ensure_ascii=False) for name, value in state.items() if value}
    contents: dict[str, Any] = {"state": {name: redact(text)[:LONGEST_JSON] for name, text in texts.items()}}
    first = chunks_of(shown).filter(NOTABLE_CHUNKS, skipped__gt=0).order_by("id")[:SKIPS_SHOWN] if shown.skipped else []
    if chunks := list(first):
        skips = SkippedRecord.objects.filter(
            step__in={chunk.step_id for chunk in chunks}, chunk__lte=max(chunk.number for chunk in chunks)
        )
        contents["skips"] = skips.defer("fields", "edits").order_by("step", "chunk", "id")[:SKIPS_SHOWN]
    return contents
