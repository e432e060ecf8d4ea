"""What waits for an operator."""

from django.db.models import F, OuterRef, QuerySet, Subquery, Sum

from jobs.models import Failure, JobExecution, SkipCause
from jobs.models.status import UNFINISHED
from jobs.operations.access import Actor, Permission


def unfinished(actor: Actor) -> QuerySet[JobExecution]:
    """Failed and stopped executions, except those whose failures have all been acknowledged."""
    # As EXISTS, this would have the planner read every failure that there has ever been.
    failures = Failure.objects.filter(execution=OuterRef("pk")).order_by(F("acknowledged_at").asc(nulls_first=True))
    waiting = actor.executions().filter(is_latest=True, status__in=UNFINISHED)
    return waiting.alias(acknowledged=Subquery(failures.values("acknowledged_at")[:1])).filter(acknowledged=None)


def open_causes(actor: Actor) -> QuerySet[SkipCause]:
    actor.require(Permission.VIEW_RUNS)
    causes = SkipCause.objects.filter(open__gt=0)
    return causes.exclude(instance__job_name__in=actor.hidden_jobs) if actor.hidden_jobs else causes


def open_skips(actor: Actor) -> int:
    return int(open_causes(actor).aggregate(total=Sum("open", default=0))["total"])
