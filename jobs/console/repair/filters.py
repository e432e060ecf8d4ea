"""The selection of skipped records that an address stands for."""

from django.urls import reverse
from django.utils.http import urlencode

from jobs.console.pages import Request
from jobs.console.paging import number, whole_number
from jobs.operations.refusals import NotFound
from jobs.repair.selection import Selection, State

LONGEST_SEARCH = 200


def selection_of(request: Request) -> Selection:
    """A filter whose value makes no sense is left out. Chosen `id`s that make none choose nothing."""
    execution, query = number(request, "execution"), request.GET
    if execution is None:
        raise NotFound("This address names no execution.")
    state, ids = query.get("state", ""), [each for listed in query.getlist("id") for each in listed.split(".")]
    return Selection(
        request.actor.execution(execution),
        state=state if state in State.values else "" if state == "all" else State.OPEN,
        step=query.get("step", ""),
        cause=number(request, "cause"),
        field=query.get("field", ""),
        chunk=number(request, "chunk"),
        partition=number(request, "partition"),
        corrected=bool(query.get("corrected")),
        search=query.get("q", "").strip()[:LONGEST_SEARCH],
        ids=list(filter(None, map(whole_number, ids))) if ids else None,
    )


def filters_of(selection: Selection) -> dict[str, str | int]:
    """The reverse of `selection_of`, but for the chosen ids."""
    filters: dict[str, str | int | None] = {
        "execution": selection.execution.pk,
        "step": selection.step,
        "state": selection.state or "all",
        "cause": selection.cause,
        "field": selection.field,
        "partition": selection.partition,
        "chunk": selection.chunk,
        "corrected": 1 if selection.corrected else None,
        "q": selection.search,
    }
    return {name: value for name, value in filters.items() if value is not None and value != ""}


def address(selection: Selection, **more: str) -> str:
    return f"{reverse('batch:skips')}?{urlencode({**filters_of(selection), **more})}"
