"""Is anything wrong?"""

from django.db.models import Case, QuerySet, When
from django.http import HttpResponse

from jobs.alerts import outbox
from jobs.console.charts.recent import recent_runs
from jobs.console.pages import Request, page, render_live
from jobs.console.runs import BULKY, runs_of
from jobs.console.scheduling import summaries
from jobs.models import ExecutionKind, JobExecution, SkipCause, Status
from jobs.operations import attention
from jobs.operations.access import Actor, Permission
from jobs.operations.health import health, why_stuck

MOST_ROWS = 6
MOST_LIVE = 10
MOST_JOBS = 15


@page(Permission.VIEW_RUNS)
def overview(request: Request, actor: Actor) -> HttpResponse:
    services = health(actor)
    live = actor.executions().live()
    stuck, stuck_count = _first(services.stuck(live).order_by("id"), MOST_ROWS)
    started_first = Case(When(status=Status.QUEUED, then=1), default=0)
    moving = live.exclude(pk__in=services.stuck(live)) if stuck else live
    lateness = attention.overdue(actor)
    overdue, overdue_count = _first(moving.filter(pk__in=list(lateness)).order_by("id"), MOST_ROWS)
    running, running_count = _first(moving.exclude(pk__in=list(lateness)).order_by(started_first, "id"), MOST_LIVE)
    failed, failed_count = _first(attention.unfinished(actor).order_by("-id"), MOST_ROWS)
    skipping, skipping_count = _with_open_skips(actor)
    troubles = summaries.troubles(actor)
    failing_receivers = outbox.failing()
    outages = (not services.workers) + (not services.schedulers) + bool(services.broker_error)
    outages += len(services.stuck_workers)
    outages += bool(failing_receivers)

    runs = {run.execution: run for run in runs_of({*stuck, *overdue, *running, *failed, *skipping})}
    delays = services.delays([*stuck, *running])
    jobs = recent_runs(actor.jobs(), 20, summaries.next_runs(actor))
    context = {
        "health": services,
        "things": outages + stuck_count + overdue_count + failed_count + len(troubles) + skipping_count,
        "stuck_workers": [(worker, why_stuck(worker)) for worker in services.stuck_workers],
        "stuck": [(runs[each], delays.get(each.pk)) for each in stuck],
        "more_stuck": stuck_count - len(stuck),
        "overdue": [(runs[each], lateness[each.pk]) for each in overdue],
        "more_overdue": overdue_count - len(overdue),
        "failed": [runs[each] for each in failed],
        "more_failed": failed_count - len(failed),
        "troubles": troubles[:MOST_ROWS],
        "failing_receivers": failing_receivers,
        "more_troubles": len(troubles) > MOST_ROWS,
        "skipping": [(runs[each], cause) for each, cause in skipping.items()],
        "more_skipping": skipping_count - len(skipping),
        "running": [(runs[each], delays.get(each.pk)) for each in running],
        "more_live": running_count - len(running),
        "jobs": jobs[:MOST_JOBS],
        "more_jobs": max(len(jobs) - MOST_JOBS, 0),
    }
    return render_live(request, "batch/overview.html", context, every=2 if running or overdue else 5)


def _first(executions: QuerySet[JobExecution], most: int) -> tuple[list[JobExecution], int]:
    """The first few, and how many there are in all."""
    first = list(executions.defer(*BULKY)[:most])
    return first, executions.count() if len(first) == most else len(first)


def _with_open_skips(actor: Actor) -> tuple[dict[JobExecution, SkipCause], int]:
    """The newest runs that ended with open skips, each with its commonest cause, and how many such runs there are."""
    settled = attention.open_causes(actor)
    for listed_already in (actor.executions().live(), attention.unfinished(actor)):
        settled = settled.exclude(instance__in=listed_already.values("instance"))
    commonest = settled.order_by("-instance_id", "-open").distinct("instance_id")[:MOST_ROWS]
    causes = {cause.instance_id: cause for cause in commonest}
    executions = (
        actor.executions().filter(instance__in=list(causes), kind=ExecutionKind.RUN, is_latest=True).defer(*BULKY)
    )
    newest = {execution: causes[execution.instance_id] for execution in executions.order_by("-instance_id")}
    return newest, settled.values("instance").distinct().count()
