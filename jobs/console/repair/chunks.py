"""One chunk: its range, what became of it, and the records that it set aside."""

from typing import Any

from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from jobs.console.pages import Request, page
from jobs.console.repair.skips import listing_of, standing_of
from jobs.definition.steps import StepKind
from jobs.models import ChunkEntry, Failure
from jobs.operations.access import Actor, Permission
from jobs.repair.selection import Selection
from jobs.repair.visible import shown

CULPRITS_SHOWN = 5


@page(Permission.VIEW_RUNS)
def chunk(request: Request, actor: Actor, number: int) -> HttpResponse:
    visible = ChunkEntry.objects.visible_to(actor)
    entry = get_object_or_404(visible.select_related("step__execution__instance"), pk=number)
    step = entry.step
    attempts = step.attempts().filter(partition_number=step.partition_number).values_list("id", flat=True)
    entries = ChunkEntry.objects.filter(step__in=list(attempts))
    eventful = entries.filter(Q(skipped__gt=0) | Q(outcome=ChunkEntry.Outcome.ROLLED_BACK))
    context: dict[str, Any] = {
        **standing_of(step.execution),
        "entry": entry,
        "step": step,
        "tries": list(entries.filter(number=entry.number).select_related("step").order_by("id")[:50]),
        "previous": eventful.filter(number__lt=entry.number).order_by("number", "id").last(),
        "next": eventful.filter(number__gt=entry.number).order_by("number", "id").first(),
    }
    if failure := _failure_of(entry):
        offender = [(shown(name), shown(value)) for name, value in (failure.fields or {}).items()]
        context |= {"failure": failure, "offender": offender}
    if entry.skipped and step.kind == StepKind.CHUNKED:
        selection = Selection(step.execution, "", step.name, chunk=entry.number, partition=step.partition_number)
        records = selection.records()
        context["causes"] = records.values("cause__text").annotate(total=Count("id")).order_by("-total")[:10]
        if actor.may(Permission.VIEW_RECORDS):
            culprits = records.filter(is_sound=False).defer("fields", "edits")
            context["culprits"] = culprits.order_by("id")[:CULPRITS_SHOWN]
            context |= listing_of(request, selection)
    return render(request, "batch/repair/chunk.html", context)


def _failure_of(entry: ChunkEntry) -> Failure | None:
    """The step's failure, if this rollback is what it ended with."""
    if entry.outcome != ChunkEntry.Outcome.ROLLED_BACK or entry.step.chunk_entries.filter(pk__gt=entry.pk).exists():
        return None
    return Failure.objects.filter(step=entry.step, cause=entry.cause).first()
