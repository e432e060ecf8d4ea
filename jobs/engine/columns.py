"""Holds a step whose file lacks a column that the last good run had, before anything is written.

Its field would take its default in every record, as when a supplier has renamed the column.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from jobs.conflicts import Code, Conflict, Held, remedies_of_hold, waiver
from jobs.definition.steps import StepKind
from jobs.engine import expectations, readings
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.errors import StepError, during
from jobs.engine.rolled_back import open_rolled_back, plan_of
from jobs.models import Phase, StepExecution
from jobs.models.text import storable
from jobs.parameters import arguments
from jobs.records.report import FileReport
from jobs.records.text import listing


@dataclass(frozen=True, slots=True)
class UsualColumns:
    step: str
    execution: int
    """The last good run."""
    fields: Sequence[str]

    @classmethod
    def find(cls, job_name: str, non_file_identity: str, step: str) -> Self | None:
        last = expectations.last_good(job_name, non_file_identity, step, having="columns")
        return cls(step, last["execution"], last["columns"]) if last and last["columns"] else None

    def lacking_in(self, report: FileReport) -> list[str]:
        """A field that the job no longer has is not missed."""
        if report.columns is None:
            return []
        unfilled = set(self.fields) - set(map(storable, report.columns)) if report.takes_all else set(report.absent)
        return [field for field in self.fields if field in unfilled]

    def conflict(self, report: FileReport) -> Conflict:
        absent = self.lacking_in(report)
        unused = (
            [name for name in report.columns or () if name not in self.fields] if report.takes_all else report.unused
        )
        others = f" {'New' if report.takes_all else 'Unused'} columns: {listing(unused)}." if unused else ""
        where = f"{report.name}, sheet {listing([report.sheet])}," if report.sheet else report.name
        message = (
            f"{where} has no column for {listing(absent)}. The last good run, #{self.execution}, had "
            f"{'them' if absent[1:] else 'one'}.{others} Bring a file with the usual headings."
        )
        facts = {
            "step": self.step,
            "file": report.name,
            "absent": absent,
            "unused": unused,
            "last_good": self.execution,
        }
        return Conflict(Code.MISSING_COLUMN, message, [waiver(Code.MISSING_COLUMN)], facts=facts)


def check(attempt: Attempt, pipeline: OpenPipeline) -> None:
    """For a step or a partition that has just been opened."""
    row = attempt.row
    if pipeline.reader.input_files and (usual := _usual(attempt, row.name)):
        with during(Phase.READ):
            if lacking := _lacking(attempt, usual, pipeline.reader.look_ahead()):
                attempt.declare(updates=bool(pipeline.writer.updates or attempt.step.updates))
                raise _held(attempt, usual, lacking, row.partition_number)


def check_partitions(attempt: Attempt, partitions: Iterable[StepExecution]) -> None:
    """Before any of them runs. One that cannot be opened from here is checked when its turn comes."""
    if usual := _usual(attempt, attempt.row.name):
        trial, open_context = attempt.another(), replace(attempt.open_context, dry_run=True)
        for partition in partitions:
            lacking = []
            with suppress(StepError), trial.built(partition) as pipeline:
                if pipeline.reader.input_files:
                    pipeline.reader.open(None, open_context)
                    lacking = _lacking(attempt, usual, pipeline.reader.look_ahead())
            if lacking:
                raise _held(attempt, usual, lacking, partition.partition_number)


def check_ahead(attempt: Attempt) -> None:
    """An earlier step or a listener may well empty the table, so a launch's files are checked before any runs."""
    job, stored = attempt.blueprint, attempt.row.execution.parameters
    step = expectations.step_ahead(attempt, lambda step: step.kind == StepKind.CHUNKED)
    launched = {file["sha256"] for file in arguments.all_files(stored)} if step else set()
    if not (step and launched and (usual := _usual(attempt, step.name))):
        return
    values, lacking, number = arguments.decode(job, stored), [], 0
    with suppress(StepError):
        for number, planned in enumerate(plan_of(job, step, values), 1 if step.partitions else 0):  # noqa: B007
            with open_rolled_back(job, step, values, context=None, partition=planned) as pipeline:
                if {file.sha256 for file in pipeline.reader.input_files} <= launched:
                    lacking = _lacking(attempt, usual, pipeline.reader.look_ahead())
            if lacking:
                break
    if lacking:
        raise _held(attempt, usual, lacking, number)


def _usual(attempt: Attempt, step: str) -> UsualColumns | None:
    """None where there is nothing to ask: a replay and a repeated run read files that were accepted before."""
    execution = attempt.row.execution
    if execution.is_replay or execution.instance.repeats or Code.MISSING_COLUMN in execution.waived:
        return None
    return UsualColumns.find(execution.job_name, execution.instance.non_file_identity, step)


def _lacking(attempt: Attempt, usual: UsualColumns, reports: Iterable[FileReport]) -> list[FileReport]:
    lacking = []
    for report in reports:
        attempt.claim.heed_requests()
        if usual.lacking_in(report):
            lacking.append(report)
    return lacking


def _held(attempt: Attempt, usual: UsualColumns, lacking: Sequence[FileReport], partition_number: int) -> Held:
    """The run's page shows each of the files."""
    with attempt.claim.transaction():
        readings.save(attempt, lacking, usual.step, partition_number)
    conflict = usual.conflict(lacking[0])
    more = f" {len(lacking) - 1:,} more of the files or sheets lack a column too." if lacking[1:] else ""
    remedies = remedies_of_hold(Code.MISSING_COLUMN, attempt.row.execution)
    return Held(replace(conflict, message=conflict.message + more, remedies=remedies))
