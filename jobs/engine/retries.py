"""Whether a step that met an error goes back to its checkpoint and tries again."""

import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from jobs.definition.policies import Retry
from jobs.engine.chunks.faults import Faults
from jobs.engine.claims.claim import Claim
from jobs.engine.errors import StepError, is_transient
from jobs.models import Phase

T = TypeVar("T")
# Together these waits last about a minute, which is time enough for PostgreSQL to restart.
PATIENCE = Retry(on=Exception, attempts=35, backoff=0.05, longest_wait=2.0)
RETRIED_FROM_CHECKPOINT = (Phase.START, Phase.READ, Phase.WRITE, Phase.FINISH, Phase.TASKLET)


class Retries:
    """Counts the failed tries at each chunk, which it knows by the number of records before it."""

    def __init__(self, claim: Claim) -> None:
        self.policy: Retry | None = None
        self.chunk: Faults | None = None
        """The chunk in hand, if there is one."""
        self._claim = claim
        self._failures = Counter[int]()

    def will_retry(self, error: Exception) -> bool:
        return self._wait(StepError(error, Phase.WRITE), self._failures[self._position()] + 1) is not None

    def may_skip(self, error: Exception) -> bool:
        return self.chunk is not None and self.chunk.may_skip(error) and not self.will_retry(error)

    def wait_after(self, problem: StepError) -> float | None:
        """Count a failed try, once the claim is reloaded. Return the seconds to wait, or None to give up."""
        self._failures[self._position()] += 1
        return self._wait(problem, self._failures[self._position()])

    def _position(self) -> int:
        return self.chunk.position if self.chunk else self._claim.step.read

    def _wait(self, problem: StepError, attempt: int) -> float | None:
        transient = is_transient(problem.error)
        if transient and self._claim.step.exactly_once:
            return PATIENCE.wait_after(problem.error, attempt)
        # A processor's own errors have had their retries in place, and a refused record would be refused again.
        if self.policy and not problem.final and (transient or problem.phase in RETRIED_FROM_CHECKPOINT):
            return self.policy.wait_after(problem.error, attempt)
        return None


def retry_in_transaction(claim: Claim, work: Callable[[], T]) -> T:
    """Do something in the claim's transaction, waiting for the database if it is away."""
    return retry_transient(claim.transaction()(work), connections[DEFAULT_DB_ALIAS])


def retry_transient(work: Callable[[], T], database: BaseDatabaseWrapper) -> T:
    """Call `work` again after a deadlock, or on a new connection after a lost one. It has to be safe to repeat."""
    attempt = 0
    while True:
        try:
            return work()
        except Exception as error:
            cause = error.error if isinstance(error, StepError) else error
            attempt += 1
            wait = PATIENCE.wait_after(cause, attempt) if is_transient(cause) else None
            if wait is None or database.in_atomic_block:
                raise
            database.close()
            time.sleep(wait)
