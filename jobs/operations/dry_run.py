"""Takes a job's first records through read, process and write, and rolls it all back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from jobs.conflicts import Conflict
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import CannotBeTried
from jobs.definition.runtime import Counts, Skipped
from jobs.definition.steps import Step
from jobs.engine.chunks.faults import all_bad
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.chunks.skips import describe_skips
from jobs.engine.errors import StepError, during, is_lock_timeout
from jobs.engine.expectations import Tally
from jobs.engine.failures import failure_of
from jobs.engine.rolled_back import can_be_rolled_back, open_for_trial, plan_of, rolled_back_transaction, work_through
from jobs.models import Failure, JobExecution, Phase
from jobs.operations import identity, preflight
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import staging
from jobs.operations.launch import plan_launch
from jobs.operations.refusals import Refusal
from jobs.operations.reports import records
from jobs.parameters import arguments
from jobs.parameters.secrets import Redactor
from jobs.records.reader import Batch

RECORDS = 1_000
"""Of each file, and of each partition."""
MOST_PARTS = preflight.MOST_FILES_CHECKED


@dataclass(slots=True)
class DryRun:
    step: Step
    counts: Counts = field(default_factory=Counts)
    bad: list[Skipped] = field(default_factory=list)
    """Every bad record among those read, whether or not the step may skip it."""
    failure: Failure | None = None
    """An error that no step could skip. It is not saved."""
    refusals: Sequence[Conflict] = ()
    holds: list[Conflict] = field(default_factory=list)
    restarts: JobExecution | None = None
    skips: int = 0
    """What would count against the limit: records, or chunks where they are skipped whole."""
    likely_skips: float = 0
    """The same for the whole input, if the rest of each file is like its start."""
    sound_in_bad_chunks: int = 0
    """Where chunks are skipped whole, the records that would be skipped only for being in one."""
    parts: int = 0
    """How many files or partitions were begun."""
    is_whole: bool = True
    """Whether it took all of the step's input."""

    @property
    def is_over_limit(self) -> bool:
        return self.skips > (self.step.skip.limit if self.step.skip else 0)

    @property
    def would_stop(self) -> bool:
        """Whether a launch would be refused, be held or fail."""
        return bool(self.refusals or self.holds or self.failure or self.is_over_limit)

    def verdicts(self) -> Iterator[str]:
        """What a launch would come to. The failure and the conflicts say the rest themselves."""
        if self.refusals:
            yield "A launch would be refused."
        elif self.restarts:
            yield f"A launch would restart {self.restarts}{', and may not get through' * self.would_stop}."
            yield "The dry run began at the start, so records that are already loaded may count as bad."
        else:
            if self.would_stop:
                yield "A launch would be held." if self.holds else "A launch would fail."
            if self.skips:
                yield from self._about_skips()

    def _about_skips(self) -> Iterator[str]:
        if (skip := self.step.skip) is None:
            yield "The step allows no skips."
            return
        what = f"{self.skips:,} {'chunk' if skip.whole_chunk else 'record'}{'s' * (self.skips != 1)}"
        yield f"It would skip {'' if self.is_whole else 'at least '}{what}, and the limit is {skip.limit:,}."
        if self.sound_in_bad_chunks:
            yield f"Chunks are skipped whole, so it would also skip {records(self.sound_in_bad_chunks)} with no fault."
        if not self.would_stop and (likely := int(float(f"{self.likely_skips:.2g}"))) > skip.limit:
            yield f"At this rate the whole input has about {likely:,}, so a launch would probably fail."

    @property
    def extent(self) -> str:
        if self.is_whole and not self.failure:
            return "It took all of the step's input, and kept nothing."
        of = f" of {self.parts:,} files or partitions" if self.parts > 1 else ""
        return f"It took only the first records{of}, so more may be bad. Nothing was kept."

    def document(self, job_name: str) -> dict[str, Any]:
        return {
            "job": job_name,
            "step": self.step.name,
            **asdict(self.counts),
            "would_stop": self.would_stop,
            "whole_input": self.is_whole and not self.failure,
            "bad_records": [{"file": bad.source, "line": bad.line, "message": bad.message} for bad in self.bad],
            "failure": self.failure and str(self.failure),
            "conflicts": [conflict.document() for conflict in (*self.refusals, *self.holds)],
        }


def dry_run(actor: Actor, job_name: str, values: Mapping[str, Any]) -> DryRun:
    actor.require(Permission.OPERATE)
    actor.require(Permission.VIEW_RECORDS)
    job = actor.job(job_name)
    if job.first_chunked_step is None:
        raise Refusal(f"{job.name} has no step that reads records, so it has no dry run.", code="no_dry_run")
    plan = plan_launch(actor, job.name, values)
    refusals = plan.refusal.conflicts if plan.refusal else ()
    outcome = DryRun(job.first_chunked_step, refusals=refusals, restarts=plan.restarts)
    with staging(actor, in_place=True) as files:
        stored = Binding(job, values, files).bind(pass_over_loaded=not plan.refusal)
        redact = arguments.redactor(stored)
        try:
            with preflight.blaming_files(stored):
                _try(job, arguments.decode(job, stored), outcome, redact)
        except StepError as problem:
            if isinstance(problem.error, Refusal):
                raise problem.error from None
            if isinstance(problem.error, CannotBeTried):
                raise Refusal(str(problem.error), code="no_dry_run") from None
            if is_lock_timeout(problem.error):
                message = "Other work holds rows that the dry run needs, and it waits for no lock. Try again later."
                raise Refusal(message, code="no_dry_run") from None
            outcome.failure = failure_of(problem, redact, job.name, outcome.step.name)
        outcome.holds += _short_inputs(job, stored)
    actor.audit("dry run", job_name=job.name)
    return outcome


def _short_inputs(job: Blueprint, stored: Mapping[str, Any]) -> Iterator[Conflict]:
    for step in job.steps.values():
        tally = Tally(step, job.name, identity.non_file_identity_of(job, stored), lambda: None)
        if tally.is_short and tally.count_ahead(job, stored, preflight.starting_context(job, step)) and tally.is_short:
            yield tally.conflict()


def _try(job: Blueprint, values: Mapping[str, Any], outcome: DryRun, redact: Redactor) -> None:
    step, partitions = outcome.step, plan_of(job, outcome.step, values)
    outcome.is_whole = len(partitions) <= MOST_PARTS
    with rolled_back_transaction(job, values):
        for partition in partitions[:MOST_PARTS]:
            with open_for_trial(job, step, values, preflight.starting_context(job, step), partition) as pipeline:
                if not can_be_rolled_back(step, pipeline):
                    message = f"The step {step.name} has effects that cannot be rolled back, so it has no dry run."
                    raise Refusal(message, code="no_dry_run")
                skips_before, share = outcome.skips, 1.0
                for batch in _first_batches(pipeline, outcome):
                    _try_batch(pipeline, batch, outcome, redact)
                    if len(pipeline.reader.input_files) <= 1:  # Among several, progress counts what was passed over.
                        share = batch.progress or 1.0
                outcome.likely_skips += (outcome.skips - skips_before) / share


def _first_batches(pipeline: OpenPipeline, outcome: DryRun) -> Iterator[Batch]:
    feed, source, taken = Feed(pipeline.reader, read_ahead=False), None, 0
    while batch := feed.take(min(RECORDS - taken, outcome.step.size or RECORDS)):
        if batch.source != source:
            source, taken = batch.source, 0
            if outcome.parts == MOST_PARTS:
                outcome.is_whole = False
                return
            outcome.parts += 1
        yield batch
        if (taken := taken + len(batch.records)) >= RECORDS:
            # Progress runs a buffer ahead of the records.
            outcome.is_whole, taken = outcome.is_whole and batch.progress == 1 and not feed.take(1), 0
            with during(Phase.READ):
                if not pipeline.reader.skip_to_next_file():
                    return


def _try_batch(pipeline: OpenPipeline, batch: Batch, outcome: DryRun, redact: Redactor) -> None:
    result = work_through(pipeline, outcome.step, batch, outcome.counts.read)
    faults = result.faults
    outcome.counts += result.counts
    outcome.skips += replace(faults, policy=outcome.step.skip).cost
    if faults.found and outcome.step.skip and outcome.step.skip.whole_chunk:
        outcome.sound_in_bad_chunks += result.counts.read - result.counts.skipped
    if batch.all_bad and outcome.step.skip:
        conflict = all_bad(outcome.step.name, faults)
        outcome.holds.append(replace(conflict, message=redact(conflict.message)))
    for index, fault, said in describe_skips(result, redact):
        fields = redact.fields(faults.fields(index))
        outcome.bad.append(Skipped(batch.source, faults.line(index), fields, fault.phase, said.field, said.message))
