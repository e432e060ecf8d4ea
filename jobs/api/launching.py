"""Jobs, and launching them."""

from typing import Any, Literal

from ninja import File, Query, UploadedFile
from pydantic import Field

from jobs.api import values
from jobs.api.auth import Request
from jobs.api.documents import Counts, Execution, document_of
from jobs.api.routes import Conflict, Document, Number, Refused, Rerunning, Routes
from jobs.definition.blueprint import Blueprint
from jobs.operations import launch as launching
from jobs.operations.access import Permission
from jobs.operations.admission import Choices
from jobs.operations.dry_run import dry_run
from jobs.operations.inputs import files
from jobs.operations.reports import job_document
from jobs.web.previews import preview_table

routes = Routes("Jobs")


class JobParameter(Document):
    name: str
    type: str
    choices: list[str]
    required: bool
    identifying: bool
    secret: bool
    help: str
    list: bool


class Job(Document):
    name: str
    description: str
    parameters: list[JobParameter]
    parameters_schema: dict[str, Any] = Field(description="The JSON Schema of a launch's body.")
    steps: list[str]


class Launching(Rerunning):
    new: bool = Field(False, description="Make a new instance, even if this one has run.")
    like: Number | None = Field(None, description="Take the values that are not given from this execution.")


class LaunchPlan(Document):
    action: Literal["launch", "restart", "refuse"]
    restarts: int | None
    refusal: Refused | None
    first_records: list[dict[Any, Any]] = Field(description="As they are read, for a caller who may see records.")


class BadRecord(Document):
    file: str
    line: int | None
    message: str


class DryRun(Counts):
    job: str
    step: str
    would_stop: bool = Field(description="Whether a launch would be refused, be held or fail.")
    whole_input: bool = Field(description="False if only the first records were tried.")
    bad_records: list[BadRecord]
    failure: str | None
    conflicts: list[Conflict] = Field(description="What a launch with the same values would meet.")


class Upload(Document):
    value: str = Field(description="Stands for the file as a parameter's value.")


@routes.reads("/jobs", list[Job])
def list_jobs(request: Request) -> Any:
    return [_document(job) for job in request.auth.jobs()]


@routes.reads("/jobs/{job}", Job)
def get_job(request: Request, job: str) -> Any:
    return _document(request.auth.job(job))


@routes.acts("/jobs/{job}/launch", Execution, Permission.OPERATE, status=201, openapi=values.BODY)
def launch(request: Request, job: str, how: Query[Launching]) -> Any:
    """Queue the instance that these values identify, or restart it if it failed or stopped."""
    options = how.model_dump(exclude={"like"})
    return document_of(request, launching.launch(request.auth, job, _values(request, how), **options))


@routes.acts("/jobs/{job}/plan", LaunchPlan, Permission.OPERATE, changes=False, openapi=values.BODY)
def plan_launch(request: Request, job: str, how: Query[Launching]) -> Any:
    """Say what a launch would do, and change nothing."""
    plan = launching.plan_launch(
        request.auth, job, _values(request, how), new=how.new, choices=Choices(how.waive, rerun_later=how.rerun_later)
    )
    shown = plan.file_previews[:1] if request.auth.may(Permission.VIEW_RECORDS) else []
    return {
        "first_records": [
            {
                "line": row.line,
                "fields": dict(zip(table.columns, (text for text, _ in row.cells), strict=True)),
                "problem": row.problem or None,
            }
            for table in map(preview_table, shown)
            for row in table.rows
        ],
        "action": "refuse" if plan.refusal else "restart" if plan.restarts else "launch",
        "restarts": plan.restarts and plan.restarts.pk,
        "refusal": plan.refusal and plan.refusal.document(),
    }


@routes.acts(
    "/jobs/{job}/dry-run", DryRun, Permission.OPERATE, Permission.VIEW_RECORDS, changes=False, openapi=values.BODY
)
def make_dry_run(request: Request, job: str) -> Any:
    """Take the first 1,000 records through read, process and write, and roll back."""
    return dry_run(request.auth, job, values.values_in(request)).document(job)


@routes.acts("/uploads", Upload, Permission.OPERATE, status=201)
def upload_file(request: Request, file: File[UploadedFile]) -> Any:
    """Store a file for a plan, a dry run and a launch, so that it is sent only once. Unused, it goes after a day."""
    return {"value": files.upload(request.auth, file)}


def _document(job: Blueprint) -> dict[str, Any]:
    return {**job_document(job), "parameters_schema": values.schema_of(job)}


def _values(request: Request, how: Launching) -> dict[str, Any]:
    earlier = {} if how.like is None else launching.values_of(request.auth.execution(how.like))
    return {**earlier, **values.values_in(request)}
