"""Runs an execution's steps in this process, one after another: the same rows and engine, with no broker."""

import os
import socket
import threading
from collections.abc import Callable

from jobs.engine.runner import run_step
from jobs.isolation import projects_own_level
from jobs.models import JobExecution, Status


@projects_own_level()
def run_here(execution: JobExecution, drain: threading.Event, before_commit: Callable[[], None] = lambda: None) -> None:
    """Return when no step is queued, or when `drain` is set and the step in hand has ended its chunk."""
    queued = execution.steps.filter(status=Status.QUEUED).order_by("id").values_list("id", flat=True)
    while not drain.is_set() and (step_id := queued.first()):
        run_step(step_id, f"{os.getpid()}@{socket.gethostname()}", drain, before_commit)
