"""Executions as lists show them. However many there are, it takes the same few queries."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count, Min, QuerySet, Sum

from jobs.console.progress import Progress
from jobs.definition.steps import StepKind
from jobs.models import Failure, JobExecution, SkipCause, Status, StepExecution
from jobs.operations.reports import input_step, waiting_sentence
from jobs.parameters import arguments

MOST_CAUSES = 10
BULKY = ("search_terms", "stored_graph", "skip_limits")
"""What lists leave out when they fetch executions."""


@dataclass
class Run:
    execution: JobExecution
    steps: list[StepExecution]
    open_skips: int
    failure: Failure | None

    @property
    def status(self) -> str:
        return shown_status(self.execution.status, has_skips=self.open_skips > 0 and not self.execution.is_replay)

    @cached_property
    def main_step(self) -> StepExecution | None:
        return input_step(self.steps)

    @property
    def skipped(self) -> int:
        return sum(step.skipped for step in self.steps)

    @property
    def live_steps(self) -> list[StepExecution]:
        return [step for step in self.steps if step.is_live]

    @property
    def awaited(self) -> str:
        return waiting_sentence(self.steps)

    @cached_property
    def progress(self) -> Progress | None:
        return next(
            (
                Progress(step)
                for step in self.live_steps
                if reads_records(step) and step.started_at and not step.waits_for
            ),
            None,
        )

    @property
    def parameters(self) -> str:
        given = ((name, value) for name, value in self.execution.parameters.items() if value is not None)
        return ", ".join(f"{name}={arguments.as_text(value)}" for name, value in given)


def runs_of(executions: Iterable[JobExecution]) -> list[Run]:
    listed = list(executions)
    steps = defaultdict(list)
    rows = StepExecution.objects.filter(execution__in=[each.pk for each in listed])
    for step in rows.defer("checkpoint", "context", "partition").with_totals():
        steps[step.execution_id].append(step)
    causes = SkipCause.objects.filter(instance__in={each.instance_id for each in listed}, open__gt=0)
    skips = dict(causes.values_list("instance").annotate(Sum("open")))
    failed = Failure.objects.filter(execution__in=[each.pk for each in listed]).defer("traceback", "fields")
    failures = {failure.execution_id: failure for failure in failed.order_by("execution", "id").distinct("execution")}
    return [Run(each, steps[each.pk], skips.get(each.instance_id, 0), failures.get(each.pk)) for each in listed]


def failures_in_brief(failures: QuerySet[Failure]) -> list[tuple[Failure, int]]:
    """The first failure of each cause in each step, and how many more of its partitions failed the same way."""
    groups = failures.values("fingerprint", "step__name").annotate(first=Min("id"), count=Count("id"))
    counts = dict(groups.order_by("first").values_list("first", "count")[:MOST_CAUSES])
    firsts = Failure.objects.filter(pk__in=list(counts)).select_related("step").order_by("id")
    return [(failure, counts[failure.pk] - 1) for failure in firsts]


def shown_status(status: str, *, has_skips: bool) -> str:
    return "WITH_SKIPS" if status == Status.COMPLETED and has_skips else status


def step_status(step: StepExecution | None) -> str:
    if step is None:
        return "NOT_STARTED"
    return "PASSED_OVER" if step.passed_over and step.status == Status.COMPLETED else step.status


def reads_records(step: StepExecution) -> bool:
    return step.kind in (StepKind.CHUNKED, StepKind.REPLAY)
