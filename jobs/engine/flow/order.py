"""The order of a job's runs. A step that may update rows waits for earlier runs, and is held after a later one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Self

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs.conflicts import Code, Conflict, Remedy
from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import ParameterKind
from jobs.engine.flow.advance import requeue_waiting
from jobs.models import ExecutionKind, JobExecution, JobInstance, Status, StepExecution
from jobs.models.status import LIVE
from jobs.models.steps import StepQuerySet
from jobs.parameters import values

IN_ORDER = ("order_value", "due_at", "id")
LONGEST_TEXT = 200
HAS_WRITTEN = (Q(status=Status.COMPLETED, execution__kind=ExecutionKind.RUN, parent=None) | Q(written__gt=0)) & Q(
    superseded=False
)
IS_WRITING = Q(has_turn=True, status__in=LIVE)


def lock(job_name: str, *, shared: bool = False) -> None:
    """Until the transaction ends. A launch shares the lock, so a step that takes its turn sees every earlier run."""
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", [f"batchadmin order {job_name}"])


def order_value(job: Blueprint, stored: Mapping[str, Any]) -> Any:
    """JSON that sorts as the value of the job's `ordered_by` parameter does. A run without it sorts first."""
    if not job.ordered_by:
        return None
    parameter = job.parameters[job.ordered_by]
    is_number = parameter.kind in (ParameterKind.WHOLE_NUMBER, ParameterKind.DECIMAL)
    try:
        value = values.comparable(parameter, stored[job.ordered_by])
        return (value if isinstance(value, int) else float(value)) if is_number else str(value[:LONGEST_TEXT])
    except (KeyError, TypeError, ValueError):
        return ""


def bring_up_to_date(job: Blueprint) -> None:
    """Give new places to the instances that were launched while the job had another `ordered_by`."""
    instances = JobInstance.objects.filter(job_name=job.name)
    others = instances.filter(Q(ordered_by__lt=job.ordered_by) | Q(ordered_by__gt=job.ordered_by))
    while page := list(others.only("id").order_by("ordered_by")[:1000]):
        runs = JobExecution.objects.filter(instance__in=page, kind=ExecutionKind.RUN, is_latest=True)
        stored = dict(runs.values_list("instance", "parameters"))
        for instance in page:
            instance.ordered_by, instance.order_value = job.ordered_by, order_value(job, stored.get(instance.pk, {}))
        JobInstance.objects.bulk_update(page, ["ordered_by", "order_value"])
        # They look again, since the run that they wait for may now come after them.
        waiting = StepExecution.objects.filter(execution__instance__in=page, waits_for__isnull=False)
        transaction.on_commit(partial(requeue_waiting, waiting.filter(started_at__isnull=False)), robust=True)


@dataclass(frozen=True)
class Place:
    """Where a run stands among the others of its job."""

    job: Blueprint
    stored: Mapping[str, Any]
    due_at: datetime
    instance_id: int

    @classmethod
    def of(cls, job: Blueprint, execution: JobExecution) -> Self:
        return cls(job, execution.parameters, execution.instance.due_at, execution.instance_id)

    def ahead(self, step: str) -> JobExecution | None:
        """The nearest earlier run that is live, and not past the step."""
        ended = StepExecution.objects.filter(execution=OuterRef("pk"), name=step, parent=None, ended_at__isnull=False)
        may_come_to_it = Q(kind=ExecutionKind.RUN) | Q(stored_graph__vertices__contains=[{"name": step}])
        live = JobExecution.objects.live().filter(job_name=self.job.name, instance__in=self._instances("lt"))
        nearest_first = (f"-instance__{name}" for name in IN_ORDER)
        return live.filter(may_come_to_it, ~Exists(ended)).only("job_name").order_by(*nearest_first).first()

    def later(self) -> QuerySet[JobInstance]:
        return self._instances("gt").order_by(*IN_ORDER)

    def later_writes(self, steps: Collection[str]) -> StepQuerySet:
        """The rows of later runs that have written in these steps, or in one that has been renamed since."""
        renamed = Q(ordered=True) & ~Q(name__in=list(self.job.steps))
        return StepExecution.objects.filter(
            HAS_WRITTEN | IS_WRITING, Q(name__in=steps) | renamed, execution__instance__in=self._instances("gt")
        )

    def later_pruned(self, steps: Collection[str]) -> QuerySet[JobInstance]:
        return self._instances("gt").filter(pruned_steps__overlap=list(steps))

    def is_stale(self, steps: Collection[str]) -> bool:
        return self._instances("gt").exists() and (
            self.later_writes(steps).exists() or self.later_pruned(steps).exists()
        )

    def stale_conflict(self, steps: Collection[str], remedies: list[Remedy]) -> Conflict:
        """A later run that failed midway counts too, since its restart would not write those rows again."""
        rows = self.later_writes(steps).select_related("execution")
        row = rows.order_by("-execution", "partition_number").first()
        name = row.name if row else min(steps)
        if row is None:
            what = "a later run has completed it since, at least in part"
        elif row.is_live:
            what = f"{row.execution}, a later run, is in it now"
        else:
            done = "completed it" if row.status == Status.COMPLETED and not row.parent_id else "done part of it"
            what = f"{row.execution} has {done} since"
        updates = "updates" if row is None or rows.filter(updates=True).exists() else "may update"
        message = f"The step {name} {updates} rows, and {what}. This run is older, and would bring back older values."
        return Conflict(Code.STALE, message, remedies, row.execution if row else None, {"step": name})

    def _instances(self, side: str) -> QuerySet[JobInstance]:
        job = self.job
        if job.independent:
            return JobInstance.objects.none()
        instances = JobInstance.objects.filter(job_name=job.name, ordered_by=job.ordered_by)
        by_time = Q(**{f"due_at__{side}e": self.due_at}) & (
            ~Q(due_at=self.due_at) | Q(**{f"pk__{side}": self.instance_id})
        )
        if not job.ordered_by:
            return instances.filter(by_time, order_value__isnull=True)
        others = values.hashes_of(job, self.stored, files=False)
        others.pop(job.ordered_by, None)
        value = order_value(job, self.stored)
        by_value = Q(**{f"order_value__{side}e": value}) & (~Q(order_value=value) | by_time)
        return instances.filter(values.agreeing(others), by_value)
