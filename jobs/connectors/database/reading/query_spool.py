"""A query's keys, and perhaps its rows, in a temporary file while a step goes through them."""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from jobs.connectors.database.reading.query_keys import Row
from jobs.definition.errors import JobError
from jobs.records import limits

TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE entries (entry TEXT);
CREATE TABLE rows (key TEXT);
CREATE TABLE blocks (data BLOB);
"""
ADD_KEYS = "INSERT INTO rows SELECT value FROM json_each(?)"
OWN_ENTRIES = """
INSERT INTO entries SELECT CASE WHEN ? AND count(*) > 1 THEN key || char(9) || count(*) ELSE key END
FROM rows GROUP BY key ORDER BY min(rowid)
"""
PAGE = """
SELECT entries.rowid, rows.rowid FROM entries LEFT JOIN rows ON key = entry
WHERE entries.rowid > ? ORDER BY entries.rowid
"""
KEYS_AT_ONCE = 1_000


class Spool:
    """Its list has an entry for each key. If the rows are not kept, a tab and their number follow a key of several."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.executescript(TABLES)
        self.gone = 0
        """How many keys had no row by their turn."""
        self._start = 0
        """The position of its first entry. Earlier ones were read by another attempt."""
        self._block_size = 0
        self._block: tuple[int, list[Row], float] = (-1, [], 0)
        """The one last used: its number, its rows and their mean size."""

    def close(self) -> None:
        self._file.close()

    def add_keys(self, keys: Iterable[str]) -> None:
        for some in _batched(keys, KEYS_AT_ONCE):
            self._file.execute(ADD_KEYS, [json.dumps(some)])

    def add_rows(self, rows: Iterable[Row], key: Callable[[Row], str], block_size: int) -> None:
        """To pickle rows in blocks is six times quicker than one by one."""
        self._block_size = block_size
        for block in _batched(rows, block_size):
            self.add_keys(map(_short, map(key, block)))
            self._file.execute("INSERT INTO blocks VALUES (?)", [pickle.dumps(block)])
        self._file.execute("CREATE INDEX by_key ON rows (key)")

    def list_own(self, start: int) -> int:
        """List the keys in the order in which each first came. Return the position after the last."""
        self._start = start
        return start + self._file.execute(OWN_ENTRIES, [not self._block_size]).rowcount

    def list_again(self, entries: Iterable[str], start: int) -> int:
        """The attempt that listed them may have kept its rows while this one does not, or the other way round."""
        self._start = start
        if self._block_size:
            entries = (_short(entry.partition("\t")[0]) for entry in entries)
        return start + self._file.executemany("INSERT INTO entries VALUES (?)", zip(entries)).rowcount

    def entries(self, start: int) -> Iterator[str]:
        found = self._file.execute("SELECT entry FROM entries WHERE rowid > ? ORDER BY rowid", [start - self._start])
        return map(itemgetter(0), found)

    def keys(self, start: int, size: int) -> list[str]:
        """The next keys, until they have `size` rows."""
        keys = []
        for entry in self.entries(start):
            key, _, count = entry.partition("\t")
            if not key.startswith("["):
                raise JobError(
                    "The step now locks the rows that it reads, and the keys that it listed before are too long for "
                    "that. Put its code back and restart, or run the job as a new instance."
                )
            keys.append(key)
            if (size := size - (int(count) if count else 1)) <= 0:
                break
        return keys

    def page(self, start: int, size: int) -> tuple[list[Row], int]:
        """The rows of the next keys, until there are `size` or they fill a batch. And the position after those keys."""
        rows: list[Row] = []
        room, end = float(limits.BATCH_SIZE), start - self._start
        for end, alike in groupby(self._file.execute(PAGE, [end]), itemgetter(0)):  # noqa: B007, B020
            for _, number in alike:
                if number:
                    rows.append(self._row(number))
                    room -= self._block[2]
                else:
                    self.gone += 1
            if len(rows) >= size or room <= 0:
                break
        return rows, self._start + end

    def rows_of(self, key: str) -> list[Row]:
        found = self._file.execute("SELECT rowid FROM rows WHERE key = ?", [_short(key)])
        return [self._row(number) for (number,) in found]

    def _row(self, number: int) -> Row:
        block, place = divmod(number - 1, self._block_size)
        if block != self._block[0]:
            (data,) = self._file.execute("SELECT data FROM blocks WHERE rowid = ?", [block + 1]).fetchone()
            rows = pickle.loads(data)  # noqa: S301 - this process wrote it, and the file has no name
            self._block = block, rows, len(data) / len(rows)
        return self._block[1][place]


def _batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _short(key: str) -> str:
    """A key that only has to be recognised again need not be kept whole."""
    return key if len(key) <= 64 else hashlib.sha256(key.encode()).hexdigest()
