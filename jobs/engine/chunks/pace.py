"""How large a step's chunks are, and how fast they may follow one another."""

import math
from collections.abc import Sequence
from typing import Any

from jobs.definition.steps import Step
from jobs.engine.log import logger
from jobs.models import Status, StepExecution
from jobs.records import fields_of

FIRST_SIZE = 100
LARGEST_SIZE = 10_000
SECONDS_PER_CHUNK = 2.0
BYTES_PER_CHUNK = 8 * 2**20
BYTES_PER_VALUE = 50
"""What Python needs for a value besides its content."""
RECORDS_WEIGHED = 5
SUBTRANSACTIONS_PER_CHUNK = 48
"""PostgreSQL caches 64 for a transaction, and with more it slows every session. The writer needs a few too."""


class Pace:
    """Without a stated size, chunks start small and grow while they are quick and light.

    So a slow step still commits often, and one with large records does not hold many. Stated or not, the size
    shrinks for a processor whose writes take many subtransactions.
    """

    def __init__(self, step: Step, row: StepExecution) -> None:
        self._step = step
        self._parent_id = row.parent_id
        self._wanted = step.size or min(max(FIRST_SIZE, step.threads), _largest(step.rate))
        self._affordable = math.inf
        self._has_shrunk = False
        # In these, a smaller chunk would not end the transaction, or would change what is set aside.
        self._may_shrink = not step.atomic and not (step.skip and step.skip.whole_chunk)

    @property
    def size(self) -> int:
        return int(min(self._wanted, self._affordable))

    def note_subtransactions(self, records: int, subtransactions: int) -> None:
        """The limit only doubles from chunk to chunk, since a processor may write in bursts."""
        self._affordable *= 2
        if subtransactions and self._may_shrink:
            self._affordable = min(self._affordable, max(records * SUBTRANSACTIONS_PER_CHUNK / subtransactions, 1.0))
        if self._affordable < self._wanted and not self._has_shrunk:
            self._has_shrunk = True
            logger.info("Chunks shrink to %d records, so that the processor takes few subtransactions.", self.size)

    def after_chunk(self, records: Sequence[Any], seconds: float) -> float:
        """Learn from a chunk, and return how long to wait before the next."""
        share = self._step.rate and self._step.rate / max(self._sharers(), 1)
        if self._step.size is None:
            quick, light = len(records) * SECONDS_PER_CHUNK / max(seconds, 1e-6), BYTES_PER_CHUNK / _weight(records)
            self._wanted = min(max(int(min(quick, light)), self._step.threads), _largest(share))
        return len(records) / share - seconds if share else 0.0

    def _sharers(self) -> int:
        """The rate is the step's, so its running partitions share it."""
        if self._parent_id is None:
            return 1
        return StepExecution.objects.filter(parent=self._parent_id, status=Status.RUNNING).count()


def _largest(rate: float | None) -> int:
    """A second's worth at most, so that a throttled step does not come in bursts."""
    return min(LARGEST_SIZE, math.ceil(rate)) if rate else LARGEST_SIZE


def _weight(records: Sequence[Any]) -> float:
    """Roughly the bytes in one of them."""
    sample = records[:: math.ceil(len(records) / RECORDS_WEIGHED)]
    texts = [text for record in sample for text in fields_of(record).values()]
    return max(sum(map(len, texts)) + BYTES_PER_VALUE * len(texts), 1) / len(sample)
