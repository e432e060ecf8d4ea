"""One chunk's way from the reader's batch to the writer. Nothing here touches the repository."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from jobs.definition.errors import BadRecord
from jobs.definition.runtime import Counts
from jobs.engine.chunks.faults import Faults, SetAside
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.processing import Processing
from jobs.engine.chunks.savepoints import savepoint
from jobs.engine.chunks.writing import Writing
from jobs.engine.errors import during
from jobs.models import Phase
from jobs.records.columns import Columns
from jobs.records.writer import Chunk


@dataclass(slots=True)
class ChunkResult:
    faults: Faults
    filtered: Sequence[int] = ()
    set_aside: bool = False
    processed: Sequence[Any] = ()
    """What the writer was given."""
    indexes: Sequence[int] = ()
    """Where each of those stands in the batch."""
    retries: int = 0
    read_seconds: float = 0.0
    process_seconds: float = 0.0
    write_seconds: float = 0.0

    @property
    def skipped(self) -> Sequence[int]:
        return range(len(self.faults.batch.records)) if self.set_aside else sorted(self.faults.found)

    @property
    def written(self) -> list[Any]:
        pairs = () if self.set_aside else zip(self.indexes, self.processed, strict=True)
        unwritten = {*self.faults.found, *self.filtered}
        return [record for index, record in pairs if index not in unwritten]

    @property
    def counts(self) -> Counts:
        read, filtered, skipped = len(self.faults.batch.records), len(self.filtered), len(self.skipped)
        return Counts(read, read - filtered - skipped, filtered, skipped)


@dataclass(frozen=True, slots=True)
class ChunkWork:
    feed: Feed
    processing: Processing | None
    writing: Writing
    key_prefix: str = ""

    def run(self, faults: Faults) -> ChunkResult:
        """Process and write the batch that `faults` is about. Call it in a transaction."""
        result = ChunkResult(faults, read_seconds=self.feed.seconds)
        self.feed.seconds = 0.0
        try:
            with savepoint("batchadmin_chunk") if faults.whole_chunk else nullcontext():
                records = faults.batch.records
                if isinstance(records, Columns) and self.writing.takes_columns and not self.processing:
                    self._write(records, range(len(records)), result)
                else:
                    self._pass_through(result)
        except SetAside:
            result.set_aside, result.filtered = True, ()
        if self.processing:
            result.retries = len(self.processing.retries)
            self.processing.retries.clear()
        return result

    def _pass_through(self, result: ChunkResult) -> None:
        faults = result.faults
        records, indexes = _readable(faults)
        began = time.perf_counter()
        if self.processing:
            with during(Phase.PROCESS):
                records = self.processing.run(records, indexes, faults)
            records, indexes, result.filtered = _passed(records, indexes, faults)
        result.process_seconds = time.perf_counter() - began
        if records:
            chunk = Chunk(records, lambda index: self.key_prefix + faults.key(indexes[index]), self._read_ahead)
            self._write(chunk, indexes, result)

    def _write(self, chunk: Chunk | Columns, indexes: Sequence[int], result: ChunkResult) -> None:
        began = time.perf_counter()
        result.processed, result.indexes = chunk, indexes
        result.filtered = sorted([*result.filtered, *self.writing.run(chunk, indexes, result.faults)])
        result.write_seconds = time.perf_counter() - began - self.feed.seconds

    def _read_ahead(self) -> None:
        """Not where the processor's writes may yet make the next chunk smaller."""
        if not (self.processing and self.processing.subtransactions):
            self.feed.read_ahead()


def _readable(faults: Faults) -> tuple[list[Any], Sequence[int]]:
    records = faults.batch.records
    if isinstance(records, Columns):
        return list(records), range(len(records))
    if not any(issubclass(kind, BadRecord) for kind in set(map(type, records))):
        return records, range(len(records))
    faults.add({index: each for index, each in enumerate(records) if isinstance(each, BadRecord)}, Phase.READ)
    indexes = [index for index in range(len(records)) if index not in faults.found]
    return [records[index] for index in indexes], indexes


def _passed(results: list[Any], indexes: Sequence[int], faults: Faults) -> tuple[list[Any], Sequence[int], list[int]]:
    """The results to write, their indexes, and the indexes of the records that were filtered out."""
    kept = [result for result in results if result is not None]
    if len(kept) == len(results):
        return results, indexes, []
    pairs = list(zip(indexes, results, strict=True))
    filtered = [index for index, result in pairs if result is None and index not in faults.found]
    return kept, [index for index, result in pairs if result is not None], filtered
