"""The schemas of the documents that `jobs.operations.reports` makes, which several endpoints answer with."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from jobs.api.auth import Request
from jobs.api.routes import Document
from jobs.models import JobExecution, Status
from jobs.operations.reports import report

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Counts(Document):
    read: int
    written: int
    filtered: int
    skipped: int


class StepTotals(Counts):
    name: str
    status: Status
    chunks: int
    exit_code: str
    partitions: int | None
    passed_over: bool


class ExecutionSummary(Document):
    id: int
    job: str
    status: Status
    instance: int
    attempt: int
    replay_of: int | None
    launched_by: str
    created_at: Time
    started_at: Time | None
    ended_at: Time | None
    parameters: dict[str, Any]
    steps: list[StepTotals]


class FailureSummary(Document):
    step: str | None
    phase: str
    error: str
    cause: str
    conflict: str | None = Field(description="The code of the conflict that holds the run.")
    message: str
    file: str | None
    line: int | None
    field: str | None


class OutputFile(Document):
    name: str
    size: int
    out_of_date: bool
    execution: int = Field(description="The one that made it, which may be another attempt or a replay.")


class Title(Document):
    line: int
    text: str


class FileAsRead(Document):
    """`titles`, `columns` and `unused` hold the file's own text, and are empty for those who may not see records."""

    step: str
    partition_number: int
    file: str
    sheet: str | None
    header_line: int | None
    titles: list[Title]
    options: dict[str, str] = Field(description="The read options in force, whether they were given or found.")
    inferred: dict[str, dict[str, str]] = Field(description="What the values showed, by option and then by field.")
    columns: dict[str, str] | None = Field(description="For each field, the heading that fills it.")
    absent: list[str] = Field(description="The fields that it has no column for.")
    unused: list[str] = Field(description="The headings that fill no field.")
    records: int | None = Field(description="Null until it has been read to its end.")
    lines: dict[str, int] = Field(description="By kind: record, header, title, blank, comment and trailer.")


class Execution(ExecutionSummary):
    summary: str
    open_skips: int
    out_of_date: list[str] = Field(description="The steps that ran before an earlier one's last records were written.")
    failures: list[FailureSummary]
    outputs: list[OutputFile]
    files: list[FileAsRead] = Field(description="How the first files were read.")
    more_files: int


class NotDone(Document):
    execution: int
    message: str


class Several(Document):
    done: int
    refused: list[NotDone]
    left: int = Field(description="How many were not come to. Ask again for those.")


def several(done: int, refused: Sequence[tuple[JobExecution, object]], left: int) -> dict[str, Any]:
    return {"done": done, "refused": [{"execution": run.pk, "message": str(why)} for run, why in refused], "left": left}


def document_of(request: Request, execution: JobExecution) -> dict[str, Any]:
    return report(request.auth, execution).document()
