"""The history, and restarting, stopping and abandoning."""

from typing import Any, Literal

from django.db.models import QuerySet
from ninja import Query
from pydantic import AwareDatetime, Field

from jobs.api import values
from jobs.api.auth import Request
from jobs.api.documents import Execution, ExecutionSummary, document_of
from jobs.api.routes import Document, Given, Number, Page, Paging, Routes, Text
from jobs.models import JobExecution, Status
from jobs.operations import control, identity
from jobs.operations import restart as restarting
from jobs.operations.access import Permission
from jobs.operations.reports import summaries_of

routes = Routes("Executions")


class History(Given):
    job: Text = ""
    status: Status | None = None
    instance: Number | None = None
    launched_by: Text = ""
    value: Text = Field("", description="A parameter's value, alone or as `name=value`.")
    since: AwareDatetime | None = Field(None, description="Launched at or after this time.")
    until: AwareDatetime | None = Field(None, description="Launched before this time.")


class Restarting(Given):
    skip_limit: Number | None = Field(None, description="Allow this many skips in all.")
    override: bool = Field(False, description="Even if it brings back stale values, or its input is short.")


class StepPlan(Document):
    step: str
    action: Literal["pass over", "resume", "run"]
    committed: int
    next_line: int | None


class Stopping(Given):
    force: bool = Field(False, description="Fence off a step that does not stop by itself.")


class Abandoning(Given):
    note: Text = ""


@routes.reads("/executions", Page[ExecutionSummary])
def list_executions(request: Request, wanted: Query[History], paging: Query[Paging]) -> Any:
    """The newest first."""
    executions, following = paging.cut(_matching(request, wanted).defer("stored_graph"), newest_first=True)
    return {"items": summaries_of(executions), "next": following}


@routes.reads("/executions/{execution}", Execution)
def get_execution(request: Request, execution: Number) -> Any:
    return document_of(request, request.auth.execution(execution))


@routes.reads("/executions/{execution}/restart", list[StepPlan], Permission.OPERATE)
def plan_restart(request: Request, execution: Number) -> Any:
    """What a restart would do with each step."""
    return [
        {
            "step": plan.vertex.name,
            "action": plan.action,
            "committed": plan.last.read if plan.last else 0,
            "next_line": plan.last.next_line if plan.last and plan.action == "resume" else None,
        }
        for plan in restarting.plan_restart(request.auth, request.auth.execution(execution))
    ]


@routes.acts("/executions/{execution}/restart", Execution, Permission.OPERATE, status=201, openapi=values.BODY)
def restart(request: Request, execution: Number, how: Query[Restarting]) -> Any:
    """Go on from the last committed chunk. The body may bring corrected files, read options and other values."""
    last = request.auth.execution(execution)
    return document_of(request, restarting.restart(request.auth, last, values.values_in(request), **dict(how)))


@routes.acts("/executions/{execution}/stop", Execution, Permission.OPERATE)
def stop(request: Request, execution: Number, how: Query[Stopping]) -> Any:
    """Ask it to stop at the end of its chunk."""
    run = request.auth.execution(execution)
    control.stop(request.auth, run, force=how.force)
    return document_of(request, run)


@routes.acts("/executions/{execution}/abandon", Execution, Permission.OPERATE)
def abandon(request: Request, execution: Number, body: Abandoning = Abandoning()) -> Any:
    """Give up on a failed or stopped execution. What it committed stays."""
    run = request.auth.execution(execution)
    control.abandon(request.auth, run, body.note)
    return document_of(request, run)


def _matching(request: Request, wanted: History) -> QuerySet[JobExecution]:
    filters = {
        "job_name": wanted.job,
        "status": wanted.status,
        "instance": wanted.instance,
        "launched_by": wanted.launched_by,
        "terms__contains": wanted.value and [identity.term(wanted.value)],
        "created_at__gte": wanted.since,
        "created_at__lt": wanted.until,
    }
    return request.auth.executions().filter(**{key: value for key, value in filters.items() if value not in (None, "")})
