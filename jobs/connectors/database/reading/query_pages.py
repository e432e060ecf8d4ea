"""Goes through a query a page at a time, as QueryReader and SqlReader both do."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from jobs.connectors.database.reading.query_keys import Key, Row, from_json, key_text, keys_from, to_json
from jobs.connectors.database.reading.query_sizes import RowSizes, Sql
from jobs.connectors.database.reading.query_spool import Spool
from jobs.connectors.database.reading.query_values import Fetching
from jobs.db import aliases
from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.runtime import OpenContext
from jobs.records import fields_of, limits
from jobs.records.reader import Batch, Reader

GROWTH = 8
ROWS_IN_A_BLOCK = 200
BLOCKS_IN_A_BATCH = 32
GONE = "Listed keys that had no row by their turn: %s. Those rows left the query or got another key, and were not read."

logger = logging.getLogger(__name__)


class PagedReader(Reader):
    """Reads the rows that there were at the first attempt. No cursor stays open between chunks.

    Where `>` is known to agree with the order, and is quick, each page asks for the rows after the last key.
    Otherwise the keys are listed once, in order, and the checkpoint is a position in that list.

    Only if a page of the largest row would not fit in a batch are pages measured before they are fetched.
    """

    may_open_files = False

    using: str
    _sizes: RowSizes
    _locks = False
    _spool: Spool | None = None

    @abstractmethod
    def _pages_by_key(self) -> bool: ...

    @abstractmethod
    def _survey(self) -> dict[str, Any]:
        """For paging by key: the `total` and, unless that is 0, the `last` key."""

    @abstractmethod
    def _rows_after(self, after: Key | None, limit: int) -> list[Row]: ...

    @abstractmethod
    def _sql_after(self, after: Key | None, limit: int) -> Sql:
        """A query for the same rows, to be measured."""

    @property
    @abstractmethod
    def _fetches_by_key(self) -> bool:
        """For a list: true if each page's rows are fetched in their turn, and false if all wait in the spool."""

    @abstractmethod
    def _spool_all(self, spool: Spool) -> None:
        """Add the rows in order, or only their keys: those that are left, if the checkpoint was made by key."""

    @abstractmethod
    def _rows_with(self, keys: Sequence[Key]) -> list[Row]: ...

    @abstractmethod
    def _sql_with(self, keys: Sequence[Key]) -> Sql:
        """A query for the same rows, to be measured."""

    @abstractmethod
    def _key(self, row: Row) -> Key: ...

    @abstractmethod
    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        """The records for a page of rows, and their keys."""

    def _ties(self, row: Row, other: Row) -> bool:
        return self._key(row) == self._key(other)

    def _key_text(self, row: Row) -> str:
        return key_text(self._key(row))

    def _start(self, checkpoint: Any, order: str, context: OpenContext) -> None:
        if checkpoint and checkpoint["order"] != order:
            raise JobError(
                "The query's order has changed since this step began, so it cannot go on from its checkpoint. "
                "Put the order back and restart, or run the job as a new instance."
            )
        self.close()
        self._state: dict[str, Any] = checkpoint or {"order": order, "after": None, "done": 0}
        self._key_lists = context.key_lists
        self._fetching = Fetching(self.using)
        self._has_begun = False
        self._last_fit: int | None = None

    def read(self, size: int) -> Batch | None:
        with self._fetching.values():
            if not self._has_begun:
                self._begin()
            self._hold()
            rows = self._listed_page(self._spool, size) if self._spool else self._page_by_key(size)
        if not rows:
            self.close()
            return None
        records, keys = self._records(rows)
        progress = min(self._state["done"] / self._state["total"], 1.0)
        if not self._fetching.saw_invalid_date:
            return Batch(records, self._state, progress, keys=keys)
        checked = list(map(self._fetching.checked, records))
        return Batch(checked, self._state, progress, keys=keys, fields=lambda index: fields_of(records[index]))

    def close(self) -> None:
        self._has_begun = False
        if self._spool:
            if self._spool.gone:
                logger.warning(GONE, f"{self._spool.gone:,}")
            self._spool.close()
            self._spool = None
        if self._locks:
            aliases.release(self.using)

    def _hold(self) -> None:
        if self._locks:
            aliases.hold(self.using)

    def _begin(self) -> None:
        if "list" in self._state:
            self._resume_list()
        elif not self._pages_by_key():
            self._make_list()
        elif "total" not in self._state:
            self._state = self._state | self._survey()
        self._has_begun = True

    def _make_list(self) -> None:
        done, spool = self._state["done"], self._filled_spool()
        total = spool.list_own(done)
        name = None if self._key_lists is None else self._key_lists.save(spool.entries(done), done)
        self._state = {"order": self._state["order"], "list": name, "done": done, "total": total}

    def _resume_list(self) -> None:
        name, done = self._state["list"], self._state["done"]
        self._spool = spool = Spool() if self._fetches_by_key else self._filled_spool()
        keys: Iterable[str] = () if self._key_lists is None or not name else self._key_lists.load(name, done)
        if spool.list_again(keys, done) != self._state["total"]:
            raise JobError("The list of the rows that this step has still to read is gone. Launch a new instance.")

    def _filled_spool(self) -> Spool:
        self._spool = Spool()
        self._spool_all(self._spool)
        return self._spool

    def _listed_page(self, spool: Spool, size: int) -> list[Row]:
        """The rows of some keys may be gone by now."""
        rows: list[Row] = []
        while not rows and (done := self._state["done"]) < self._state["total"]:
            rows, done = self._fetched(spool, done, size) if self._fetches_by_key else spool.page(done, size)
            self._state = self._state | {"done": done}
        return rows

    def _fetched(self, spool: Spool, done: int, size: int) -> tuple[list[Row], int]:
        texts = spool.keys(done, size)
        keys = keys_from(texts)
        count = self._fitting(len(keys), lambda count: self._sql_with(keys[:count]))
        found: dict[str, list[Row]] = {text: [] for text in texts[:count]}
        for row in self._rows_with(keys[:count]):
            # The database may call two texts equal that are listed apart.
            found.get(self._key_text(row), []).append(row)
        spool.gone += sum(not alike for alike in found.values())
        return [row for alike in found.values() for row in alike], done + count

    def _page_by_key(self, size: int) -> list[Row]:
        """Rows that share a key stay together, since a checkpoint cannot fall between them."""
        if not self._state["total"]:
            return []
        after = from_json(self._state["after"]) if self._state["after"] else None
        size = self._fitting(size, partial(self._sql_after, after))
        limit = size + 1
        while len(rows := self._rows_after(after, limit)) >= limit and self._ties(rows[0], rows[-1]):
            limit *= GROWTH
        if len(rows) > size:
            while size > 0 and self._ties(rows[size - 1], rows[size]):
                size -= 1
            rows = rows[: size or sum(self._ties(rows[0], row) for row in rows)]
        if rows:
            self._state = self._state | {"after": to_json(self._key(rows[-1])), "done": self._state["done"] + len(rows)}
        return rows

    def _sure_to_fit(self, most: int) -> int:
        """How many rows fit even if each is as large as the largest."""
        return max(min(most, limits.BATCH_SIZE // max(self._sizes.largest(), 1)), 1)

    def _block_size(self) -> int:
        """How many whole rows to fetch and spool at a time: a small part of a batch."""
        return max(self._sure_to_fit(ROWS_IN_A_BLOCK * BLOCKS_IN_A_BATCH) // BLOCKS_IN_A_BATCH, 1)

    def _fitting(self, most: int, sql: Callable[[int], Sql]) -> int:
        """How many of the next rows fit. `sql` gives the query for a number of them."""
        sure = self._sure_to_fit(most)
        # Among large rows, it would be slow to measure many each time.
        count = min(most, self._last_fit * GROWTH) if self._last_fit else most
        while count > sure and self._sizes.total(sql(count)) > limits.BATCH_SIZE:
            count //= 2
        count = max(count, sure)
        self._last_fit = count if count < most else None
        return count


def refuse_moving_key(column: str) -> DefinitionError:
    return DefinitionError(
        f"The step may update {column}, by which its reader finds rows, so rows would be read twice or not at all. "
        "Read by the primary key, or name the columns that change in the writer's fields=[…]."
    )
