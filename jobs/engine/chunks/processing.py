"""Calls the processor for a chunk's records."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from django.db import connection

from jobs.definition.policies import Retry
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.savepoints import CallSavepoint
from jobs.engine.errors import is_transient
from jobs.models import Phase


@dataclass(frozen=True, slots=True)
class Raised:
    error: Exception


class Processing:
    """Gives one result for each record: what the processor returned, or None for a record that it refused."""

    def __init__(self, processor: Callable[[Any], Any], retry: Retry | None) -> None:
        self.retries: list[Exception] = []
        self._processor = processor
        self._retry = retry

    def run(self, records: Sequence[Any], indexes: Sequence[int], faults: Faults) -> list[Any]:
        results: list[Any] = []
        savepoint = CallSavepoint()
        processor, add, database = self._processor, results.append, savepoint.database
        with connection.execute_wrapper(savepoint):
            for record in records:
                try:
                    result = processor(record)
                    if savepoint.is_open or database.run_on_commit:
                        savepoint.keep()
                except Exception as error:  # noqa: BLE001
                    result = self._try_again(record, error, savepoint)
                    if isinstance(result, Raised):
                        faults.add({indexes[len(results)]: result.error}, Phase.PROCESS)
                        result = None
                add(result)
        savepoint.release()
        return results

    def close(self) -> None:
        """Called when the step ends."""

    def _try_again(self, record: Any, error: Exception, savepoint: CallSavepoint) -> Any:
        """Call the processor again in place, for as long as the step's `Retry` allows."""
        for attempt in count(1):
            if is_transient(error) and savepoint.is_open:
                break  # The chunk's transaction is lost, or holds locks that another is waiting for.
            savepoint.undo()
            wait = self._retry.wait_after(error, attempt) if self._retry else None
            if wait is None:
                break
            self.retries.append(error)
            time.sleep(wait)
            try:
                result = self._processor(record)
                savepoint.keep()
            except Exception as again:  # noqa: BLE001
                error = again
            else:
                return result
        return Raised(error)
