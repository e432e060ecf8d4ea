"""Tries a corrected record as a replay would, and keeps nothing."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jobs.definition.errors import BadRecord, JobError
from jobs.definition.runtime import Skipped
from jobs.definition.steps import Step
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.errors import StepError, describe, is_lock_timeout
from jobs.engine.replay.records import revive
from jobs.engine.rolled_back import NeedsEarlierSteps, can_be_rolled_back, open_rolled_back, work_through
from jobs.models import JobExecution, Phase, SkippedRecord, StepExecution
from jobs.models.merging import edits_for
from jobs.models.steps import last_attempts
from jobs.operations.access import Actor, Permission
from jobs.parameters import arguments
from jobs.records.reader import Batch


class Result(enum.StrEnum):
    WRITTEN = enum.auto()
    FILTERED = enum.auto()
    REFUSED = enum.auto()
    CONVERTS = enum.auto()
    """The rest of the step cannot be tried."""
    UNKNOWN = enum.auto()


@dataclass(frozen=True, slots=True)
class Trial:
    result: Result
    fault: str = ""


def try_record(actor: Actor, record: SkippedRecord, changes: Mapping[str, str]) -> Trial:
    actor.require(Permission.VIEW_RECORDS)
    actor.require(Permission.OPERATE)
    row = record.step
    run = JobExecution.objects.run_of(record.instance_id)
    job = actor.job(run.job_name)
    if (step := job.steps.get(row.name)) is None:
        return Trial(Result.UNKNOWN)
    attempts = StepExecution.objects.filter(execution__instance=run.instance_id, name=row.name, kind=row.kind)
    checkpoint = attempts.filter(partition_number=row.partition_number).latest("id").checkpoint
    steps = sorted(last_attempts(run).values(), key=lambda step: step.pk)
    context = {key: value for each in steps for key, value in each.context.items()}
    skipped = record.as_skipped()
    skipped = replace(skipped, edits=edits_for(record, {**skipped.corrected, **changes}))
    try:
        values = arguments.decode(job, run.parameters)
        with open_rolled_back(
            job, step, values, context=context, partition=row.partition, checkpoint=checkpoint
        ) as pipeline:
            trial = _try(pipeline, step, skipped, run)
    except JobError:
        return Trial(Result.UNKNOWN)
    except StepError as problem:
        if problem.phase not in (Phase.PROCESS, Phase.WRITE):
            return Trial(Result.UNKNOWN)
        if is_lock_timeout(problem.error) or isinstance(problem.error, NeedsEarlierSteps):
            return Trial(Result.CONVERTS)
        trial = Trial(Result.REFUSED, f"A replay would fail. {describe(problem.error).message}")
    return replace(trial, fault=arguments.redactor(run.parameters)(trial.fault))


def _try(pipeline: OpenPipeline, step: Step, skipped: Skipped, run: JobExecution) -> Trial:
    (revived,) = revive(pipeline.reader, [skipped], run.parameters)
    if isinstance(revived, BadRecord):
        return Trial(Result.REFUSED, describe(revived).message)
    if step.has_costly_calls or not can_be_rolled_back(step, pipeline):
        return Trial(Result.CONVERTS)
    result = work_through(pipeline, step, Batch([revived], None, keys=lambda _: skipped.key))
    if fault := result.faults.found.get(0):
        return Trial(Result.REFUSED, describe(fault.error).message)
    return Trial(Result.FILTERED if result.filtered else Result.WRITTEN)
