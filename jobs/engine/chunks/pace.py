"""How large a step's chunks are, and how fast they may follow one another."""

import math

from jobs.definition.steps import Step
from jobs.models import Status, StepExecution

FIRST_SIZE = 100
LARGEST_SIZE = 5_000
SECONDS_PER_CHUNK = 2.0


class Pace:
    """Without a stated size, chunks start small and grow while they are quick, so a slow step still commits often."""

    def __init__(self, step: Step, row: StepExecution) -> None:
        self._step = step
        self._parent_id = row.parent_id
        self._largest = min(LARGEST_SIZE, math.ceil(step.rate)) if step.rate else LARGEST_SIZE
        self.size = step.size or min(max(FIRST_SIZE, step.threads), self._largest)

    def after_chunk(self, records: int, seconds: float) -> float:
        """Learn from a chunk, and return how long to wait before the next."""
        if self._step.size is None:
            fitting = int(records * SECONDS_PER_CHUNK / max(seconds, 1e-6))
            self.size = min(max(fitting, self._step.threads), self._largest)
        return records * self._sharers() / self._step.rate - seconds if self._step.rate else 0.0

    def _sharers(self) -> int:
        """The rate is the step's, so its running partitions share it."""
        if self._parent_id is None:
            return 1
        return StepExecution.objects.filter(parent=self._parent_id, status=Status.RUNNING).count()
