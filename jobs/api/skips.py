"""Skipped records, and their repair."""

from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal

from ninja import File, Query, UploadedFile
from pydantic import Field

from jobs.api.auth import Request
from jobs.api.documents import Execution, document_of
from jobs.api.routes import (
    Collision,
    Count,
    Document,
    Given,
    Number,
    Overriding,
    Page,
    Paging,
    Refused,
    Routes,
    Text,
    download,
)
from jobs.models import Change, SkippedRecord
from jobs.operations import attention
from jobs.operations.access import Permission
from jobs.operations.refusals import Conflicting
from jobs.repair import corrections, editing, replay
from jobs.repair.rejects import rejects_csv
from jobs.repair.rejects_workbook import MEDIA_TYPE, rejects_workbook
from jobs.repair.selection import Seen, Selection
from jobs.web.streaming import StreamedFile, attachment

routes = Routes("Skipped records")
SEE = Permission.VIEW_RECORDS
CHANGE = (Permission.VIEW_RECORDS, Permission.OPERATE)


class Cause(Document):
    id: int
    instance_id: int
    step: str
    text: str
    field: str
    open: int
    repaired: int
    dismissed: int


class Record(Document):
    id: int
    state: SkippedRecord.State
    cause_id: int
    step_id: int
    chunk: int
    whole_chunk: bool
    source: str
    line: int | None
    phase: str
    field: str
    message: str
    fields: dict[Any, Any] = Field(description="As it was read. This never changes.")
    edits: dict[Any, Any] | None = Field(description="The fields that were corrected.")
    version: int = Field(description="The id of the last change to it, or 0.")
    replay_id: int | None
    closed_at: datetime | None
    closed_by: str
    note: str


class Filter(Given):
    step: Text = ""
    cause: Number | None = None
    field: Text = ""
    chunk: Number | None = None
    partition: Number | None = None
    corrected: bool = False
    search: Text = ""


class Listing(Filter):
    state: Literal["open", "repaired", "dismissed", "any"] = "open"


class Download(Listing):
    format: Literal["csv", "xlsx"] = Field("csv", description="A spreadsheet leaves the cells of `xlsx` alone.")


class Chosen(Given):
    where: Filter = Field(Filter(), description="Left out, it means all the records of the execution's instance.")
    ids: list[Number] | None = None
    expected: Number | None = Field(None, description="Do nothing unless exactly this many match.")
    version: Number | None = Field(None, description="The highest `version` among the records as you saw them.")

    @property
    def seen(self) -> Seen:
        return Seen(self.expected, self.version)


class Edit(Given):
    fields: dict[str, str]
    version: Number | None = Field(None, description="The record's, as you saw it. Left out, nothing can collide.")


class FieldChange(Chosen):
    field: Text
    value: str
    only_at_fault: bool = Field(False, description="Spare the records in which it is sound, or already corrected.")


class Dismissal(Chosen):
    reason: Text


class Replay(Chosen, Overriding):
    pass


class ReplayPlan(Document):
    count: int
    version: int = Field(description="Give these two to the replay as `expected` and `version`.")
    steps: list[str]
    repeated: list[str]
    left_behind: list[str] = Field(description="The later steps that will be out of date.")
    refusal: Refused | None = Field(description="What it would meet with nothing waived.")


class Correcting(Overriding):
    replay: bool = Field(False, description="Also replay the open records in the file.")
    verbatim: bool = Field(False, description="Take even cells that look reformatted by a spreadsheet.")


class Corrected(Document):
    summary: str
    warnings: list[str]
    changed: int
    change: int | None = Field(description="Its id. `/changes/ID/cells` lists what was changed and left out.")
    collisions: list[Collision] = Field(description="The first of them. Their records are not replayed.")
    replay: Execution | None


@routes.reads("/skip-causes", Page[Cause], SEE)
def list_open_causes(request: Request, paging: Query[Paging]) -> Any:
    """Across all jobs. `/executions?instance=` finds an instance's executions."""
    return paging.page(attention.open_causes(request.auth), newest_first=True)


@routes.reads("/executions/{execution}/skip-causes", Page[Cause], SEE)
def list_causes(request: Request, execution: Number, paging: Query[Paging]) -> Any:
    return paging.page(Selection(request.auth.execution(execution)).causes())


@routes.reads("/executions/{execution}/skips", Page[Record], SEE)
def list_skipped_records(request: Request, execution: Number, wanted: Query[Listing], paging: Query[Paging]) -> Any:
    """A page holds fewer than `limit` where records are very large."""
    near = _listed(request, execution, wanted).nearest(paging.limit + 1, after=paging.after)
    return paging.model_copy(update={"limit": near.page_length(paging.limit, after=paging.after)}).page(near)


@routes.reads("/executions/{execution}/rejects", None, SEE, openapi=download("text/csv", MEDIA_TYPE))
def download_rejects(request: Request, execution: Number, wanted: Query[Download]) -> Any:
    """The records as CSV or as a workbook, to be corrected and sent back."""
    selection, name = _listed(request, execution, wanted), f"rejects-{execution}.{wanted.format}"
    if wanted.format == "xlsx":
        return StreamedFile(rejects_workbook(request.auth, selection), name, MEDIA_TYPE)
    return attachment(rejects_csv(request.auth, selection), name, "text/csv")


@routes.acts("/executions/{execution}/rejects", Corrected, *CHANGE)
def upload_corrected_rejects(
    request: Request,
    execution: Number,
    file: File[UploadedFile],
    how: Query[Correcting],
) -> Any:
    given: Any = (request.auth, request.auth.execution(execution), file, file.name)
    if how.replay:
        found, made = corrections.replay_corrections(
            *given, verbatim=how.verbatim, waive=how.waive, override=how.override
        )
    else:
        found, made = corrections.apply_corrections(*given, verbatim=how.verbatim), None
    return {
        "summary": found.summary,
        "warnings": list(found.warnings),
        "changed": found.changed,
        "change": found.change.pk,
        "collisions": list(map(asdict, found.collisions)),
        "replay": made and document_of(request, made),
    }


@routes.reads("/skips/{skip}", Record, SEE)
def get_skipped_record(request: Request, skip: Number) -> Any:
    return editing.skipped_record(request.auth, skip)


@routes.acts("/skips/{skip}", Record, *CHANGE, method="PATCH")
def edit_skipped_record(request: Request, skip: Number, edit: Edit) -> Any:
    """Correct some of its fields. Setting a field to its original text takes its correction back."""
    record = editing.skipped_record(request.auth, skip)
    editing.edit(request.auth, record, edit.fields, version=edit.version)
    return record


@routes.acts("/executions/{execution}/skips/set-field", Count, *CHANGE)
def set_field(request: Request, execution: Number, body: FieldChange) -> Any:
    selection = _chosen(request, execution, body)
    how: Any = {"only_at_fault": body.only_at_fault, "seen": body.seen}
    return {"count": editing.set_field(request.auth, selection, body.field, body.value, **how)}


@routes.acts("/executions/{execution}/skips/dismiss", Count, *CHANGE)
def dismiss_records(request: Request, execution: Number, body: Dismissal) -> Any:
    selection = _chosen(request, execution, body)
    return {"count": editing.dismiss(request.auth, selection, body.reason, seen=body.seen)}


@routes.acts("/executions/{execution}/skips/reopen", Count, *CHANGE)
def reopen_records(request: Request, execution: Number, body: Chosen) -> Any:
    return {"count": editing.reopen(request.auth, _chosen(request, execution, body), seen=body.seen)}


@routes.acts("/executions/{execution}/skips/plan-replay", ReplayPlan, *CHANGE, changes=False)
def plan_replay(request: Request, execution: Number, body: Chosen) -> Any:
    selection = _chosen(request, execution, body)
    version, plan = Change.version_of(selection.execution.instance_id), replay.plan_replay(request.auth, selection)
    return {
        "count": selection.count(),
        "version": version,
        "steps": [step.name for step in plan.steps],
        "repeated": plan.repeated,
        "left_behind": plan.left_behind,
        "refusal": Conflicting(*plan.conflicts).document() if plan.conflicts else None,
    }


@routes.acts("/executions/{execution}/skips/replay", Execution, *CHANGE, status=201)
def replay_records(request: Request, execution: Number, body: Replay) -> Any:
    """Send the open records through their steps again, with their corrections, as an execution of its own."""
    selection = _chosen(request, execution, body)
    return document_of(
        request,
        replay.replay(request.auth, selection, seen=body.seen, waive=body.waive, override=body.override),
    )


def _listed(request: Request, execution: int, wanted: Listing) -> Selection:
    state = "" if wanted.state == "any" else wanted.state
    return Selection(request.auth.execution(execution), **{**wanted.model_dump(exclude={"format"}), "state": state})


def _chosen(request: Request, execution: int, chosen: Chosen) -> Selection:
    return Selection(request.auth.execution(execution), ids=chosen.ids, **chosen.where.model_dump())
