"""What waits for an operator."""

from django.db.models import OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce

from jobs.models import Alert, Failure, JobExecution, SkipCause
from jobs.models.status import UNFINISHED
from jobs.operations import overdue as lateness
from jobs.operations.access import Actor, Permission
from jobs.operations.failures import NOT_OVERTAKEN


def unfinished(actor: Actor) -> QuerySet[JobExecution]:
    """Failed and stopped executions, except those whose failures are all acknowledged or overtaken."""
    # As EXISTS, this would have the planner read every failure that there has ever been.
    failures = Failure.objects.filter(execution=OuterRef("pk")).annotate(is_new=Q(acknowledged_at=None) & NOT_OVERTAKEN)
    has_new = Coalesce(Subquery(failures.order_by("-is_new").values("is_new")[:1]), True)
    return actor.executions().filter(has_new, is_latest=True, status__in=UNFINISHED)


def overdue(actor: Actor) -> dict[int, str]:
    """Why each overdue execution is so, by id. They take some finding, which is spared while no alert tells of one."""
    if not Alert.objects.filter(kind=Alert.Kind.OVERDUE, is_open=True).exists():
        return {}
    visible = (each for each in lateness.find() if actor.sees(each.execution.job_name))
    return {each.execution.pk: each.sentence for each in visible}


def open_causes(actor: Actor) -> QuerySet[SkipCause]:
    actor.require(Permission.VIEW_RUNS)
    return SkipCause.objects.visible_to(actor).filter(open__gt=0)


def open_skips(actor: Actor) -> int:
    return int(open_causes(actor).aggregate(total=Sum("open", default=0))["total"])
