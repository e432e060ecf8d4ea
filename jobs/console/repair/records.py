"""One skipped record, and the editing of its cells in place."""

from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django_htmx.http import trigger_client_event

from jobs.console.pages import Request, page
from jobs.console.repair.grid import cell_of
from jobs.console.repair.skips import standing_of
from jobs.definition.errors import BadRecord
from jobs.models import ChunkEntry, SkippedRecord
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Forbidden, Refusal
from jobs.operations.repair import editing
from jobs.operations.repair.visible import meant


@page(Permission.VIEW_RECORDS)
def record(request: Request, actor: Actor, number: int) -> HttpResponse:
    found = editing.skipped_record(actor, number)
    fields = enumerate(editing.editable_fields(found.as_skipped()).items())
    entries = found.step.chunk_entries.filter(number=found.chunk).exclude(outcome=ChunkEntry.Outcome.ROLLED_BACK)
    context = {
        **standing_of(found.step.execution),
        "record": found,
        "cells": [cell_of(found, at, name, value, cut=False) for at, (name, value) in fields],
        "reshaped": found.edits and found.as_skipped().corrected.keys() != found.fields.keys(),
        "original": [cell_of(found, 0, name, value, cut=False) for name, value in found.fields.items()],
        "chunk": entries.first(),
    }
    context["query"] = f"execution={context['run'].pk}&id={found.pk}"
    return render(request, "batch/repair/record.html", context)


@page(Permission.OPERATE, methods=["GET", "POST"])
def cell(request: Request, actor: Actor, number: int, at: int) -> HttpResponse:
    """The editor of one field. Posting it saves, and gives the cell back."""
    found = editing.skipped_record(actor, number)
    name, value = _field(found, at)
    context: dict[str, Any] = {"record": found}
    if request.method == "POST":
        value = meant(request.POST.get("value", value), value)
        try:
            editing.edit(actor, found, {name: value})
        except Forbidden:
            raise
        except Refusal as refusal:
            context["refusal"] = refusal
        else:
            context |= {"cell": cell_of(found, at, name, value), **_verdict(editing.check(actor, found, {}))}
            return trigger_client_event(render(request, "batch/repair/saved_cell.html", context), "record-saved")
    context["cell"] = cell_of(found, at, name, value, cut=False)
    return render(request, "batch/repair/editor.html", context)


@page(Permission.OPERATE, methods=["POST"])
def check(request: Request, actor: Actor, number: int, at: int) -> HttpResponse:
    found = editing.skipped_record(actor, number)
    name, value = _field(found, at)
    value = meant(request.POST.get("value", value), value)
    context = {"cell": cell_of(found, at, name, value), **_verdict(editing.check(actor, found, {name: value}))}
    return render(request, "batch/repair/verdict.html", context)


def _field(found: SkippedRecord, at: int) -> tuple[str, str]:
    fields = list(editing.editable_fields(found.as_skipped()).items())
    if at >= len(fields):
        raise Http404
    return fields[at]


def _verdict(outcome: BadRecord | bool) -> dict[str, Any]:
    return {"is_valid": outcome is True, "fault": str(outcome) if isinstance(outcome, BadRecord) else ""}
