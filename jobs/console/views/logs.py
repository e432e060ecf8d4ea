"""What an execution's steps sent to `logging`."""

import logging
from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone

from jobs.console.pages import Request, page, render_live
from jobs.console.paging import paginate
from jobs.models import JobExecution, LogLine
from jobs.models.paging import in_batches
from jobs.operations.access import Actor, Permission
from jobs.web.streaming import attachment

TAIL = 100
LEVELS = {"warnings": logging.WARNING, "errors": logging.ERROR}
LAST_WORDS = timedelta(seconds=3)
"""A worker stores a step's last lines just after the step has ended."""


@page(Permission.VIEW_RECORDS)
def log(request: Request, actor: Actor, number: int) -> HttpResponse:
    execution = actor.execution(number)
    if request.htmx:
        last = tail(request, execution)
        context = {"execution": execution, "log": last}
        return render_live(request, "batch/parts/log_tail.html", context, every=last["every"])
    lines = paginate(request, _matching(request, execution), size=300, newest_first=False)
    return render(request, "batch/log.html", {"execution": execution, "page": lines})


@page(Permission.VIEW_RECORDS)
def download(request: Request, actor: Actor, number: int) -> StreamingHttpResponse:
    execution = actor.execution(number)
    text = (
        "".join(
            f"{line.logged_at.isoformat(timespec='milliseconds')} {logging.getLevelName(line.level)} {line.step}: "
            + line.message.replace("\n", "\n    ")  # So that no message can pass for a line of its own.
            + "\n"
            for line in batch
        )
        for batch in in_batches(execution.log_lines.all(), newest_first=False)
    )
    return attachment(text, f"{execution.job_name}-{execution.pk}.log", "text/plain")


def tail(request: Request, execution: JobExecution) -> dict[str, Any]:
    lines = list(_matching(request, execution).order_by("-id")[: TAIL + 1])
    may_grow = execution.ended_at is None or timezone.now() - execution.ended_at < LAST_WORDS
    return {"lines": lines[:TAIL][::-1], "is_cut": len(lines) > TAIL, "every": 1 if may_grow else None}


def _matching(request: Request, execution: JobExecution) -> QuerySet[LogLine]:
    lines = execution.log_lines.all()
    if level := LEVELS.get(request.GET.get("level", "")):
        lines = lines.filter(level__gte=level)
    if step := request.GET.get("step"):
        lines = lines.filter(_of_step(step))
    if wanted := request.GET.get("q", "").strip():
        lines = lines.filter(Q(message__icontains=wanted) | _of_step(wanted))
    return lines


def _of_step(name: str) -> Q:
    """A step's lines include those of its partitions, which are named like `load:3`."""
    return Q(step=name) | Q(step__startswith=f"{name}:")
