"""Helpers for testing your jobs. They run the real engine in the test's own process, with no worker or broker."""

import json
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from jobs.definition.graph import Edge, Graph
from jobs.definition.job import Job
from jobs.definition.runtime import OpenContext, Skipped
from jobs.definition.steps import Step
from jobs.engine.claims import recovery
from jobs.engine.errors import Unwind
from jobs.files import storage
from jobs.models import JobExecution, StepExecution
from jobs.operations import control
from jobs.operations.access import Actor
from jobs.operations.inline import follower_of, run_here
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.operations.reports import report
from jobs.operations.restart import restart
from jobs.parameters.secrets import Redactor
from jobs.records import fields_of
from jobs.records.reader import Reader

TESTER = Actor("test")


@dataclass(frozen=True)
class Run:
    """An execution that has ended."""

    execution: JobExecution
    graph: Graph | None = None
    """For a run of one step, which a restart keeps to."""

    @property
    def status(self) -> str:
        return self.execution.status

    @property
    def steps(self) -> dict[str, StepExecution]:
        """By name. Each has `status`, `read`, `written`, `filtered`, `skipped`, `chunks` and `exit_code`."""
        return {step.name: step for step in report(TESTER, self.execution).steps}

    @property
    def error(self) -> str:
        """The first failure as an operator reads it, or nothing."""
        return str(self.execution.failures.order_by("id").first() or "")

    @property
    def skips(self) -> list[Skipped]:
        return [record.as_skipped() for record in self.execution.instance.skips.open().order_by("id")]

    @property
    def context(self) -> dict[str, Any]:
        stored = {key: value for step in self.execution.steps.with_totals() for key, value in step.context.items()}
        return dict(Redactor().unsealed(stored))

    @property
    def log(self) -> list[str]:
        return list(self.execution.log_lines.order_by("id").values_list("message", flat=True))

    def output(self, name: str) -> bytes:
        paths = dict(self.execution.instance.outputs.values_list("name", "file__path"))
        if name not in paths:
            raise AssertionError(f"The run has no output named {name}. It has {list(paths)}. {self.error}")
        return storage.read_file(paths[name])

    def restart(
        self,
        parameters: Mapping[str, Any] | None = None,
        *,
        skip_limit: int | None = None,
        waive: Collection[str] = (),
        override: bool = False,
        rerun_later: bool = False,
        stop_after: int | None = None,
        crash_after: int | None = None,
    ) -> "Run":
        execution = restart(
            TESTER,
            self.execution,
            parameters,
            skip_limit=skip_limit,
            waive=waive,
            override=override,
            rerun_later=rerun_later,
            inline=True,
            graph=self.graph,
        )
        return replace(run_execution(execution, stop_after=stop_after, crash_after=crash_after), graph=self.graph)


def run_job(
    job: type[Job] | str,
    parameters: Mapping[str, Any] | None = None,
    *,
    new: bool = False,
    waive: Collection[str] = (),
    rerun_later: bool = False,
    stop_after: int | None = None,
    crash_after: int | None = None,
) -> Run:
    """Launch a job and run it to its end. A launch that would be refused raises `Refusal`.

    With `stop_after=n` it is stopped once n chunks are committed. With `crash_after=n` its process is lost when n
    chunks are committed and the next is written but not yet committed.
    """
    execution = launch(TESTER, _name(job), parameters, new=new, waive=waive, rerun_later=rerun_later, inline=True)
    return run_execution(execution, stop_after=stop_after, crash_after=crash_after)


def run_step(
    job: type[Job] | str,
    step: Step | str,
    parameters: Mapping[str, Any] | None = None,
    *,
    context: Mapping[str, Any] | None = None,
    stop_after: int | None = None,
    crash_after: int | None = None,
) -> Run:
    """Run one step as a new instance. `context` stands for what the steps before it would have set."""
    name = step if isinstance(step, str) else step.name
    blueprint = TESTER.job(_name(job))
    vertex = replace(blueprint.graph.vertices[name], edges=[Edge("FAILED", end="FAILED"), Edge("*")])
    graph = Graph(name, {name: vertex})
    execution = launch(TESTER, blueprint.name, parameters, new=True, inline=True, graph=graph)
    execution.steps.update(context=dict(context or {}))
    return replace(run_execution(execution, stop_after=stop_after, crash_after=crash_after), graph=graph)


class _Crash(Unwind):
    pass


def run_execution(execution: JobExecution, *, stop_after: int | None = None, crash_after: int | None = None) -> Run:
    """Run an execution that an operation made with `inline=True`, and those that were made to follow it.

    One that has to wait for an earlier run is left waiting. Call this again once that has run.
    """
    drain, committed = threading.Event(), count()

    def before_commit() -> None:
        chunks = next(committed)
        if chunks == crash_after:
            raise _Crash
        if chunks + 1 == stop_after:
            drain.set()

    if stop_after == 0:
        drain.set()
    try:
        run_here(execution, drain, before_commit)
    except _Crash:
        execution.steps.filter(token__isnull=False).update(lease_expires_at=Now() - timedelta(seconds=1))
        recovery.take_over(execution.pk)
    else:
        if drain.is_set():
            with suppress(Refusal):
                control.stop(TESTER, execution)
            run_here(execution, threading.Event())
    execution.refresh_from_db()
    previous = execution
    while not previous.is_live and (follower := follower_of(previous)):
        run_here(follower, threading.Event())
        follower.refresh_from_db()
        previous = follower
    return Run(execution)


def check_resumes(make_reader: Callable[[], Reader], size: int = 2) -> None:
    """Check that a new reader, opened at each checkpoint, gives what an unbroken one gives from there on."""
    unbroken = list(_chunks(make_reader(), None, size))
    if not unbroken:
        raise AssertionError("The reader gave no records, so nothing was checked.")
    for number, (_, checkpoint) in enumerate(unbroken, 1):
        expected = [record for records, _ in unbroken[number:] for record in records]
        resumed = [record for records, _ in _chunks(make_reader(), checkpoint, size) for record in records]
        if resumed != expected:
            raise AssertionError(
                f"Opened at {checkpoint!r}, after chunk {number}, the reader gave {len(resumed)} records "
                f"({resumed[:1]}…), but an unbroken one gives {len(expected)} ({expected[:1]}…)."
            )


def _chunks(reader: Reader, checkpoint: Any, size: int) -> Iterator[tuple[list[Any], Any]]:
    try:
        reader.open(checkpoint, OpenContext())
        while True:
            with transaction.atomic() if reader.reads_in_transaction else nullcontext():
                batch = reader.read(size)
            if batch is None or not batch.records:
                return
            if len(batch.records) > size:
                raise AssertionError(f"Asked for {size} records, the reader gave {len(batch.records)}.")
            records = [str(each) if isinstance(each, Exception) else fields_of(each) for each in batch.records]
            yield records, json.loads(json.dumps(batch.checkpoint))
    finally:
        reader.close()


def _name(job: type[Job] | str) -> str:
    return job if isinstance(job, str) else job._options.name
