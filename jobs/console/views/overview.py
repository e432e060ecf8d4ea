"""Is anything wrong?"""

from typing import Any

from django.db.models import Case, When
from django.http import HttpResponse

from jobs.console.charts.recent import recent_runs
from jobs.console.pages import Request, page, render_live
from jobs.console.runs import BULKY, runs_of
from jobs.console.unattended import summaries
from jobs.models import JobExecution, SkipCause, Status
from jobs.operations import attention
from jobs.operations.access import Actor, Permission
from jobs.operations.health import health

MOST_ROWS = 6
MOST_LIVE = 10
MOST_JOBS = 15


@page(Permission.VIEW_RUNS)
def overview(request: Request, actor: Actor) -> HttpResponse:
    services = health(actor)
    live = actor.executions().live().defer(*BULKY)
    started_first = Case(When(status=Status.QUEUED, then=1), default=0)
    running = runs_of(live.order_by(started_first, "id")[:MOST_LIVE])
    delays = services.delays(run.execution for run in running)
    stuck = {number for number, delay in delays.items() if delay.is_stuck}

    unfinished = attention.unfinished(actor)
    failed, failed_count = runs_of(unfinished.defer(*BULKY).order_by("-id")[:MOST_ROWS]), unfinished.count()
    skipping, skipping_count = _with_open_skips(actor)
    outages = (not services.workers) + (not services.schedulers) + bool(services.broker_error)
    jobs = recent_runs(actor.jobs(), 20, summaries.next_runs(actor))
    troubles = summaries.troubles(actor)
    context = {
        "health": services,
        "things": outages + len(stuck) + failed_count + len(troubles) + skipping_count,
        "stuck": [(run, delays[run.execution.pk]) for run in running if run.execution.pk in stuck],
        "failed": failed,
        "more_failed": failed_count - len(failed),
        "troubles": troubles[:MOST_ROWS],
        "more_troubles": len(troubles) > MOST_ROWS,
        "skipping": skipping,
        "more_skipping": skipping_count - len(skipping),
        "running": [(run, delays.get(run.execution.pk)) for run in running if run.execution.pk not in stuck],
        "more_live": live.count() - len(running),
        "jobs": jobs[:MOST_JOBS],
        "more_jobs": max(len(jobs) - MOST_JOBS, 0),
    }
    return render_live(request, "batch/overview.html", context, every=2 if running else 5)


def _with_open_skips(actor: Actor) -> tuple[list[Any], int]:
    """The newest runs that ended with open skips, each with its commonest cause, and how many such runs there are."""
    settled = attention.open_causes(actor).exclude(instance__in=JobExecution.objects.live().values("instance"))
    instances = settled.values_list("instance", flat=True).distinct()
    newest = list(instances.order_by("-instance_id")[:MOST_ROWS])
    causes = SkipCause.objects.filter(instance__in=newest).order_by("instance", "-open").distinct("instance")
    commonest = {cause.instance_id: cause for cause in causes}
    executions = actor.executions().filter(instance__in=newest, series=0, is_latest=True).defer(*BULKY)
    runs = runs_of(executions.order_by("-instance_id"))
    return [(run, commonest[run.execution.instance_id]) for run in runs], instances.count()
