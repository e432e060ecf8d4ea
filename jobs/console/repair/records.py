"""One skipped record, and the editing of its cells in place."""

from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django_htmx.http import trigger_client_event

from jobs.console.pages import Request, page
from jobs.console.paging import number as number_in
from jobs.console.repair.grid import cell_of
from jobs.console.repair.skips import standing_of
from jobs.models import CellChange, ChunkEntry
from jobs.models.merging import Outcome
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import Forbidden, Refusal
from jobs.repair import editing
from jobs.repair.trial import try_record
from jobs.repair.versions import Since
from jobs.repair.visible import meant, shown

CORRECTIONS_SHOWN = 20


@page(Permission.VIEW_RECORDS)
def record(request: Request, actor: Actor, number: int) -> HttpResponse:
    found = editing.skipped_record(actor, number)
    fields = enumerate(editing.editable_fields(found.as_skipped()).items())
    entries = found.step.chunk_entries.filter(number=found.chunk).exclude(outcome=ChunkEntry.Outcome.ROLLED_BACK)
    corrections = CellChange.objects.filter(record=found, outcome=Outcome.APPLIED).select_related("change")
    context = {
        **standing_of(found.step.execution),
        "record": found,
        "cells": [cell_of(found, at, name, value, cut=False) for at, (name, value) in fields],
        "reshaped": found.edits and found.as_skipped().corrected.keys() != found.fields.keys(),
        "original": [cell_of(found, 0, name, value, cut=False) for name, value in found.fields.items()],
        "chunk": entries.first(),
        "corrections": corrections.order_by("-id")[:CORRECTIONS_SHOWN],
    }
    context["query"] = f"execution={context['run'].pk}&id={found.pk}&version={found.version}"
    return render(request, "batch/repair/record.html", context)


class AddressedCell:
    """A field, by its place among those that its record had at the address's version."""

    def __init__(self, request: Request, number: int, at: int) -> None:
        self.record = editing.skipped_record(request.actor, number)
        given = number_in(request, "version")
        self.version = self.record.version if given is None else given
        self.since = Since([(self.record, self.version)])
        fields = list(editing.editable_fields(self.since.before(self.record)).items())
        if at >= len(fields):
            raise Http404
        self.name, self.seen = fields[at]
        self.typed = meant(request.POST.get("value", self.seen), self.seen)

    def as_it_is(self, *, cut: bool = True) -> dict[str, Any]:
        """There is no `cell` if the record has got other fields."""
        fields = editing.editable_fields(self.record.as_skipped())
        if self.name not in fields:
            return {"record": self.record}
        at = list(fields).index(self.name)
        return {"record": self.record, "cell": cell_of(self.record, at, self.name, fields[self.name], cut=cut)}


@page(Permission.OPERATE, methods=["GET", "POST"])
def cell(request: Request, actor: Actor, number: int, at: int) -> HttpResponse:
    """The editor of one field. Posting it saves, and gives the cell back."""
    addressed = AddressedCell(request, number, at)
    context: dict[str, Any] = {"is_new": request.method == "GET", "typed": shown(addressed.typed)}
    if request.method == "GET":
        context["changed"] = addressed.since.last_to(addressed.record, addressed.name)
    else:
        try:
            editing.edit(actor, addressed.record, {addressed.name: addressed.typed}, version=addressed.version)
        except Forbidden:
            raise
        except Colliding as colliding:
            context["collision"] = colliding.collisions[0]
        except Refusal as refusal:
            context["refusal"] = refusal
        else:
            saved = addressed.as_it_is() | {"trial": try_record(actor, addressed.record, {})}
            return trigger_client_event(render(request, "batch/repair/saved_cell.html", saved), "record-saved")
    context |= addressed.as_it_is(cut=False) | {"resting": addressed.as_it_is().get("cell")}
    return render(request, "batch/repair/editor.html", context)


@page(Permission.OPERATE, methods=["POST"])
def check(request: Request, actor: Actor, number: int, at: int) -> HttpResponse:
    addressed = AddressedCell(request, number, at)
    found, name, typed = addressed.record, addressed.name, addressed.typed
    context = {"cell": cell_of(found, at, name, typed), "trial": try_record(actor, found, {name: typed})}
    return render(request, "batch/repair/verdict.html", context)
