"""Builds a step's pipeline away from any execution, to check, preview, compare or dry-run a file. Nothing is kept."""

import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from django.db import connection, transaction
from django.utils import timezone

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import CannotBeTried
from jobs.definition.files import InputFile
from jobs.definition.policies import Skip
from jobs.definition.runtime import OpenContext, OutputFile, Part, StepResult
from jobs.definition.steps import Step
from jobs.engine.chunks.chunk import ChunkResult, ChunkWork
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.pipeline import OpenPipeline, build_pipeline, open_pipeline
from jobs.engine.chunks.processing import Processing
from jobs.engine.chunks.writing import Writing
from jobs.engine.context import Context
from jobs.engine.errors import during
from jobs.models import Phase
from jobs.parameters.secrets import Redactor, blanking_logs
from jobs.records.reader import Batch


class NeedsEarlierSteps(CannotBeTried):
    def __init__(self) -> None:
        super().__init__("The step depends on what earlier steps produce, so it cannot be tried by itself.")


@dataclass(frozen=True, slots=True)
class NoOutput:
    name: str

    def add_part(self, data: bytes, records: int, summary: Any) -> None:
        pass

    def records_held(self) -> int:
        return 0

    def append(self, content: bytes | str) -> None:
        pass

    def as_input(self) -> InputFile:
        raise NeedsEarlierSteps

    def publish(self, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        pass

    def write(self, content: bytes | str) -> None:
        pass

    def open(self) -> BinaryIO:
        raise NeedsEarlierSteps


class TrialRuntime:
    """A runtime that stores nothing. `context` is None where earlier steps would have filled it."""

    def __init__(self, context: Mapping[str, Any] | None) -> None:
        self._context = None if context is None else Context(context, {})
        self.partition: Any = None
        self.exit_code = ""

    @property
    def context(self) -> MutableMapping[str, Any]:
        if self._context is None:
            raise NeedsEarlierSteps
        return self._context

    def output(self, name: str) -> OutputFile:
        return NoOutput(name)

    def result(self, step: str) -> StepResult:
        raise NeedsEarlierSteps

    def stop_if_asked(self) -> None:
        pass


@contextmanager
def rolled_back_transaction(blueprint: Blueprint, values: Mapping[str, Any]) -> Iterator[None]:
    redact = Redactor(values[name] for name, parameter in blueprint.parameters.items() if parameter.secret)
    with during(Phase.START), timezone.override(blueprint.time_zone), blanking_logs(redact), transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '50ms'")
        try:
            yield
        finally:
            transaction.set_rollback(True)


@contextmanager
def open_rolled_back(
    blueprint: Blueprint,
    step: Step,
    values: Mapping[str, Any],
    *,
    context: Mapping[str, Any] | None,
    partition: Any = None,
    checkpoint: Any = None,
    opened: bool = True,
) -> Iterator[OpenPipeline]:
    """Open the step's pipeline, for the planned `partition` if it has them, in a transaction that is rolled back."""
    with (
        rolled_back_transaction(blueprint, values),
        open_for_trial(blueprint, step, values, context, partition, checkpoint, opened=opened) as pipeline,
    ):
        yield pipeline


@contextmanager
def open_for_trial(
    blueprint: Blueprint,
    step: Step,
    values: Mapping[str, Any],
    context: Mapping[str, Any] | None,
    partition: Any,
    checkpoint: Any = None,
    *,
    opened: bool = True,
) -> Iterator[OpenPipeline]:
    """Inside `rolled_back_transaction`, so that each partition finds what the earlier ones wrote."""
    runtime = TrialRuntime(context)
    job = blueprint.job_class(runtime, values)
    open_context = OpenContext(time_zone=blueprint.time_zone, dry_run=True)
    partition, checkpoint = Redactor().unsealed([partition, checkpoint])
    if step.partitions:
        runtime.partition = step.partitions.value(job, partition)
    with open_pipeline(job, step, open_context, checkpoint) if opened else build_pipeline(job, step) as pipeline:
        yield pipeline


def can_be_rolled_back(step: Step, pipeline: OpenPipeline) -> bool:
    """A step may declare itself exactly-once because its effects can be repeated, but they cannot be undone."""
    return pipeline.writer.transactional and not (step.side_effects or step.exactly_once)


def work_through(pipeline: OpenPipeline, step: Step, batch: Batch, position: int = 0) -> ChunkResult:
    """Process and write a batch as the step would, but with no limit to its skips."""
    processing = Processing(pipeline.processor, None) if pipeline.processor else None
    work = ChunkWork(Feed(pipeline.reader, read_ahead=False), processing, Writing(pipeline.writer))
    policy = replace(step.skip or Skip(0), limit=sys.maxsize, whole_chunk=False)
    return work.run(Faults(batch, position, policy, 0))


def plan_of(blueprint: Blueprint, step: Step, values: Mapping[str, Any]) -> list[Any]:
    """The step's partitions as they would be planned now. A step without them counts as one."""
    if step.partitions is None:
        return [None]
    with rolled_back_transaction(blueprint, values):
        return list(step.partitions.plan(blueprint.job_class(TrialRuntime(None), values)))
