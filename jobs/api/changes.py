"""The history of the corrections to skipped records."""

from datetime import datetime
from typing import Any

from django.db.models import Q
from ninja import Query
from pydantic import Field

from jobs import models
from jobs.api.auth import Request
from jobs.api.routes import Document, Given, Number, Page, Paging, Routes
from jobs.api.skips import CHANGE, SEE
from jobs.repair import history

routes = Routes("Changes to skipped records")


class Change(Document):
    id: int
    kind: models.Change.Kind
    by: str
    at: datetime
    records: int = Field(description="How many it changed.")
    collided: int = Field(description="The cells that it left out, because someone had changed them.")
    lookalikes: int = Field(description="The cells that it left out, because a spreadsheet may have reformatted them.")


class Cell(Document):
    id: int
    record_id: int
    outcome: models.CellChange.Outcome
    field: str
    old: str | dict[Any, Any] | None
    new: str | dict[Any, Any] | None


class Acceptance(Given):
    cells: list[Number] = Field(description="Those of its cells, among the ones left out, that are to be used.")
    version: Number | None = Field(None, description="The highest `version` among their records as you saw them.")


@routes.reads("/executions/{execution}/changes", Page[Change], SEE)
def list_changes(request: Request, execution: Number, paging: Query[Paging]) -> Any:
    return paging.page(request.auth.execution(execution).instance.changes.all(), newest_first=True)


@routes.reads("/changes/{change}/cells", Page[Cell], SEE)
def list_changed_cells(request: Request, change: Number, paging: Query[Paging]) -> Any:
    return paging.page(history.change(request.auth, change).cells.all())


@routes.acts("/changes/{change}/take-back", Change, *CHANGE)
def take_change_back(request: Request, change: Number) -> Any:
    """A cell that has been changed again stays. The answer is a change of its own."""
    return history.take_back(request.auth, history.change(request.auth, change))


@routes.acts("/changes/{change}/accept", Change, *CHANGE)
def accept_cells(request: Request, change: Number, body: Acceptance) -> Any:
    found = history.change(request.auth, change)
    return history.accept(request.auth, found, Q(pk__in=body.cells), version=body.version)
