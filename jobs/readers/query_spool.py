"""A query's keys, and perhaps its rows, in a temporary file while a step goes through them."""

import hashlib
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from jobs.readers import limits
from jobs.readers.query_keys import Row

TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE keys (position INTEGER PRIMARY KEY, key TEXT);
CREATE TABLE rows (key TEXT, data BLOB);
"""
PAGE = "SELECT position, data FROM keys LEFT JOIN rows USING (key) WHERE position > ? ORDER BY position"


class Spool:
    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.executescript(TABLES)

    def close(self) -> None:
        self._file.close()

    def add_rows(self, rows: Iterable[Row], key: Callable[[Row], str], *, keys_only: bool) -> None:
        pairs = ((key(row), None) if keys_only else (_short(key(row)), pickle.dumps(row)) for row in rows)
        self._file.executemany("INSERT INTO rows VALUES (?, ?)", pairs)
        self._file.execute("CREATE INDEX by_key ON rows (key)")

    def distinct_keys(self) -> Iterator[str]:
        """Those of the rows, in the order in which each first came."""
        return map(itemgetter(0), self._file.execute("SELECT key FROM rows GROUP BY key ORDER BY min(rowid)"))

    def list_keys(self, keys: Iterable[str], start: int) -> int:
        """Return the position after the last."""
        return start + self._file.executemany("INSERT INTO keys VALUES (?, ?)", enumerate(keys, start + 1)).rowcount

    def keys(self, start: int, most: int = -1) -> Iterator[str]:
        found = self._file.execute("SELECT key FROM keys WHERE position > ? ORDER BY position LIMIT ?", [start, most])
        return map(itemgetter(0), found)

    def page(self, start: int, size: int) -> tuple[list[Row], int]:
        """The rows of the next keys, until there are `size` or they fill a batch. And the position after those keys."""
        rows: list[Row] = []
        room, end = limits.BATCH_SIZE, start
        for end, alike in groupby(self._file.execute(PAGE, [start]), itemgetter(0)):  # noqa: B007
            for data in filter(None, map(itemgetter(1), alike)):
                rows.append(_loaded(data))
                room -= len(data)
            if len(rows) >= size or room <= 0:
                break
        return rows, end

    def rows_of(self, key: str) -> list[Row]:
        return [_loaded(data) for (data,) in self._file.execute("SELECT data FROM rows WHERE key = ?", [_short(key)])]


def _short(key: str) -> str:
    """A key that only has to be recognised again need not be kept whole."""
    return key if len(key) <= 64 else hashlib.sha256(key.encode()).hexdigest()


def _loaded(data: bytes) -> Row:
    row: Row = pickle.loads(data)  # noqa: S301 - this process wrote it, and the file has no name
    return row
