"""What happened inside an execution: its steps, chunks, failures, log and files."""

import logging
from datetime import datetime
from typing import Any

from ninja import Query
from pydantic import Field

from jobs.api.auth import Request
from jobs.api.documents import Counts, FileAsRead
from jobs.api.routes import Document, Given, Number, Page, Paging, Routes, Text, download, one_of
from jobs.models import ChunkEntry, LogLine, Output, Status, StepExecution
from jobs.operations.access import Permission
from jobs.operations.readings import HowRead, readings_of
from jobs.operations.refusals import NotFound
from jobs.parameters import arguments
from jobs.web.streaming import stored_file

routes = Routes("Inside an execution")
BYTES = "application/octet-stream"


class Step(Counts):
    id: int
    name: str
    kind: str
    status: Status
    exit_code: str
    partition_number: int
    partition_label: str
    partition_count: int | None
    partitions_done: int
    passed_over: bool
    out_of_date: bool
    progress: float | None
    chunks: int
    skipped_chunks: int
    rollbacks: int
    retries: int
    read_seconds: float
    process_seconds: float
    write_seconds: float
    write_method: str
    source: str
    next_line: int | None
    queue: str
    worker: str
    started_at: datetime | None
    ended_at: datetime | None


class StepState(Document):
    checkpoint: Any
    context: dict[str, Any]
    partition: Any


class Chunk(Counts):
    id: int
    number: int
    outcome: str = one_of(ChunkEntry.Outcome)
    source: str
    first_line: int | None
    last_line: int | None
    retries: int
    cause: str
    seconds: float
    ended_at: datetime


class FailureInFull(Document):
    id: int
    step_id: int | None
    fingerprint: str
    phase: str
    error_class: str
    cause: str
    message: str
    advice: str
    source: str
    line: int | None
    field: str
    fields: dict[Any, Any] | None
    traceback: str
    occurred_at: datetime
    acknowledged_by: str
    note: str


class LogFilter(Given):
    search: Text = ""


class Line(Document):
    id: int
    logged_at: datetime
    step: str
    level: str
    message: str = Field(description="It may hold a record's values.")


@routes.reads("/executions/{execution}/steps", list[Step])
def list_steps(request: Request, execution: Number) -> Any:
    """The steps that have begun, with their totals over all partitions."""
    return request.auth.execution(execution).steps.with_totals()


@routes.reads("/executions/{execution}/steps/{step}/partitions", Page[Step])
def list_partitions(request: Request, execution: Number, step: Number, paging: Query[Paging]) -> Any:
    return paging.page(_step(request, execution, step).partitions.all())


@routes.reads("/executions/{execution}/steps/{step}/chunks", Page[Chunk])
def list_chunks(
    request: Request,
    execution: Number,
    step: Number,
    paging: Query[Paging],
    outcome: Query[ChunkEntry.Outcome | None] = None,
) -> Any:
    """The chunks of a step or a partition, in this attempt and the earlier ones."""
    row = _step(request, execution, step)
    attempts = row.attempts().filter(partition_number=row.partition_number)
    chunks = ChunkEntry.objects.filter(step__in=list(attempts.values_list("id", flat=True)))
    return paging.page(chunks.filter(outcome=outcome) if outcome else chunks)


@routes.reads("/executions/{execution}/steps/{step}/state", StepState, Permission.VIEW_RECORDS)
def get_checkpoint_and_context(request: Request, execution: Number, step: Number) -> Any:
    found = _step(request, execution, step)
    redact = arguments.redactor(found.execution.parameters)
    return {name: redact.within(getattr(found, name)) for name in StepState.model_fields}


@routes.reads("/executions/{execution}/files", Page[FileAsRead])
def list_files(request: Request, execution: Number, paging: Query[Paging]) -> Any:
    """How each file, or each sheet of a workbook, was read."""
    may_see = request.auth.may(Permission.VIEW_RECORDS)
    rows = readings_of(request.auth.execution(execution))
    return paging.page(rows, lambda row: HowRead.of(row, may_see_records=may_see).document())


@routes.reads("/executions/{execution}/failures", Page[FailureInFull], Permission.VIEW_RECORDS)
def list_failures(request: Request, execution: Number, paging: Query[Paging]) -> Any:
    """With their tracebacks, and the records at fault."""
    return paging.page(request.auth.execution(execution).failures.all())


@routes.reads("/executions/{execution}/log", Page[Line], Permission.VIEW_RECORDS)
def read_log(request: Request, execution: Number, paging: Query[Paging], wanted: Query[LogFilter]) -> Any:
    """To follow a running step, ask again with the last line's id as `after`."""
    lines = request.auth.execution(execution).log_lines.all()
    return paging.page(lines.filter(message__icontains=wanted.search) if wanted.search else lines, _line)


@routes.reads(
    "/executions/{execution}/outputs/{name}",
    None,
    Permission.VIEW_RECORDS,
    openapi=download(BYTES),
)
def download_output(request: Request, execution: Number, name: str) -> Any:
    run = request.auth.execution(execution)
    output = Output.objects.filter(instance=run.instance_id, name=name).select_related("file").first()
    if output is None:
        raise NotFound(f'{run} has no output named "{name}". Its document lists those that it has.')
    return stored_file(output.file.path, name)


@routes.reads(
    "/executions/{execution}/inputs/{parameter}/{index}", None, Permission.VIEW_RECORDS, openapi=download(BYTES)
)
def download_input(request: Request, execution: Number, parameter: str, index: Number) -> Any:
    """A parameter's file, as it was at launch. A folder's files are numbered from 0, and a single file is 0."""
    files = arguments.files_in(request.auth.execution(execution).parameters.get(parameter))
    if index >= len(files):
        raise NotFound(f"Execution #{execution} has no such file.")
    return stored_file(files[index]["path"], files[index]["name"])


def _step(request: Request, execution: int, number: int) -> StepExecution:
    run = request.auth.execution(execution)
    if step := run.steps.filter(pk=number).first():
        return step
    raise NotFound(f"{run} has no step or partition with the id {number}.")


def _line(line: LogLine) -> dict[str, Any]:
    fields = {name: getattr(line, name) for name in Line.model_fields}
    return {**fields, "level": logging.getLevelName(line.level)}
