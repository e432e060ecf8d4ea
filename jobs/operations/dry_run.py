"""Takes a job's first records through read, process and write, and rolls it all back."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.policies import Skip
from jobs.definition.runtime import Counts, Skipped
from jobs.definition.steps import Step
from jobs.engine import arguments
from jobs.engine.chunks.chunk import ChunkWork
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.pipeline import Feed, OpenPipeline
from jobs.engine.chunks.processing import Processing
from jobs.engine.chunks.skips import describe_skips
from jobs.engine.chunks.writing import Writing
from jobs.engine.conflicts import Conflict
from jobs.engine.errors import StepError
from jobs.engine.failures import failure_of
from jobs.engine.rehearsal import NeedsEarlierSteps, plan_of, rehearse
from jobs.engine.secrets import Redactor
from jobs.models import Failure
from jobs.operations import preflight
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import staging
from jobs.operations.launch import plan_launch
from jobs.operations.refusals import BadParameters, Refusal

RECORDS = 1_000
LOCK_NOT_AVAILABLE = "55P03"


@dataclass(slots=True)
class DryRun:
    step: str
    skip_limit: int | None
    counts: Counts = field(default_factory=Counts)
    bad: list[Skipped] = field(default_factory=list)
    """Every bad record among those read, whether or not the step may skip it."""
    failure: Failure | None = None
    """An error that no step could skip. It is not saved."""
    conflicts: Sequence[Conflict] = ()
    """What a launch with the same values would meet."""
    skips: int = 0
    """What would count against the limit: records, or chunks where they are skipped whole."""

    @property
    def is_over_limit(self) -> bool:
        return self.skips > (self.skip_limit or 0)

    def document(self, job_name: str) -> dict[str, Any]:
        return {
            "job": job_name,
            "step": self.step,
            **asdict(self.counts),
            "bad_records": [{"file": bad.source, "line": bad.line, "message": bad.message} for bad in self.bad],
            "failure": self.failure and str(self.failure),
            "conflicts": [conflict.document() for conflict in self.conflicts],
        }


def dry_run(actor: Actor, job_name: str, values: Mapping[str, Any]) -> DryRun:
    actor.require(Permission.OPERATE)
    actor.require(Permission.VIEW_RECORDS)
    job = actor.job(job_name)
    step = job.first_chunked_step
    if step is None:
        raise Refusal(f"{job.name} has no step that reads records, so it has no dry run.", code="no_dry_run")
    outcome = DryRun(step.name, step.skip.limit if step.skip else None)
    with staging(actor, in_place=True) as files:
        stored = Binding(job, values, files).bind()
        redact = arguments.redactor(stored)
        try:
            with preflight.blaming_files(stored):
                _try(job, step, arguments.decode(job, stored), outcome, redact)
        except StepError as problem:
            if isinstance(problem.error, Refusal):
                raise problem.error from None
            if isinstance(problem.error, NeedsEarlierSteps):
                raise Refusal(str(problem.error), code="no_dry_run") from None
            if getattr(problem.error.__cause__, "sqlstate", None) == LOCK_NOT_AVAILABLE:
                message = "Other work holds rows that the dry run needs, and it waits for no lock. Try again later."
                raise Refusal(message, code="no_dry_run") from None
            outcome.failure = failure_of(problem, redact)
    with suppress(BadParameters):  # The dry run has met a file's fault itself.
        refusal = plan_launch(actor, job.name, values).refusal
        outcome.conflicts = refusal.conflicts if refusal else ()
    actor.audit("dry run", job_name=job.name)
    return outcome


def _try(job: Blueprint, step: Step, values: Mapping[str, Any], outcome: DryRun, redact: Redactor) -> None:
    context = preflight.starting_context(job, step)
    for partition in plan_of(job, step, values)[:1]:
        with rehearse(job, step, values, context=context, partition=partition) as pipeline:
            # A step may declare itself exactly-once because its effects can be repeated, but they cannot be undone.
            if step.side_effects or not pipeline.writer.transactional or step.exactly_once:
                message = f"The step {step.name} has effects that cannot be rolled back, so it has no dry run."
                raise Refusal(message, code="no_dry_run")
            _work_through(pipeline, step, outcome, redact)


def _work_through(pipeline: OpenPipeline, step: Step, outcome: DryRun, redact: Redactor) -> None:
    feed = Feed(pipeline.reader, read_ahead=False)
    processing = Processing(pipeline.processor, None) if pipeline.processor else None
    work = ChunkWork(feed, processing, Writing(pipeline.writer))
    policy = replace(step.skip or Skip(0), limit=sys.maxsize, whole_chunk=False)
    while (left := RECORDS - outcome.counts.read) and (batch := feed.take(min(left, step.size or left))):
        faults = Faults(batch, outcome.counts.read, policy, 0)
        result = work.run(faults)
        outcome.counts += result.counts
        outcome.skips += replace(faults, policy=step.skip).cost
        for index, fault, said in describe_skips(result, redact):
            fields = redact.fields(faults.fields(index))
            outcome.bad.append(Skipped(batch.source, faults.line(index), fields, fault.phase, said.field, said.message))
