"""Takes batches from a reader."""

import time

from jobs.engine.errors import during, is_unwinding
from jobs.models import Phase
from jobs.records.reader import Batch, Reader


class Feed:
    """It reads the next one early when the writer has time to spare."""

    def __init__(self, reader: Reader, *, read_ahead: bool = True) -> None:
        self.seconds = 0.0
        """Spent on reading since the caller last set this to zero."""
        self._reader = reader
        self._reads_ahead = read_ahead and reader.reads_ahead and not reader.consumes
        self._size = 0
        self._ahead: list[Batch | BaseException | None] = []

    def take(self, size: int) -> Batch | None:
        self._size = size
        batch = self._ahead.pop() if self._ahead else self._read()
        with during(Phase.READ):
            if isinstance(batch, BaseException):
                raise batch
        return batch if batch and batch.records else None

    def prepare(self, size: int) -> None:
        """Read now, if the reader does not need the transaction that is about to begin."""
        self._size = size
        if not self._ahead and not self._reader.reads_in_transaction:
            self._ahead.append(self._read())

    def read_ahead(self) -> None:
        if self._reads_ahead and not self._ahead:
            self._ahead.append(self._read())

    def _read(self) -> Batch | BaseException | None:
        """An error is kept as a value, because it belongs to its own chunk and not to the one being written."""
        began = time.perf_counter()
        try:
            return self._reader.read(self._size)
        except BaseException as error:
            if is_unwinding(error):
                raise
            return error
        finally:
            self.seconds += time.perf_counter() - began
