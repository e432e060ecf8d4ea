"""Builds a step's pipeline, and opens its reader and writer."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import DEFAULT_DB_ALIAS

from jobs.definition.errors import CannotBeTried, DefinitionError
from jobs.definition.job import Job
from jobs.definition.runtime import OpenContext, Update
from jobs.definition.steps import Pipeline, Step
from jobs.engine.errors import during, is_unwinding
from jobs.models import Phase
from jobs.records.function import as_writer
from jobs.records.iterable import as_reader
from jobs.records.reader import Batch, Reader
from jobs.records.writer import Writer


@dataclass(slots=True)
class OpenPipeline:
    reader: Reader
    processor: Callable[[Any], Any] | None
    writer: Writer

    def after_commit(self) -> None:
        with during(Phase.READ):
            self.reader.after_commit()
        with during(Phase.WRITE):
            self.writer.after_commit()


@contextmanager
def open_pipeline(
    job: Job, step: Step, context: OpenContext, checkpoint: Any = None, *, read: bool = True
) -> Iterator[OpenPipeline]:
    with build_pipeline(job, step) as pipeline:
        start(pipeline, step, context, checkpoint, read=read)
        yield pipeline


@contextmanager
def build_pipeline(job: Job, step: Step) -> Iterator[OpenPipeline]:
    """Its reader and writer are not open yet, and are closed at the block's end."""
    with during(Phase.START):
        pipeline = _build(job, step)
    with closing(pipeline.writer), closing(pipeline.reader):
        yield pipeline


def start(pipeline: OpenPipeline, step: Step, context: OpenContext, checkpoint: Any, *, read: bool = True) -> None:
    with during(Phase.START):
        pipeline.writer.open(context)
    if read:
        with during(Phase.READ):
            if context.dry_run and pipeline.reader.consumes:
                name = type(pipeline.reader).__name__
                raise CannotBeTried(f"{name} can read each record only once, so its input cannot be tried or counted.")
            pipeline.reader.open(checkpoint, _for_reader(context, step, pipeline))


def may_update(step: Step, writer: Writer) -> bool:
    """The step's declaration, or else the safe answer for its writer."""
    return writer.may_update if step.updates is None else step.updates


def _for_reader(context: OpenContext, step: Step, pipeline: OpenPipeline) -> OpenContext:
    writer = pipeline.writer
    undeclared = [Update(DEFAULT_DB_ALIAS)] if step.exactly_once and writer.transactional else []
    own_code = pipeline.processor is not None or not writer.transactional
    return replace(context, updates=[*writer.updates, *undeclared], own_code=own_code)


def _build(job: Job, step: Step) -> OpenPipeline:
    pipeline = step.method(job)
    if not isinstance(pipeline, Pipeline):
        raise DefinitionError(
            f"The step {step.name} is chunked, so it has to return a Pipeline(reader=..., writer=...). "
            "For a step that is one function, use @tasklet()."
        )
    if inspect.iscoroutinefunction(pipeline.processor):
        raise DefinitionError("The processor is async. Wrap it in asgiref's async_to_sync, or use threads= instead.")
    writer = as_writer(pipeline.writer, transactional=step.exactly_once)
    return OpenPipeline(as_reader(pipeline.reader), pipeline.processor, writer)


class Feed:
    """Takes batches from a reader, reading the next one early when the writer has time to spare."""

    def __init__(self, reader: Reader, *, read_ahead: bool = True) -> None:
        self.seconds = 0.0
        """Spent on reading since the caller last set this to zero."""
        self._reader = reader
        self._reads_ahead = read_ahead and reader.reads_ahead and not reader.consumes
        self._size = 0
        self._ahead: list[Batch | BaseException | None] = []

    def take(self, size: int) -> Batch | None:
        self._size = size
        batch = self._ahead.pop() if self._ahead else self._read()
        with during(Phase.READ):
            if isinstance(batch, BaseException):
                raise batch
        return batch if batch and batch.records else None

    def prepare(self, size: int) -> None:
        """Read now, if the reader does not need the transaction that is about to begin."""
        self._size = size
        if not self._ahead and not self._reader.reads_in_transaction:
            self._ahead.append(self._read())

    def read_ahead(self) -> None:
        if self._reads_ahead and not self._ahead:
            self._ahead.append(self._read())

    def _read(self) -> Batch | BaseException | None:
        """An error is kept as a value, because it belongs to its own chunk and not to the one being written."""
        began = time.perf_counter()
        try:
            return self._reader.read(self._size)
        except BaseException as error:
            if is_unwinding(error):
                raise
            return error
        finally:
            self.seconds += time.perf_counter() - began
