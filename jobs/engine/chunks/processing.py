"""Calls the processor for a chunk's records."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from jobs.db.transactions import tracked_transaction
from jobs.definition.policies import Retry
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.savepoints import CallSavepoint
from jobs.engine.errors import is_transient, is_unwinding
from jobs.models import Phase


@dataclass(frozen=True, slots=True)
class Raised:
    error: BaseException


class Processing:
    """Gives one result for each record: what the processor returned, or None for a record that it refused."""

    def __init__(self, processor: Callable[[Any], Any], retry: Retry | None) -> None:
        self.retries: list[Exception] = []
        self.used_database = False
        self.subtransactions = 0
        """How many the last chunk's calls took."""
        self._processor = processor
        self._retry = retry

    def run(self, records: Sequence[Any], indexes: Sequence[int], faults: Faults) -> list[Any]:
        results: list[Any] = []
        processor, add = self._processor, results.append
        undoable = self._retry is not None or (faults.policy is not None and not faults.whole_chunk)
        self.subtransactions = 0
        with tracked_transaction() as transaction:
            savepoint = CallSavepoint(transaction, undoable=undoable)
            database, statements_before = transaction.database, transaction.statements
            for record in records:
                try:
                    result = processor(record)
                    if transaction.statements != savepoint.statements or database.run_on_commit:
                        savepoint.keep()
                except BaseException as error:  # noqa: BLE001
                    result = self._try_again(record, error, savepoint)
                    if isinstance(result, Raised):
                        faults.add({indexes[len(results)]: result.error}, Phase.PROCESS)
                        result = None
                add(result)
            savepoint.end()
            self.used_database |= transaction.statements != statements_before
            self.subtransactions = savepoint.subtransactions
        return results

    def close(self) -> None:
        """Called when the step ends."""

    def _try_again(self, record: Any, error: BaseException, savepoint: CallSavepoint | None = None) -> Any:
        """Call the processor again in place, for as long as the step's `Retry` allows."""
        for attempt in count(1):
            if is_unwinding(error):
                raise error
            if not isinstance(error, Exception):  # Such as SystemExit, which is never retried or skipped.
                break
            if savepoint and savepoint.was_used and is_transient(error):
                break  # The chunk's transaction is lost, or holds locks that another is waiting for.
            if savepoint:
                savepoint.undo()
            wait = self._retry.wait_after(error, attempt) if self._retry else None
            if wait is None:
                break
            self.retries.append(error)
            time.sleep(wait)
            try:
                result = self._processor(record)
                if savepoint:
                    savepoint.keep()
            except BaseException as again:  # noqa: BLE001
                error = again
            else:
                return result
        return Raised(error)
