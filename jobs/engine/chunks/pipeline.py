"""Builds a step's pipeline, and opens its reader and writer."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import DEFAULT_DB_ALIAS

from jobs.definition.errors import CannotBeTried, DefinitionError
from jobs.definition.job import Job
from jobs.definition.runtime import OpenContext, Update
from jobs.definition.steps import Pipeline, Step
from jobs.engine.errors import during
from jobs.models import Phase
from jobs.records.function import as_writer
from jobs.records.iterable import as_reader
from jobs.records.reader import Reader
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
