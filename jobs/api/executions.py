"""The history, and restarting, stopping and abandoning."""

from datetime import date
from typing import Any, Literal
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.http import QueryDict
from ninja import Query
from pydantic import Field

from jobs.api import values
from jobs.api.auth import Request
from jobs.api.documents import Execution, ExecutionSummary, Several, document_of, several
from jobs.api.routes import Document, Given, Number, Overriding, Page, Paging, Rerunning, Routes, Text
from jobs.models import JobExecution
from jobs.operations import bulk, control
from jobs.operations import restart as restarting
from jobs.operations.access import Permission
from jobs.operations.health import health
from jobs.operations.refusals import BadParameters
from jobs.operations.reports import summaries_of
from jobs.web.filters import STATUSES, HistoryFilter

routes = Routes("Executions")


class History(Given):
    job: Text = ""
    status: Text = Field(
        "",
        description=", ".join(
            f"`{value}`: {label.lower()}" if value.islower() else f"`{value}`" for value, label in STATUSES
        ),
    )
    instance: Number | None = None
    by: Text = Field("", description="Who launched it.")
    value: Text = Field("", description="A parameter's value, alone or as `name=value`.")
    since: date | None = Field(None, description="The first day, in the server's time zone.")
    until: date | None = Field(None, description="The last day.")


class Bulk(Given):
    action: Literal["stop", "restart", "abandon"]
    where: History = Field(description="`{}` means every execution that the action applies to.")


class Delay(Document):
    reason: str | None = Field(description="None unless it is live and no worker is working on it.")
    is_stuck: bool = Field(description="Waiting will not help.")


class Restarting(Overriding, Rerunning):
    skip_limit: Number | None = Field(None, description="Allow this many skips in all.")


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


@routes.acts("/executions", Several, Permission.OPERATE)
def act_on_executions(request: Request, body: Bulk) -> Any:
    """Stop, restart or abandon all that match, up to 200 a request. Each may be refused by itself."""
    outcome = bulk.apply(request.auth, body.action, _matching(request, body.where))
    return several(outcome.done, outcome.refused, outcome.left)


@routes.reads("/executions/{execution}", Execution)
def get_execution(request: Request, execution: Number) -> Any:
    return document_of(request, request.auth.execution(execution))


@routes.reads("/executions/{execution}/delay", Delay)
def explain_delay(request: Request, execution: Number) -> Any:
    """Why it waits."""
    delays = health(request.auth).delays([request.auth.execution(execution)])
    return delays.get(execution) or {"reason": None, "is_stuck": False}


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
    """By the console's own filter, so that the two always find the same."""
    given = QueryDict(urlencode(wanted.model_dump(exclude_none=True)))
    search = HistoryFilter(given, request.auth.executions(), actor=request.auth)
    if not search.form.is_valid():
        raise BadParameters({name: f"{name}: {' '.join(errors)}" for name, errors in search.form.errors.items()})
    return search.rows if wanted.instance is None else search.rows.filter(instance=wanted.instance)
