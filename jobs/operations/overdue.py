"""Runs that take too long, or that no worker takes."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from jobs.definition import registry
from jobs.models import ExecutionKind, JobExecution, Status, StepExecution

QUEUED, SLOW = "queued", "slow"
LONGEST_WAIT = timedelta(minutes=15)
LEAST_ALLOWED = timedelta(hours=1)
ALLOWED_AT_FIRST = timedelta(hours=12)
RUNS_CONSIDERED = 20


@dataclass(frozen=True, slots=True)
class Overdue:
    execution: JobExecution
    cause: str
    sentence: str


def find() -> list[Overdue]:
    """The oldest first."""
    live = JobExecution.objects.live().only("job_name").order_by("id")
    steps = StepExecution.objects.filter(execution=OuterRef("pk"))
    waiting = live.filter(
        Exists(steps.filter(status=Status.QUEUED, queued_at__lt=Now() - LONGEST_WAIT)),
        ~Exists(steps.filter(token__isnull=False)),
    )
    found = [Overdue(each, QUEUED, f"It has waited for a worker for over {_words(LONGEST_WAIT)}.") for each in waiting]
    rest = live.exclude(pk__in=[each.execution.pk for each in found])
    declared = {job.name: job.job_class.overdue_after for job in registry.all_jobs()}
    for name in set(rest.values_list("job_name", flat=True)):
        allowed = declared.get(name) or _usual_limit(name)
        sentence = f"It was launched over {_words(allowed)} ago, and has not ended."
        found += (Overdue(each, SLOW, sentence) for each in rest.filter(job_name=name, created_at__lt=Now() - allowed))
    return found


def _usual_limit(job_name: str) -> timedelta:
    """Twice the longest of the job's recent runs. A restart did only part of the work, so it is no measure."""
    runs = JobExecution.objects.filter(job_name=job_name).order_by("-id")[: 5 * RUNS_CONSIDERED]
    lengths = [
        ended - created
        for status, attempt, kind, created, ended in runs.values_list(
            "status", "attempt", "kind", "created_at", "ended_at"
        )
        if ended and (status, attempt, kind) == (Status.COMPLETED, 1, ExecutionKind.RUN)
    ]
    return max(LEAST_ALLOWED, 2 * max(lengths[:RUNS_CONSIDERED])) if lengths else ALLOWED_AT_FIRST


def _words(length: timedelta) -> str:
    seconds = length.total_seconds()
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"
