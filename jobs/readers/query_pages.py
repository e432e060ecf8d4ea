"""Paging by key, as QueryReader and SqlReader both do it."""

import json
import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any
from uuid import UUID

from django.db import connections, transaction

from jobs.definition.errors import BadRecord, DefinitionError, JobError
from jobs.readers.base import Batch, Reader
from jobs.records import parse_value
from jobs.records.text import text_of
from jobs.writers import aliases

Key = Sequence[Any]
Row = tuple[Any, ...]

GROWTH = 8
LARGEST_BUFFERED_WINDOW = 50_000
SPOOL_BATCH = 1000

FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda text: parse_value(text, timedelta),
    "bytes": lambda text: bytes.fromhex(text.removeprefix("\\x")),
}


class PagedReader(Reader):
    """Reads rows in the order of a key, up to the last key that there was at the first attempt.

    Where no index gives that order, each query costs as much as the whole result. So rows are fetched in windows
    that grow eightfold, and wait in a temporary file. No cursor stays open between chunks.
    """

    using: str
    _locks = False
    _batches: Iterator[list[Row]] | None = None

    @abstractmethod
    def _survey(self) -> dict[str, Any]:
        """The bounds of the read, as JSON: `total`, and whatever `_window` needs."""

    @abstractmethod
    def _window(self, after: Key | None, limit: int) -> Iterable[Row]:
        """The first rows after a key, in order."""

    @abstractmethod
    def _key(self, row: Row) -> Key: ...

    @abstractmethod
    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        """The records for a page of rows, and their keys."""

    def _ties(self, row: Row, other: Row) -> bool:
        return self._key(row) == self._key(other)

    def _start(self, checkpoint: Any, order: str, *, page_by_page: bool) -> None:
        """`page_by_page` asks for a query per chunk, in place of windows."""
        if checkpoint and checkpoint["order"] != order:
            raise JobError(
                "The query's order has changed since this step began, so it cannot go on from its checkpoint. "
                "Put the order back and restart, or run the job as a new instance."
            )
        self.close()
        self._state: dict[str, Any] = checkpoint or {"order": order, "after": None, "done": 0}
        self._page_by_page = page_by_page

    def read(self, size: int) -> Batch | None:
        if "total" not in self._state:
            self._state = self._state | self._survey()
        self._hold()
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
        if self._batches is None or self._page_by_page:
            self._batches = self._whole_keys(size + 1)
            self._ahead: list[Row] = []
        rows = self._ahead
        while len(rows) < size and (batch := next(self._batches, None)):
            rows += batch
        end = self._start_of_key(rows, size) if len(rows) > size else len(rows)
        if rows and not end:
            end = sum(self._ties(rows[0], row) for row in rows)
        self._ahead = rows[end:]
        return rows[:end]

    def _whole_keys(self, limit: int) -> Iterator[list[Row]]:
        """All the remaining rows, in batches that never end among the rows of one key."""
        after = self._state["after"] and from_json(self._state["after"])
        streams = connections[self.using].vendor == "postgresql"
        while True:
            held: list[Row] = []
            count = 0
            for batch in self._fetch(after, limit):
                count += len(batch)
                held += batch
                if end := self._start_of_key(held, len(held) - 1):
                    after = self._key(held[end - 1])
                    yield held[:end]
                    held = held[end:]
            if count < limit:
                yield held
                return
            # The last key's rows may go on past the window, so the next window starts with them.
            if len(held) == count or streams or limit < LARGEST_BUFFERED_WINDOW:
                limit *= GROWTH

    def _start_of_key(self, rows: list[Row], index: int) -> int:
        while index > 0 and self._ties(rows[index - 1], rows[index]):
            index -= 1
        return max(index, 0)

    def _fetch(self, after: Key | None, limit: int) -> Iterator[list[Row]]:
        if self._page_by_page:
            yield list(self._window(after, limit))
            return
        with tempfile.TemporaryFile() as spool:
            batches = 0
            with transaction.atomic(self.using, savepoint=False):
                rows = iter(self._window(after, limit))
                while batch := list(islice(rows, SPOOL_BATCH)):
                    pickle.dump(batch, spool)
                    batches += 1
            spool.seek(0)
            for _ in range(batches):
                yield pickle.load(spool)  # noqa: S301 - this process wrote it, and the file has no name


def key_text(key: Key) -> str:
    return json.dumps(to_json(key))


def gone() -> BadRecord:
    return BadRecord("The query no longer gives this row. Dismiss it.", cause="Row no longer there")


def refuse_moving_key(column: str) -> DefinitionError:
    return DefinitionError(
        f"The step may update {column}, which its query is ordered by, so rows would be read twice or not at all. "
        "Order the query by its primary key, or name the columns that change in the writer's fields=[…]."
    )


def to_json(key: Key) -> list[Any]:
    return [[kind, text_of(value)] if (kind := type(value).__name__) in FROM_TEXT else _plain(value) for value in key]


def from_json(key: Sequence[Any]) -> list[Any]:
    return [FROM_TEXT[value[0]](value[1]) if isinstance(value, list) else value for value in key]


def _plain(value: Any) -> Any:
    return value if value is None or isinstance(value, int) else text_of(value)
