"""Accounts for each chunk's records in the repository, inside the chunk's transaction."""

from dataclasses import replace
from typing import Any

from django.db.models import F

from jobs.conflicts import Code, Held, remedies_of_hold
from jobs.definition.policies import Skip
from jobs.definition.runtime import Skipped
from jobs.engine import readings
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.chunk import ChunkResult
from jobs.engine.chunks.doubles import DoubleGuard
from jobs.engine.chunks.faults import Faults, all_bad
from jobs.engine.chunks.ledger import STEP_COLUMNS, Ledger
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.chunks.receipts import StoredReceipts
from jobs.engine.chunks.skips import store_skips
from jobs.engine.context import require_json
from jobs.engine.errors import EngineError, describe, during
from jobs.engine.log import logger
from jobs.models import ChunkEntry, Phase, StepExecution
from jobs.models.steps import COUNTS
from jobs.records.reader import Batch


class Accounts:
    def __init__(self, attempt: Attempt, pipeline: OpenPipeline, receipts: StoredReceipts) -> None:
        self._attempt = attempt
        self._row = attempt.row
        self._receipts = receipts
        self._parent = StepExecution.objects.filter(pk=self._row.parent_id or 0)
        self._ledger = Ledger(attempt.claim)
        self._reader, self._writer = pipeline.reader, pipeline.writer
        guarded = self._row.appends and not self._row.execution.is_replay
        self._guard = DoubleGuard(attempt.blueprint, self._row) if guarded else None
        self._policy = self._skip_policy()
        self._counter = "skipped_chunks" if self._policy and self._policy.whole_chunk else "skipped"
        self._used_elsewhere = self._siblings_skips()
        self._before_chunk, self._after_write, self._after_chunk, self._on_skip = map(
            attempt.listener, ("before_chunk", "after_write", "after_chunk", "on_skip")
        )
        self._uncommitted: list[ChunkEntry] = []

    def begin_chunk(self, batch: Batch) -> Faults:
        with during(Phase.READ):
            require_json(batch.checkpoint, "The reader's checkpoint")
            if self._guard and batch.source:
                self._guard.before_chunk(batch)
        if self._before_chunk:
            self._before_chunk(self._row.name)
        return Faults(batch, self._row.read, self._policy, self._used_elsewhere + getattr(self._row, self._counter))

    def save_chunk(self, result: ChunkResult) -> None:
        claim, runtime = self._attempt.claim, self._attempt.runtime
        if result.set_aside:
            runtime.roll_back()
        self._hold_if_all_bad(result.faults)
        skipped = self._store(result)
        if self._guard:
            self._guard.after_chunk(result.faults.found)
        if self._on_skip:
            for record in skipped:
                self._on_skip(self._row.name, record)
        if self._after_write and (written := result.written):
            self._after_write(self._row.name, written)
        if self._after_chunk:
            self._after_chunk(self._row.name, result.counts)
        with during(Phase.FINISH):
            runtime.outputs.save()
            runtime.outputs.unsaved.clear()
            vars(self._row).update(runtime.state())
        self._receipts.settle()
        readings.save(self._attempt, self._reader.reports())
        entry = self._count(result)
        if self._attempt.step.atomic:
            self._uncommitted.append(ChunkEntry(step_id=self._row.pk, **entry))
            claim.uncommitted_progress = {"progress": self._row.progress, "read_pending": self._row.read}
        else:
            self._ledger.record(entry)

    def check_written_count(self) -> None:
        held, written = self._writer.records_held(), self._row.written
        if held is not None and held != written:
            raise EngineError(
                f"The step has written {written:,} records, but its output holds {held:,}. Its writer or its outputs "
                "have changed since it began. Put them back and restart, or abandon this run.",
                cause="The output does not hold what was written",
            )

    def close_step(self) -> dict[str, Any]:
        """The last changes to the step's row, with what an atomic step has held back for its one commit."""
        readings.save(self._attempt, self._reader.reports())
        changes = {"columns": readings.steady_columns(self._row)} if self._reader.input_files else {}
        if not self._uncommitted:
            return changes
        ChunkEntry.objects.bulk_create(self._uncommitted, batch_size=1000)
        return changes | {column: getattr(self._row, column) for column in STEP_COLUMNS}

    def _hold_if_all_bad(self, faults: Faults) -> None:
        """Skips are for the odd record. With all of a file's set aside, the run would complete having done nothing."""
        execution = self._row.execution
        if faults.batch.all_bad and Code.ALL_BAD not in execution.waived:
            remedies = remedies_of_hold(Code.ALL_BAD, execution)
            with during(Phase.READ):
                raise Held(replace(all_bad(self._row.name, faults), remedies=remedies))

    def _skip_policy(self) -> Skip | None:
        declared, raised = self._attempt.step.skip, self._row.execution.skip_limits.get(self._row.name)
        return declared if raised is None else replace(declared or Skip(0), limit=raised)

    def _siblings_skips(self) -> int:
        if self._row.parent_id is None or self._policy is None:
            return 0
        used: int = self._parent.values_list("partition_skips", flat=True).get() - getattr(self._row, self._counter)
        return used

    def _lock_parent(self) -> None:
        """Partitions commit their skips one at a time, so that together they cannot pass the limit."""
        if self._row.parent_id:
            self._parent.select_for_update(no_key=True).exists()

    def _store(self, result: ChunkResult) -> list[Skipped]:
        if not result.faults.found:
            return []
        self._lock_parent()
        self._used_elsewhere = self._siblings_skips()
        result.faults.check_limit(self._used_elsewhere + getattr(self._row, self._counter))
        skipped = store_skips(self._row, self._row.chunks + 1, result, self._attempt.redact)
        if self._row.parent_id:
            self._parent.update(partition_skips=F("partition_skips") + result.faults.cost)
        what = "set aside whole" if result.set_aside else f"{len(skipped):,} skipped"
        logger.info("chunk %s: %s", f"{self._row.chunks + 1:,}", what)
        return skipped

    def _count(self, result: ChunkResult) -> dict[str, Any]:
        """Add the chunk to the step's row in memory, and return its entry's fields."""
        row, faults, counts = self._row, result.faults, result.counts
        batch = faults.batch
        for name in COUNTS:
            setattr(row, name, getattr(row, name) + getattr(counts, name))
        row.chunks += 1
        row.skipped_chunks += faults.cost if faults.whole_chunk else 0
        row.retries += result.retries
        row.read_seconds += result.read_seconds
        row.process_seconds += result.process_seconds
        row.write_seconds += result.write_seconds
        row.checkpoint, row.progress = self._attempt.redact.sealed(batch.checkpoint), batch.progress
        row.source, row.next_line = batch.source, batch.next_line
        row.write_method = self._writer.method or row.write_method
        cause = describe(faults.found[min(faults.found)].error).cause if result.set_aside else ""
        return {
            "number": row.chunks,
            "outcome": ChunkEntry.Outcome.SKIPPED if result.set_aside else ChunkEntry.Outcome.COMMITTED,
            "source": batch.source,
            "first_line": faults.line(0),
            "last_line": faults.line(counts.read - 1),
            "retries": result.retries,
            "cause": self._attempt.redact(cause),
            "seconds": result.read_seconds + result.process_seconds + result.write_seconds,
            **{name: getattr(counts, name) for name in COUNTS},
        }
