"""Paging by key, as QueryReader and SqlReader both do it."""

import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import psycopg
from django.db import connections, transaction

from jobs.definition.errors import DefinitionError, JobError
from jobs.readers import limits
from jobs.readers.base import Batch, Reader
from jobs.readers.query_keys import Key, Row, from_json, to_json
from jobs.readers.query_sizes import RowSizes, Sql
from jobs.readers.sizes import in_batches
from jobs.writers import aliases

GROWTH = 8
SPOOL_BATCH = 1000
BATCHES_IN_A_WINDOW = 4
"""Where the driver holds a whole window in memory."""
TIMESTAMPTZ = psycopg.postgres.types["timestamptz"].oid


class PagedReader(Reader):
    """Reads rows in the order of a key, up to the last key that there was at the first attempt.

    Where no index gives that order, each query costs as much as the whole result. So rows are fetched in windows
    that grow eightfold, and wait in a temporary file. No cursor stays open between chunks.

    Only if a page of the largest row would not fit in a batch are pages measured before they are fetched.
    """

    using: str
    _sizes: RowSizes
    _locks = False
    _keys_first = False
    """True if a window holds only keys, and `_records` fetches their rows."""
    _batches: Iterator[list[Row]] | None = None

    @property
    @abstractmethod
    def _page_by_page(self) -> bool:
        """True for a query per chunk, in place of windows."""

    @abstractmethod
    def _survey(self) -> dict[str, Any]:
        """The bounds of the read, as JSON: `total`, and whatever `_window` needs."""

    @abstractmethod
    def _window(self, after: Key | None, limit: int) -> Iterable[Row]:
        """The first rows after a key, in order."""

    @abstractmethod
    def _sql_after(self, after: Key | None, limit: int) -> Sql:
        """A query for the whole rows of that window, to be measured."""

    def _sql_for(self, keys: list[Row], limit: int) -> Sql:
        """The same for the first of these keys, where keys come first."""
        raise NotImplementedError

    @abstractmethod
    def _key(self, row: Row) -> Key: ...

    @abstractmethod
    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        """The records for a page of rows, and their keys."""

    def _ties(self, row: Row, other: Row) -> bool:
        return self._key(row) == self._key(other)

    def _start(self, checkpoint: Any, order: str) -> None:
        if checkpoint and checkpoint["order"] != order:
            raise JobError(
                "The query's order has changed since this step began, so it cannot go on from its checkpoint. "
                "Put the order back and restart, or run the job as a new instance."
            )
        self.close()
        self._state: dict[str, Any] = checkpoint or {"order": order, "after": None, "done": 0}
        self._last_fit: int | None = None
        self._unspooled = 0

    def read(self, size: int) -> Batch | None:
        if "total" not in self._state:
            self._state = self._state | self._survey()
        self._hold()
        self._spool_batch = min(size, SPOOL_BATCH)
        with _quick_date_times(self.using):
            while self._state["total"] and (rows := self._page(size)):
                done = self._state["done"] + len(rows)
                self._state = self._state | {"after": to_json(self._key(rows[-1])), "done": done}
                records, keys = self._records(rows)
                if records:
                    return Batch(records, self._state, min(done / self._state["total"], 1.0), keys=keys)
        self.close()
        return None

    def close(self) -> None:
        self._batches = None
        if self._locks:
            aliases.release(self.using)

    def _hold(self) -> None:
        if self._locks:
            aliases.hold(self.using)

    def _page(self, size: int) -> list[Row]:
        """The next rows. Those that share a key stay together, since a checkpoint cannot fall between them."""
        if self._page_by_page:
            size = self._fitting(size, partial(self._sql_after, self._after()))
            return self._cut(self._queried(size + 1), size)
        if self._batches is None:
            self._batches = self._whole_keys(size + 1)
            self._ahead: list[Row] = []
        full = self._unspooled + limits.BATCH_SIZE
        while len(self._ahead) < size and self._unspooled < full and (batch := next(self._batches, None)):
            self._ahead += batch
        if self._keys_first and self._ahead:
            size = self._fitting(size, partial(self._sql_for, self._ahead))
        rows = self._cut(self._ahead, size)
        self._ahead = self._ahead[len(rows) :]
        return rows

    def _sure_to_fit(self, most: int, batches: int = 1) -> int:
        """How many rows fit even if each is as large as the largest."""
        return max(min(most, batches * limits.BATCH_SIZE // max(self._sizes.largest(), 1)), 1)

    def _fitting(self, most: int, sql: Callable[[int], Sql], batches: int = 1) -> int:
        """How many of the next rows fit. `sql` gives the query for a number of them."""
        sure = self._sure_to_fit(most, batches)
        # Among large rows, it would be slow to measure many each time.
        count = min(most, self._last_fit * GROWTH) if self._last_fit else most
        while count > sure and self._sizes.total(sql(count)) > batches * limits.BATCH_SIZE:
            count //= 2
        count = max(count, sure)
        self._last_fit = count if count < most else None
        return count

    def _fetch_size(self) -> int:
        return self._spool_batch if self._keys_first else self._sure_to_fit(self._spool_batch)

    def _cut(self, rows: list[Row], size: int) -> list[Row]:
        if len(rows) <= size:
            return rows
        return rows[: self._start_of_key(rows, size) or sum(self._ties(rows[0], row) for row in rows)]

    def _queried(self, limit: int) -> list[Row]:
        """The first of the remaining rows: enough to hold all that have the first key."""
        while len(rows := list(self._window(self._after(), limit))) >= limit and self._ties(rows[0], rows[-1]):
            limit *= GROWTH
        return rows

    def _after(self) -> Key | None:
        return from_json(self._state["after"]) if self._state["after"] else None

    def _whole_keys(self, limit: int) -> Iterator[list[Row]]:
        """All the remaining rows, in batches that never end among the rows of one key."""
        after = self._after()
        streams = connections[self.using].vendor == "postgresql"
        least = 2
        while True:
            if not streams and not self._keys_first:
                limit = max(self._fitting(limit, partial(self._sql_after, after), BATCHES_IN_A_WINDOW), least)
            held: list[Row] = []
            count = 0
            for batch in self._fetch(after, limit):
                count += len(batch)
                held += batch
                if not self._ties(held[0], held[-1]):
                    end = self._start_of_key(held, len(held) - 1)
                    after = self._key(held[end - 1])
                    yield held[:end]
                    held = held[end:]
            if count < limit:
                yield held
                return
            # The last key's rows may go on past the window, so the next window starts with them.
            # A driver that does not stream holds a whole window in memory.
            if len(held) == count or streams or self._window_bytes < limits.BATCH_SIZE:
                limit *= GROWTH
            least = limit if len(held) == count else 2

    def _start_of_key(self, rows: list[Row], index: int) -> int:
        while index > 0 and self._ties(rows[index - 1], rows[index]):
            index -= 1
        return index

    def _fetch(self, after: Key | None, limit: int) -> Iterator[list[Row]]:
        with tempfile.TemporaryFile() as spool:
            with transaction.atomic(self.using, savepoint=False):
                batches = self._in_spool_batches(iter(self._window(after, limit)))
                lengths = [spool.write(pickle.dumps(batch)) for batch in batches]
            self._window_bytes = spool.tell()
            spool.seek(0)
            for length in lengths:
                self._unspooled += length
                yield pickle.load(spool)  # noqa: S301 - this process wrote it, and the file has no name

    def _in_spool_batches(self, rows: Iterator[Row]) -> Iterator[list[Row]]:
        if self._fetch_size() < self._spool_batch:
            return in_batches(rows, self._spool_batch)
        return iter(lambda: list(islice(rows, self._spool_batch)), [])


def refuse_moving_key(column: str) -> DefinitionError:
    return DefinitionError(
        f"The step may update {column}, which its query is ordered by, so rows would be read twice or not at all. "
        "Order the query by its primary key, or name the columns that change in the writer's fields=[…]."
    )


def _quick_date_times(using: str) -> AbstractContextManager[None]:
    """Django loads date-times in Python. psycopg's loader, in C, gives the same ones: in the connection's zone."""

    def load_in_c(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
        loader = psycopg.adapters.get_loader(TIMESTAMPTZ, psycopg.pq.Format.TEXT)
        context["cursor"].adapters.register_loader(TIMESTAMPTZ, loader)
        return execute(sql, params, many, context)

    connection = connections[using]
    return connection.execute_wrapper(load_in_c) if connection.vendor == "postgresql" else nullcontext()
