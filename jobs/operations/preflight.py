"""Looks at the start of a launch's files, so that one which cannot be read is refused before anything is made."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import BadFile, JobError
from jobs.definition.graph import COMPLETED
from jobs.definition.job import Job
from jobs.definition.partitions import ByFile
from jobs.definition.steps import Step
from jobs.engine.chunks import doubles
from jobs.engine.chunks.feed import Feed
from jobs.engine.errors import StepError
from jobs.engine.rolled_back import open_rolled_back, plan_of
from jobs.operations.refusals import BadParameters
from jobs.parameters import arguments
from jobs.records.reader import Batch
from jobs.records.report import FileReport

MOST_FILES_CHECKED = 50


@dataclass(frozen=True, slots=True)
class FilePreview:
    """The first records of one file, as a step reads them."""

    step: str
    batch: Batch
    appends: bool
    reports: Sequence[FileReport]


def preview_files(job: Blueprint, stored: Mapping[str, Any]) -> list[FilePreview]:
    """Any other error than a file's own is left for the run to meet, which stores it with its traceback."""
    step = _certain_step(job)
    if step is None or not any(arguments.all_files(stored)):
        return []
    file_previews = []
    with suppress(StepError, JobError):
        values = arguments.decode(job, stored)
        for partition in plan_of(job, step, values)[:MOST_FILES_CHECKED]:
            with (
                blaming_files(stored),
                open_rolled_back(
                    job, step, values, context=starting_context(job, step), partition=partition
                ) as pipeline,
            ):
                if batch := Feed(pipeline.reader).take(doubles.FIRST_RECORDS):
                    file_previews.append(
                        FilePreview(step.name, batch, pipeline.writer.appends, pipeline.reader.reports())
                    )
    return file_previews


def starting_context(job: Blueprint, step: Step) -> dict[str, Any] | None:
    """Empty if nothing runs before the step, and otherwise unknown."""
    is_first = job.graph.start == step.name and not job.graph.hooks and job.job_class.before_step is Job.before_step
    return {} if is_first else None


@contextmanager
def blaming_files(stored: Mapping[str, Any]) -> Iterator[None]:
    """Turn the fault of a parameter's file into a refusal of that parameter."""
    try:
        yield
    except (StepError, BadFile) as raised:
        error = raised.error if isinstance(raised, StepError) else raised
        if isinstance(error, BadFile):
            for name, value in stored.items():
                if any(file["name"] == error.file for file in arguments.files_in(value)):
                    options = {name: error.read_option} if error.read_option else {}
                    raise BadParameters({name: str(error)}, code="bad_file", read_options=options) from None
        raise


def _certain_step(job: Blueprint) -> Step | None:
    """The first chunked step, if every run comes to it and no transition is there to handle its failure."""
    step = job.first_chunked_step
    if step is None or not (step.partitions is None or isinstance(step.partitions, ByFile)):
        return None
    for vertex in job.graph.steps:
        if any(edge.on != COMPLETED for edge in vertex.edges):
            return None
        if vertex.name == step.name:
            break
    return step
