"""What is done to many records at once. Each action first says in a dialog how many they are."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import reverse

from jobs.console.formats import counted
from jobs.console.pages import Request, go, go_back, page
from jobs.console.paging import number, whole_number
from jobs.console.repair.filters import address, selection_of
from jobs.models import Change
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Forbidden, NotFound, Refusal
from jobs.records import WHOLE_TEXT
from jobs.repair import editing
from jobs.repair.corrections import apply_corrections
from jobs.repair.rejects import rejects_csv
from jobs.repair.rejects_workbook import MEDIA_TYPE, rejects_workbook
from jobs.repair.replay import plan_replay, replay
from jobs.repair.selection import Seen, Selection, State
from jobs.repair.versions import cells_since
from jobs.repair.visible import meant
from jobs.web.streaming import StreamedFile, attachment

action = page(Permission.OPERATE, methods=["GET", "POST"])
RECORDS_SAMPLED = 50
CORRECTIONS_SHOWN = 5


@action
def replay_records(request: Request, actor: Actor) -> HttpResponse:
    selection = selection_of(request).in_state(State.OPEN)

    def act(seen: Seen) -> None:
        key, waive = request.POST.get("key", ""), request.POST.getlist("waive")
        replay(actor, selection, seen=seen, waive=waive, request_key=key)

    def describe() -> dict[str, Any]:
        corrected = replace(selection, corrected=True).count()
        return {"plan": plan_replay(actor, selection), "corrected": corrected, "key": uuid.uuid4().hex}

    return _confirm(request, selection, "replay", act, describe)


@action
def set_field(request: Request, actor: Actor) -> HttpResponse:
    selection, sound_too = selection_of(request).in_state(State.OPEN), "sound_too" in request.POST

    def act(seen: Seen) -> None:
        field, value = request.POST.get("name", ""), meant(request.POST.get("value", ""), "")
        count = editing.set_field(actor, selection, field, value, only_at_fault=not sound_too, seen=seen)
        messages.success(request, f"{field} is set in {counted(count, 'record')}. Replay to load them.")

    def describe() -> dict[str, Any]:
        names = _fields_of(selection)
        chosen = request.POST.get("name") or next(iter(names), "")
        at_fault = Count("id", filter=editing.still_at_fault(chosen))
        having = selection.records().having(chosen).aggregate(all=Count("id"), at_fault=at_fault)
        counts = {"at_fault": having["at_fault"], "sound": having["all"] - having["at_fault"]}
        targets = having["all" if sound_too else "at_fault"]
        return {"names": names, "chosen": chosen, "sound_too": sound_too, "targets": targets, **counts}

    return _confirm(request, selection, "set_field", act, describe)


@action
def dismiss(request: Request, actor: Actor) -> HttpResponse:
    selection = selection_of(request).in_state(State.OPEN)

    def act(seen: Seen) -> None:
        count = editing.dismiss(actor, selection, request.POST.get("reason", ""), seen=seen)
        messages.success(request, f"Dismissed {counted(count, 'record')}.")

    return _confirm(request, selection, "dismiss", act)


@action
def reopen(request: Request, actor: Actor) -> HttpResponse:
    selection = selection_of(request).in_state(State.DISMISSED)

    def act(seen: Seen) -> None:
        messages.success(request, f"Reopened {counted(editing.reopen(actor, selection, seen=seen), 'record')}.")

    return _confirm(request, selection, "reopen", act)


@page(Permission.VIEW_RECORDS)
def download(request: Request, actor: Actor) -> StreamingHttpResponse:
    selection = selection_of(request)
    return attachment(rejects_csv(actor, selection), _file_name(selection, "csv"), "text/csv")


@page(Permission.VIEW_RECORDS)
def download_workbook(request: Request, actor: Actor) -> StreamedFile:
    selection = selection_of(request)
    return StreamedFile(rejects_workbook(actor, selection), _file_name(selection, "xlsx"), MEDIA_TYPE)


@action
def upload(request: Request, actor: Actor) -> HttpResponse:
    actor.require(Permission.VIEW_RECORDS)
    selection, error = selection_of(request), ""
    if request.method == "POST":
        try:
            return _take_file(request, actor, selection)
        except (Forbidden, NotFound):
            raise
        except Refusal as refusal:
            error = str(refusal)
    return render(request, "batch/repair/upload.html", {"error": error})


def _fields_of(selection: Selection) -> list[str]:
    """Those that are most often at fault come first."""
    near = selection.nearest(RECORDS_SAMPLED)
    sample = near.order_by("id")[: near.page_length(RECORDS_SAMPLED)]
    others = (name for record in sample for name in editing.editable_fields(record.as_skipped()))
    names = dict.fromkeys([*selection.fields_at_fault()[:RECORDS_SAMPLED], *others])
    return [name for name in names if name != WHOLE_TEXT]


def _file_name(selection: Selection, ending: str) -> str:
    return f"{selection.execution.job_name}-{selection.execution.pk}-rejects.{ending}"


def _take_file(request: Request, actor: Actor, selection: Selection) -> HttpResponse:
    file = request.FILES.get("file")
    if file is None or file.file is None:
        raise Refusal("Choose the corrected file.")
    verbatim = "verbatim" in request.POST
    corrections = apply_corrections(actor, selection.execution, file.file, file.name or "", verbatim=verbatim)
    if corrections.unused_columns:
        messages.warning(request, corrections.unused_warning)
    if count := corrections.change.left_out:
        left_out = counted(count, "value of the file was", "values of the file were")
        messages.warning(request, f"{left_out} left out, for you to decide. Nothing is loaded until you replay.")
        return go(request, reverse("batch:change", args=[corrections.change.pk]))
    messages.success(request, f"{corrections.summary} Nothing is loaded until you replay.")
    return go(request, address(Selection(selection.execution, step=selection.step, corrected=corrections.changed > 0)))


def _confirm(
    request: Request,
    selection: Selection,
    name: str,
    act: Callable[[Seen], None],
    describe: Callable[[], dict[str, Any]] = dict,
) -> HttpResponse:
    """Act on the records as the dialog showed them, or else draw it again with the reason."""
    request.actor.require(Permission.VIEW_RECORDS)
    context: dict[str, Any] = {}
    try:
        if request.method == "POST" and "look" not in request.POST:
            act(
                Seen(whole_number(request.POST.get("expected", "")) or 0, whole_number(request.POST.get("version", "")))
            )
            return go_back(request, address(selection))
    except (Forbidden, NotFound):
        raise
    except Refusal as refusal:
        context["error"] = str(refusal)
    context |= {"selection": selection, "version": Change.version_of(selection.execution.instance_id)}
    if count := selection.count():
        try:
            context |= {"count": count, **describe(), **_unseen(request, selection, context["version"])}
        except Refusal as refusal:
            context["error"] = str(refusal)
    context.setdefault("error", "" if count else f"No {selection.state} record matches.")
    return render(request, f"batch/repair/{name}.html", context)


def _unseen(request: Request, selection: Selection, version: int) -> dict[str, Any]:
    """What others have corrected since the page behind the dialog was drawn."""
    drawn = number(request, "version")
    if drawn is None or drawn >= version:
        return {}
    cells = cells_since(selection, drawn, except_by=request.actor.name)
    found = list(cells[: CORRECTIONS_SHOWN + 1])
    return {"unseen": found[:CORRECTIONS_SHOWN], "more_unseen": len(found) > CORRECTIONS_SHOWN}
