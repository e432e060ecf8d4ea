"""Sends skipped records through their step again. A record is marked repaired in the transaction that writes it."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jobs.definition.policies import Skip
from jobs.definition.runtime import Setting
from jobs.engine.accounts import Accounts
from jobs.engine.chunk import ChunkResult
from jobs.engine.skips import causes_for, describe_skips
from jobs.models import JobExecution, Output, SkipCause, SkippedRecord, StepExecution
from jobs.models.skips import SkipQuerySet
from jobs.readers.base import Batch, Reader


class ReplayBatch(Batch):
    skipped: Sequence[SkippedRecord]


class ReplayReader(Reader):
    """Reads the records that were chosen for a replay, through the step's own reader's conversion."""

    def __init__(self, reader: Reader, step: StepExecution) -> None:
        self._reader = reader
        self._chosen = chosen_for(step).filter(step__partition_number=step.partition_number)

    def open(self, checkpoint: Any, setting: Setting) -> None:
        self._after = checkpoint or 0
        self._total = self._chosen.count()
        self._done = self._chosen.filter(pk__lte=self._after).count()

    def read(self, size: int) -> Batch | None:
        remaining = self._chosen.open().filter(pk__gt=self._after).order_by("id")
        rows = list(remaining.select_for_update(no_key=True, of=["self"])[:size])
        if not rows:
            return None
        rows = rows[: next((index for index, row in enumerate(rows) if row.source != rows[0].source), len(rows))]
        skipped = [row.as_skipped() for row in rows]
        self._after = rows[-1].pk
        self._done += len(rows)
        batch = ReplayBatch(
            self._reader.revive(skipped),
            self._after,
            progress=self._done / self._total,
            source=rows[0].source,
            lines=[row.line or 0 for row in rows],
            fields=lambda index: skipped[index].corrected,
            keys=lambda index: skipped[index].key,
        )
        batch.skipped = rows
        return batch


class ReplayAccounts(Accounts):
    def _skip_policy(self) -> Skip:
        """A record that fails again only stays open, so a replay has no limit and sets no chunk aside."""
        return replace(self._attempt.step.skip or Skip(0), limit=sys.maxsize, whole_chunk=False)

    def _store(self, result: ChunkResult) -> list[SkippedRecord]:
        assert isinstance(result.faults.batch, ReplayBatch)  # noqa: S101
        rows, execution = result.faults.batch.skipped, self._row.execution
        self._take_turn()
        done = {row.pk for index, row in enumerate(rows) if index not in result.faults.found}
        filtered = {rows[index].pk for index in result.filtered}
        for ids, note in ((done - filtered, ""), (filtered, "The processor filtered it out.")):
            records = SkippedRecord.objects.filter(pk__in=ids)
            records.close(SkippedRecord.State.REPAIRED, closed_by=execution.launched_by, note=note)
        if done - filtered and execution.original:
            later = [vertex.name for vertex in execution.original.graph.after(self._row.name)]
            Output.objects.filter(instance=execution.instance_id, step__in=later).update(out_of_date=True)
        return self._keep_open(result, rows)

    def _keep_open(self, result: ChunkResult, rows: Sequence[SkippedRecord]) -> list[SkippedRecord]:
        described = list(describe_skips(result, self._attempt.redact))
        causes = causes_for(self._row, {(said.cause, said.field) for _, _, said in described})
        failed = [rows[index] for index, _, _ in described]
        moves = Counter[int]()
        for row, (_, fault, said) in zip(failed, described, strict=True):
            moves[row.cause_id] -= 1
            row.cause_id, row.phase = causes[said.cause, said.field], fault.phase
            row.field, row.message = said.field, said.message
            moves[row.cause_id] += 1
        SkippedRecord.objects.bulk_update(failed, ["cause", "phase", "field", "message"], batch_size=200)
        SkipCause.tally(moves, into=SkippedRecord.State.OPEN)
        return failed


def chosen_for(step: StepExecution) -> SkipQuerySet:
    execution = step.execution
    first = JobExecution.objects.get(instance=execution.instance_id, series=execution.series, attempt=1)
    return SkippedRecord.objects.filter(replay=first, step__name=step.name)


def original_checkpoint(step: StepExecution) -> Any:
    """Where the step's own reader ended, which holds what it inferred about the file."""
    return _originals(step).filter(partition_number=step.partition_number).latest("id").checkpoint


def partitions_to_replay(step: StepExecution) -> list[StepExecution]:
    numbers = chosen_for(step).values("step__partition_number")
    originals = _originals(step).filter(partition_number__in=numbers).order_by("partition_number", "-id")
    return [
        StepExecution(partition_number=row.partition_number, partition=row.partition, partition_label=row.partition_label)
        for row in originals.distinct("partition_number")
    ]


def _originals(step: StepExecution) -> Any:
    return StepExecution.objects.filter(execution__instance=step.execution.instance_id, name=step.name, kind="chunked")
