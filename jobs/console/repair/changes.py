"""Who corrected what, what was left out, and the way back."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from jobs.console.formats import counted
from jobs.console.pages import Request, go, go_back, page
from jobs.console.paging import paginate, whole_number
from jobs.console.repair.filters import selection_of
from jobs.console.repair.skips import standing_of
from jobs.models import Change
from jobs.models.merging import Outcome
from jobs.operations.access import Actor, Permission
from jobs.repair import history

CELLS_ON_A_PAGE = 25


@page(Permission.VIEW_RECORDS)
def changes(request: Request, actor: Actor) -> HttpResponse:
    execution = selection_of(request).execution
    rows = paginate(request, Change.objects.filter(instance=execution.instance_id))
    return render(request, "batch/repair/changes.html", {"run": standing_of(execution)["run"], "page": rows})


@page(Permission.VIEW_RECORDS)
def change(request: Request, actor: Actor, number: int) -> HttpResponse:
    found = history.change(actor, number)
    version = Change.version_of(found.instance_id)
    counts = {Outcome.COLLIDED: found.collided, Outcome.LOOKALIKE: found.lookalikes, Outcome.APPLIED: found.records}
    present = [outcome for outcome, count in counts.items() if count]
    outcome = next((each for each in present if each == request.GET.get("show")), present[0])
    cells = found.cells.filter(outcome=outcome).select_related("record")
    rows = paginate(request, cells, size=CELLS_ON_A_PAGE, newest_first=False)
    context = {"change": found, "run": history.run_of(found), "version": version, "outcome": outcome, "page": rows}
    context |= {"count": counts[outcome], "has_several": len(present) > 1, "cells": history.as_of_now(rows.rows)}
    return render(request, "batch/repair/change.html", context)


@page(Permission.OPERATE, methods=["POST"])
def take_back(request: Request, actor: Actor, number: int) -> HttpResponse:
    made = history.take_back(actor, history.change(actor, number))
    if made.records:
        messages.success(request, f"Took the change back in {counted(made.records, 'record')}.")
    return go(request, reverse("batch:change", args=[made.pk]))


@page(Permission.OPERATE, methods=["POST"])
def accept(request: Request, actor: Actor, number: int) -> HttpResponse:
    """One `cell`, or all that have an `outcome`."""
    cell, version = (whole_number(request.POST.get(name, "")) for name in ("cell", "version"))
    found = history.change(actor, number)
    if request.POST.get("outcome") in Outcome.values:
        made = history.accept_all(actor, found, request.POST["outcome"])
    else:
        made = history.accept(actor, found, Q(pk=cell), version=version)
    if made.records:
        messages.success(request, f"Corrected {counted(made.records, 'record')}. Nothing is loaded until you replay.")
    return go(request, reverse("batch:change", args=[made.pk])) if made.left_out else go_back(request)
