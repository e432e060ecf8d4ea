"""Runs an execution's steps in this process, one after another: the same rows and engine, with no broker."""

import os
import socket
import threading
from collections.abc import Callable
from itertools import takewhile

from django.db.models import Q
from django.db.models.functions import Now

from jobs.db.isolation import projects_own_level
from jobs.db.unpooled import unpooled
from jobs.engine.claims import recovery
from jobs.engine.flow.advance import wake
from jobs.engine.runner import run_step
from jobs.models import JobExecution, Status


@unpooled()
@projects_own_level()
def run_here(execution: JobExecution, drain: threading.Event, before_commit: Callable[[], None] = lambda: None) -> None:
    """Return when no step is queued, or when `drain` is set and the step in hand has ended its chunk."""
    queued = execution.steps.filter(status=Status.QUEUED).order_by("sent_at", "id").values_list("id", flat=True)
    wake(Q(execution=execution))
    while not drain.is_set() and (ids := list(queued.all())):
        for step_id in takewhile(lambda _: not drain.is_set(), ids):
            run_step(step_id, f"{os.getpid()}@{socket.gethostname()}", drain, before_commit)


def is_pending(execution: JobExecution) -> bool:
    """Whether it has a step that waits for an earlier run, or that has just got its turn."""
    return execution.steps.filter(parent=None, status__in=[Status.WAITING, Status.QUEUED]).exists()


def awaited_by(execution: JobExecution) -> int | None:
    """The number of the run that it waits for. Asking keeps it alive, and takes over lost runs ahead of it."""
    number = execution.steps.filter(waits_for__isnull=False).values_list("waits_for", flat=True).first()
    if number:
        JobExecution.objects.filter(pk=execution.pk).update(advanced_at=Now())
        recovery.sweep_executions(JobExecution.objects.live().filter(job_name=execution.job_name))
    return number


def follower_of(execution: JobExecution) -> JobExecution | None:
    """The run that was made together with this one, to start when it has ended."""
    return JobExecution.objects.filter(
        job_name=execution.job_name, pk__gt=execution.pk, starts_after=execution.pk
    ).first()
