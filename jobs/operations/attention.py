"""What waits for an operator."""

from django.db.models import Case, F, OuterRef, QuerySet, Subquery, Sum, When
from django.db.models.lookups import IsNull

from jobs.engine.expectations import Held
from jobs.models import Alert, Failure, JobExecution, SkipCause, Status
from jobs.models.status import UNFINISHED
from jobs.operations.access import Actor, Permission
from jobs.operations.unattended import overdue as lateness


def unfinished(actor: Actor) -> QuerySet[JobExecution]:
    """Failed and stopped executions, except those that are overtaken or whose failures are all acknowledged."""
    # As EXISTS, this would have the planner read every failure that there has ever been.
    failures = Failure.objects.filter(execution=OuterRef("pk")).order_by(F("acknowledged_at").asc(nulls_first=True))
    waiting = actor.executions().filter(is_latest=True, status__in=UNFINISHED)
    acknowledged = Subquery(failures.values("acknowledged_at")[:1])
    return waiting.alias(acknowledged=acknowledged, overtaker=_overtaker()).filter(acknowledged=None, overtaker=None)


def overtaker_of(execution: JobExecution) -> int | None:
    """The number of the run that has made this held one needless, if one has."""
    return JobExecution.objects.filter(pk=execution.pk).values_list(_overtaker(), flat=True).first()


def overdue(actor: Actor) -> dict[int, str]:
    """Why each overdue execution is so, by id. They take some finding, which is spared while no alert tells of one."""
    if not Alert.objects.filter(kind=Alert.Kind.OVERDUE, is_open=True).exists():
        return {}
    visible = (each for each in lateness.find() if each.execution.job_name not in actor.hidden_jobs)
    return {each.execution.pk: each.sentence for each in visible}


def open_causes(actor: Actor) -> QuerySet[SkipCause]:
    actor.require(Permission.VIEW_RUNS)
    causes = SkipCause.objects.filter(open__gt=0)
    return causes.exclude(instance__job_name__in=actor.hidden_jobs) if actor.hidden_jobs else causes


def open_skips(actor: Actor) -> int:
    return int(open_causes(actor).aggregate(total=Sum("open", default=0))["total"])


def _overtaker() -> Case:
    """For a held run, a later one that differs only in its files and has completed.

    The step has to be one that updates rows: records that were to be appended are still missing.
    """
    held = Failure.objects.filter(execution=OuterRef("pk"), error_class=Held.__name__, step__updates=True)
    later = JobExecution.objects.filter(
        job_name=OuterRef("job_name"),
        pk__gt=OuterRef("pk"),
        instance__gt=OuterRef("instance"),
        instance__family=OuterRef("instance__family"),
        series=0,
        status=Status.COMPLETED,
    )
    is_held = IsNull(Subquery(held.values("pk")[:1]), False)
    return Case(When(is_held, then=Subquery(later.order_by("id").values("pk")[:1])))
