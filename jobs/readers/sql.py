"""Reads the rows of an SQL query."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, repeat
from json import loads
from operator import itemgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import Setting, Skipped, Update
from jobs.readers.query_description import describe_query
from jobs.readers.query_keys import Key, RecordKeys, Row, RowsOfKey, from_json, gone, key_part, to_json
from jobs.readers.query_pages import SPOOL_BATCH, PagedReader, refuse_moving_key
from jobs.readers.query_sizes import RowSizes, Sql
from jobs.readers.sizes import in_batches
from jobs.readers.sql_query import KeyLock, Subquery
from jobs.records import parse_value
from jobs.records.fields import build
from jobs.writers import statements
from jobs.writers.aliases import check_alias
from jobs.writers.shapes import as_dicts, as_names, listed

Condition = tuple[str, list[Any]]

UNINDEXED_STEP = re.compile(r"->  (?!Index |Nested Loop|Memoize)")
FEW_ROWS = 100
"""To fetch fewer at a time costs more than to ask for each row's size."""


class SqlReader(PagedReader):
    """Gives a dict, or a `record`, for each row, in the order of `key`: one column or several, with - to descend."""

    def __init__(
        self,
        sql: str,
        *,
        key: str | Sequence[str],
        params: Mapping[str, Any] | None = None,
        record: Callable[..., Any] = dict,
        using: str = DEFAULT_DB_ALIAS,
    ) -> None:
        self.statement = statements.parse(sql)
        self.key = as_names(key) or ()
        self.record = record
        self.using = using
        if not self.key:
            raise DefinitionError("SqlReader needs a key: the column or columns to page by.")
        if missing := [name for name in self.statement.names if name not in (params or {})]:
            raise DefinitionError(f"The query has the parameter {missing[0]}. Give its value in params={{…}}.")
        self.params = [(params or {})[name] for name in self.statement.names]

    def describe(self) -> dict[str, Any]:
        return describe_query(self, self.using, listed(self.key), (self.statement.text, self.params))

    def open(self, checkpoint: Any, setting: Setting) -> None:
        check_alias(self.using)
        self._time_zone = setting.time_zone
        given = Subquery(self.statement.text, self.params, self.using)
        self._from = given.from_clause
        self._sizes = RowSizes((self.statement.text, self.params), self.using)
        self._describe(given)
        updates = list(filter(given.reads, setting.updates))
        self._refuse_moving_key(given, updates)
        self._lock_clause = given.lock_clause(updates) if updates or Update(self.using) in setting.updates else ""
        self._key_locks: list[KeyLock] = []
        if not self._lock_clause:
            self._key_locks = [lock for update in updates for lock in given.key_locks(update)]
        if setting.dry_run:
            self._lock_clause, self._key_locks = "", []
        self._locks = bool(self._lock_clause or self._key_locks)
        self._indexed = self._follows_index(given)
        self._windows = 0
        self._locking_from = self._from
        if connections[self.using].vendor == "mysql":
            # There, a lock on the outer query does not reach the tables of the inner one.
            self._locking_from = f"FROM ({self.statement.text}\n{self._lock_clause}) given"
        self._start(checkpoint, listed(self.key))

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        self._hold()
        keys = dict.fromkeys(key_part(record.key) for record in skipped)
        found = {key: RowsOfKey(self._with_key(from_json(loads(key))), self._values) for key in keys}
        return [self._revived(record, found[key_part(record.key)]) for record in skipped]

    @property
    def _page_by_page(self) -> bool:
        # Without a last value, a page has no range at which an index scan could start.
        return self._locks or (self._indexed and self._state["last"][0] is not None)

    def _describe(self, given: Subquery) -> None:
        self._names, self._quoted = given.names, given.quoted
        if repeated := [name for name in self._names if self._names.count(name) > 1]:
            raise DefinitionError(f"The query has two columns named {repeated[0]}. Rename one with AS.")
        names = [name.removeprefix("-") for name in self.key]
        if missing := [name for name in names if name not in self._names]:
            raise DefinitionError(f"The key {missing[0]} is not among the query's columns: {listed(self._names)}.")
        self._places = list(map(self._names.index, names))
        self._columns = [given.quoted[place] for place in self._places]
        self._descending = [name.startswith("-") for name in self.key]

    def _refuse_moving_key(self, given: Subquery, updates: Sequence[Update]) -> None:
        if updates:
            sources = set().union(*map(given.made_from, self._places))
            if moving := sorted(name for update in updates for name in update.columns if name.lower() in sources):
                raise refuse_moving_key(moving[0])

    def _follows_index(self, given: Subquery) -> bool:
        """Whether a page costs no more than its own rows, wherever it starts."""
        plan = given.plan(rest=f"ORDER BY {self._order(backwards=False)} LIMIT {SPOOL_BATCH}")
        return len(self.key) == 1 and bool(plan) and not UNINDEXED_STEP.search(plan)

    def _survey(self) -> dict[str, Any]:
        last = self._query(f"SELECT * {self._from} ORDER BY {self._order(backwards=True)} LIMIT 1")
        if not last:
            return {"total": 0}
        return {"total": self._sizes.count(), "last": to_json(self._key(last[0]))}

    def _remaining(self, after: Key | None) -> Condition:
        last = from_json(self._state["last"])
        where, values = _joined("OR", [self._beyond(last, backwards=True), self._at(last)])
        if after:
            where, values = _joined("AND", [(where, values), self._beyond(after, backwards=False)])
        if after and after[0] is not None and last[0] is not None:
            # It follows from the rest, but only a plain range lets an index scan start in the middle.
            ends = [last[0], after[0]] if self._descending[0] else [after[0], last[0]]
            where, values = _joined("AND", [(where, values), (f"{self._columns[0]} BETWEEN %s AND %s", ends)])
        return where, values

    def _sql_after(self, after: Key | None, limit: int, columns: str = "*") -> Sql:
        where, values = self._remaining(after)
        order = self._order(backwards=False)
        return f"SELECT {columns} {self._from} WHERE {where} ORDER BY {order} LIMIT {limit}", [*self.params, *values]

    def _window(self, after: Key | None, limit: int) -> Iterable[Row]:
        where, values = self._remaining(after)
        order = self._order(backwards=False)
        page = f"SELECT * {self._locking_from} WHERE {where} ORDER BY {order} LIMIT {limit} {self._lock_clause}"
        # The database numbers the keys, since it may call two texts equal that Python does not.
        self._windows += 1
        rank = f"dense_rank() OVER (ORDER BY {order}), {self._windows}"
        ranked = f"SELECT page.*, {rank} FROM ({page}) page ORDER BY {order}"
        if not self._page_by_page:
            return self._in_fetches((ranked, [*self.params, *values]), after, limit)
        return self._locked(ranked, values, page)

    def _in_fetches(self, window: Sql, after: Key | None, limit: int) -> Iterator[Row]:
        sure = self._fetch_size()
        if sure >= min(FEW_ROWS, self._spool_batch) or connections[self.using].vendor != "postgresql":
            yield from self._streamed(window, repeat(sure))
            return
        # A second cursor gives each row's size ahead of it, so that one large row does not slow down all the others.
        ahead = self._sql_after(after, limit, f"{self._sizes.expression} AS page_row_size")
        with closing(self._streamed(ahead, repeat(SPOOL_BATCH))) as sizes:
            fetch_sizes = map(len, in_batches(sizes, self._spool_batch, itemgetter(0)))
            yield from self._streamed(window, chain(fetch_sizes, repeat(sure)))

    def _with_key(self, key: Key) -> list[Row]:
        where, values = self._at(key)
        page = f"SELECT * {self._locking_from} WHERE {where} {self._lock_clause}"
        return self._locked(page, values, page)

    def _locked(self, sql: str, values: Sequence[Any], page: str) -> list[Row]:
        """The rows of `sql`, read once those of its `page` are locked by any keys that they need."""
        if not self._key_locks:
            return self._query(sql, values)
        places = [place for lock in self._key_locks for place in lock.places]
        columns = [self._quoted[place] for place in places] + [lock.subquery for lock in self._key_locks]
        locked: set[str] = set()
        while True:
            keys = self._query(f"SELECT {', '.join(columns)} FROM ({page}) page", values)
            locked.update(repr(key[: len(places)]) for key in keys)
            rows = self._query(sql, values)
            # Other rows may have come into the page while the lock was awaited.
            if all(repr(tuple(row[place] for place in places)) in locked for row in rows):
                return rows

    def _key(self, row: Row) -> Key:
        key = [row[place] for place in self._places]
        if any(isinstance(value, float | list | dict) for value in key):
            raise DefinitionError("A key cannot be a floating-point number or a list. Cast it, or use another column.")
        return key

    def _ties(self, row: Row, other: Row) -> bool:
        return row[-2:] == other[-2:]

    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        records: list[Any] = as_dicts(self._names, rows)
        if self.record is not dict:
            records = list(map(self._record, records))
        return records, RecordKeys(rows, self._key, self._ties, self._values)

    def _values(self, row: Row) -> Row:
        return row[: len(self._names)]

    def _revived(self, skipped: Skipped, alike: RowsOfKey) -> Any:
        if not (row := alike.find(skipped.key)):
            return gone()
        fields = dict(zip(self._names, row, strict=True))
        try:
            for name, text in (skipped.edits or {}).items():
                kind = str if fields.get(name) is None else type(fields[name])
                fields[name] = parse_value(text, kind, time_zone=self._time_zone, name=name) if text else None
        except BadRecord as error:
            return error
        return self._record(fields)

    def _record(self, fields: dict[str, Any]) -> Any:
        return build(lambda: self.record(**fields), ())

    def _order(self, *, backwards: bool) -> str:
        directions = ("DESC" if descending != backwards else "ASC" for descending in self._descending)
        return ", ".join(map(" ".join, zip(self._columns, directions, strict=True)))

    def _at(self, key: Key) -> Condition:
        """The rows whose key starts with these values."""
        pairs = zip(self._columns, key, strict=False)
        return _joined("AND", [(f"{c} IS NULL", []) if value is None else (f"{c} = %s", [value]) for c, value in pairs])

    def _beyond(self, key: Key, *, backwards: bool) -> Condition:
        nulls_large = connections[self.using].features.nulls_order_largest
        steps = []
        for place, (column, value) in enumerate(zip(self._columns, key, strict=True)):
            upwards = self._descending[place] == backwards
            nulls_beyond = nulls_large == upwards
            step: Condition = ("1 = 0" if nulls_beyond else f"{column} IS NOT NULL", [])
            if value is not None:
                step = (f"{column} {'>' if upwards else '<'} %s" + nulls_beyond * f" OR {column} IS NULL", [value])
            steps.append(_joined("AND", [self._at(key[:place]), step]))
        return _joined("OR", steps)

    def _query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with connections[self.using].cursor() as cursor:
            cursor.execute(sql, [*self.params, *values])
            return list(cursor.fetchall())

    def _streamed(self, query: Sql, fetch_sizes: Iterator[int]) -> Generator[Row, None, None]:
        with connections[self.using].chunked_cursor() as cursor:
            cursor.execute(*query)
            while rows := cursor.fetchmany(next(fetch_sizes)):
                yield from rows


def _joined(operator: str, conditions: Sequence[Condition]) -> Condition:
    text = f" {operator} ".join(f"({sql})" for sql, _ in conditions if sql)
    return text, [value for _, values in conditions for value in values]
