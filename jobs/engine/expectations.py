"""Holds a step whose input has fewer records than it expects, before anything is written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Case, When

from jobs.conflicts import Code, Conflict, Held, remedies_of_hold
from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import BEFORE_JOB, COMPLETED
from jobs.definition.steps import Step
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.pipeline import OpenPipeline, open_pipeline
from jobs.engine.errors import StepError
from jobs.engine.rolled_back import open_rolled_back, plan_of
from jobs.models import ExecutionKind, JobExecution, Status, StepExecution
from jobs.parameters import arguments

RUNS_CONSIDERED = 200
RECORDS_AT_ONCE = 2_000


def check_ahead(attempt: Attempt) -> None:
    """An earlier step or a listener may well empty the table, so a launch's file is counted before any runs."""
    if step := step_ahead(attempt, lambda step: bool(step.expect)):
        _check_launch_files(attempt, step)


def step_ahead(attempt: Attempt, is_wanted: Callable[[Step], bool]) -> Step | None:
    """As a run begins: the first such step, if every run comes to it and something else runs before it."""
    row, graph = attempt.row, attempt.row.execution.graph
    if not _is_beginning(row) or row.name != (BEFORE_JOB if BEFORE_JOB in graph.hooks else graph.start):
        return None
    for vertex in graph.steps:
        step = attempt.blueprint.steps.get(vertex.name)
        if step and is_wanted(step):
            return step if step.name != row.name or attempt.listener("before_step") else None
        if any(edge.on != COMPLETED for edge in vertex.edges):
            break
    return None


def check(attempt: Attempt) -> None:
    """Count the input up to the number expected, before the step reads it."""
    if attempt.step.expect and _is_beginning(attempt.row):
        _check_own_input(attempt)


def held_step(execution: JobExecution, steps: Mapping[str, Step]) -> str | None:
    """The step whose expectation holds this execution, if one does."""
    failure = execution.failures.filter(conflict=Code.SHORT_INPUT).select_related("step").first()
    if failure is None or failure.step is None:
        return None
    expecting = [vertex.name for vertex in execution.graph.steps if vertex.name in steps and steps[vertex.name].expect]
    return failure.step.name if failure.step.name in expecting else next(iter(expecting), None)


class Tally:
    """`between_batches` is called while it counts."""

    def __init__(self, step: Step, job_name: str, non_file_identity: str, between_batches: Callable[[], None]) -> None:
        self._step, self._between_batches = step, between_batches
        self._found = 0
        self.updates = False
        self._files: set[str] = set()
        self._needed, self._why = _needed(step, job_name, non_file_identity)

    @property
    def is_short(self) -> bool:
        return self._found < self._needed

    def count(self, pipeline: OpenPipeline) -> None:
        self._files.update(file.name for file in pipeline.reader.input_files)
        self.updates = bool(pipeline.writer.updates)
        feed = Feed(pipeline.reader)
        while self.is_short and (batch := feed.take(min(RECORDS_AT_ONCE, self._needed - self._found))):
            self._found += len(batch.records)
            self._between_batches()

    def count_ahead(self, job: Blueprint, stored: Mapping[str, Any], context: Mapping[str, Any] | None) -> bool:
        """False if it cannot be counted yet. Unless the step is the first, only a launch's files can."""
        launched, values = {file["sha256"] for file in arguments.all_files(stored)}, arguments.decode(job, stored)
        try:
            for planned in plan_of(job, self._step, values):
                with open_rolled_back(job, self._step, values, context=context, partition=planned) as pipeline:
                    read = {file.sha256 for file in pipeline.reader.input_files}
                    if context is None and not (read and read <= launched):
                        return False
                    self.count(pipeline)
        except StepError:
            return False
        return True

    def conflict(self) -> Conflict:
        what = f"{min(self._files)} has" if len(self._files) == 1 else "The input has"
        found = f"{self._found:,} record{'s' * (self._found != 1)}"
        message = f"{what} {found}, and {self._step.name} expects at least {self._needed:,}{self._why}."
        facts = {"step": self._step.name, "found": self._found, "expected": self._needed}
        return Conflict(Code.SHORT_INPUT, message, facts=facts)


def _tally(attempt: Attempt, step: Step) -> Tally | None:
    execution = attempt.row.execution
    if step.name in execution.waived_expectations:
        return None
    tally = Tally(step, execution.job_name, execution.instance.non_file_identity, attempt.claim.heed_requests)
    return tally if tally.is_short else None


def _hold_if_short(attempt: Attempt, tally: Tally) -> None:
    if tally.is_short:
        # A restart has to know this, so as not to put a held file's values over those of a newer one.
        attempt.declare(updates=tally.updates)
        raise Held(replace(tally.conflict(), remedies=remedies_of_hold(Code.SHORT_INPUT, attempt.row.execution)))


def _is_beginning(row: StepExecution) -> bool:
    return not (row.partition_number or row.fanned_out or row.read or row.execution.is_replay)


def _check_own_input(attempt: Attempt) -> None:
    step, job = attempt.step, attempt.job
    if (tally := _tally(attempt, step)) is None:
        return
    with attempt.claim.transaction():
        for planned in list(step.partitions.plan(job)) if step.partitions else [None]:
            if tally.is_short:
                attempt.runtime.partition = step.partitions.value(job, planned) if step.partitions else None
                with open_pipeline(job, step, replace(attempt.open_context, dry_run=True)) as pipeline:
                    tally.count(pipeline)
        transaction.set_rollback(True)
    attempt.runtime.partition = None
    _hold_if_short(attempt, tally)


def _check_launch_files(attempt: Attempt, step: Step) -> None:
    stored = attempt.row.execution.parameters
    tally = _tally(attempt, step) if any(arguments.all_files(stored)) else None
    if tally and tally.count_ahead(attempt.blueprint, stored, None):
        _hold_if_short(attempt, tally)


def _needed(step: Step, job_name: str, non_file_identity: str) -> tuple[int, str]:
    if step.expect is None:
        return 0, ""
    last = last_good(job_name, non_file_identity, step.name, having="read") if step.expect.share else None
    share = math.ceil(round(step.expect.share * last["read"], 6)) if last else 0
    if last and share > step.expect.at_least:
        return share, f" ({step.expect.share * 100:g}% of the {last['read']:,} that #{last['execution']} read)"
    return step.expect.at_least, ""


def last_good(job_name: str, non_file_identity: str, step: str, *, having: str) -> Mapping[str, Any] | None:
    """Its `execution` and the field `having` of its step.

    A run with the same other parameters, such as the same supplier, is the better measure.
    """
    runs = JobExecution.objects.filter(job_name=job_name, kind=ExecutionKind.RUN, status=Status.COMPLETED)
    steps = StepExecution.objects.filter(
        execution__in=runs.order_by("-id")[:RUNS_CONSIDERED], name=step, parent=None, status=Status.COMPLETED
    ).filter(**{f"{having}__isnull": False})
    alike_first = Case(When(execution__instance__non_file_identity=non_file_identity, then=0), default=1)
    found: Mapping[str, Any] | None = steps.order_by(alike_first, "-execution").values("execution", having).first()
    return found
