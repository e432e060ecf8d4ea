"""Reads the rows of an SQL query."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections

from jobs.connectors.database import statements
from jobs.connectors.database.columns import JsonText
from jobs.connectors.database.reading.query_description import describe_query
from jobs.connectors.database.reading.query_keys import (
    Key,
    RecordKeys,
    Row,
    RowsOfKey,
    from_json,
    gone,
    key_part,
    keys_from,
    to_json,
)
from jobs.connectors.database.reading.query_pages import PagedReader, refuse_moving_key
from jobs.connectors.database.reading.query_sizes import RowSizes, Sql
from jobs.connectors.database.reading.query_spool import Spool
from jobs.connectors.database.reading.query_values import InvalidDate, load_date_times_in_c
from jobs.connectors.database.reading.sql_columns import MysqlColumns, load_json_as_text
from jobs.connectors.database.reading.sql_keys import Condition, SqlKey
from jobs.connectors.database.reading.sql_query import KeyLock, Subquery
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OpenContext, Skipped, Update
from jobs.records import parse_value
from jobs.records.fields import build
from jobs.records.shapes import as_dicts, as_names, listed

EVERY_ROW: Condition = ("1 = 1", [])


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
        self.statement = statements.parse(sql, statements.dialect_of(using))
        self.key = as_names(key) or ()
        self.record = record
        self.using = using
        if not self.key:
            raise DefinitionError("SqlReader needs a key: the column or columns to page by.")
        if missing := [name for name in self.statement.names if name not in (params or {})]:
            raise DefinitionError(f"The query has the parameter {missing[0]}. Give its value in params={{…}}.")
        self.params = [(params or {})[name] for name in self.statement.names]

    def describe(self) -> dict[str, Any]:
        from jobs.connectors.database.reading.sql_outline import tables_named

        tables = tables_named(self.statement.numbered, statements.dialect_of(self.using))
        return describe_query(self, self.using, listed(self.key), (self.statement.text, self.params), tables)

    def open(self, checkpoint: Any, context: OpenContext) -> None:
        self._time_zone = context.time_zone
        self._given = given = Subquery(self.statement, self.params, self.using)
        self._names = given.names
        if repeated := [name for name in self._names if self._names.count(name) > 1]:
            raise DefinitionError(f"The query has two columns named {repeated[0]}. Rename one with AS.")
        self._by = SqlKey(self.key, given, nulls_large=connections[self.using].features.nulls_order_largest)
        self._mysql = MysqlColumns(given, self.using, len(self._names) + len(self._by.texts))
        more = (f", {each} AS page_value_{n}" for n, each in enumerate([*self._by.texts, *self._mysql.seconds]))
        self._columns = "page.*" + "".join(more)
        self._sizes = RowSizes((self.statement.text, self.params), self.using)
        self._guard(context)
        self._start(checkpoint, listed(self.key), context)

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        self._hold()
        with self._fetching.values():
            keys = dict.fromkeys(key_part(record.key) for record in skipped)
            found = {key: RowsOfKey(self._rows_again(key), self._values) for key in keys}
        return [self._revived(record, found[key_part(record.key)]) for record in skipped]

    def _guard(self, context: OpenContext) -> None:
        """Lock where the step updates what is read, or may."""
        given, updates = self._given, list(filter(self._given.reads, context.updates))
        self._may_change_anything = Update(self.using) in context.updates
        sources = set().union(*map(given.made_from, self._by.sources)) if updates else set()
        if moving := sorted(name for update in updates for name in update.columns if name.lower() in sources):
            raise refuse_moving_key(moving[0])
        self._lock_clause = given.lock_clause(updates) if updates or self._may_change_anything else ""
        self._key_locks: list[KeyLock] = []
        if not self._lock_clause:
            self._key_locks = [lock for update in updates for lock in given.key_locks(update)]
        if self._lock_clause and not self._by.finds_rows:
            raise DefinitionError(
                "The step updates what it reads, so its key has to find each row again, which a floating-point "
                "number or JSON may not. Use the primary key."
            )
        if context.dry_run:
            self._lock_clause, self._key_locks = "", []
        self._locks = bool(self._lock_clause or self._key_locks)

    def _pages_by_key(self) -> bool:
        """A key that the step may change could move ahead of the checkpoint."""
        if not self._by.is_comparable or self._may_change_anything:
            return False
        if self._locks:
            return True
        # With a null as its last value, a page has no range at which an index scan could start.
        return len(self.key) == 1 and self._given.follows_index(self._by.order()) and self._last_key() != [None]

    def _last_key(self) -> Key | None:
        last = f"SELECT * {self._given.from_clause} ORDER BY {self._by.order(backwards=True)} LIMIT 1"
        return next(map(self._key, self._query(f"SELECT {self._columns} FROM ({last}) page")), None)

    def _survey(self) -> dict[str, Any]:
        last = self._last_key()
        return {"total": self._sizes.count(), "last": to_json(last)} if last else {"total": 0}

    def _rows_after(self, after: Key | None, limit: int) -> list[Row]:
        where, values = self._by.between(after, from_json(self._state["last"]))
        order = self._by.order()
        page = self._locking(f"{where} ORDER BY {order} LIMIT {limit}")
        # The database numbers the keys, since it may call two values equal that Python does not.
        ranked = f"SELECT {self._columns}, dense_rank() OVER (ORDER BY {order}) FROM ({page}) page ORDER BY {order}"
        return self._locked(ranked, values, page)

    def _sql_after(self, after: Key | None, limit: int) -> Sql:
        where, values = self._by.between(after, from_json(self._state["last"]))
        return self._sql((f"{where} ORDER BY {self._by.order()} LIMIT {limit}", values))

    @property
    def _fetches_by_key(self) -> bool:
        return self._locks

    def _spool_all(self, spool: Spool) -> None:
        state, rest = self._state, EVERY_ROW
        if "last" in state:
            rest = self._by.between(state["after"] and from_json(state["after"]), from_json(state["last"]))
        self._spool_rows(spool, rest, keys_only=self._fetches_by_key)

    def _spool_rows(self, spool: Spool, condition: Condition, *, keys_only: bool) -> None:
        (where, values), at_once = condition, self._block_size()
        sql = f"SELECT {self._columns} FROM ({self.statement.text}\n) page WHERE {where} ORDER BY {self._by.order()}"
        with (
            self._fetching.streaming(),
            self._cursor() as cursor,
            closing(_streamed(cursor, sql, [*self.params, *values], at_once)) as rows,
        ):
            if keys_only:
                spool.add_keys(map(self._key_text, rows))
            else:
                spool.add_rows(rows, self._key_text, at_once)

    def _rows_with(self, keys: Sequence[Key]) -> list[Row]:
        where, values = self._by.among(keys)
        page = self._locking(where)
        return self._locked(f"SELECT {self._columns} FROM ({page}) page", values, page)

    def _sql_with(self, keys: Sequence[Key]) -> Sql:
        return self._sql(self._by.among(keys))

    def _sql(self, condition: Condition) -> Sql:
        return f"SELECT * {self._given.from_clause} WHERE {condition[0]}", [*self.params, *condition[1]]

    def _rows_again(self, key: str) -> list[Row]:
        if self._by.finds_rows:
            rows = self._rows_with(keys_from([key]))
            return [row for row in rows if self._key_text(row) == key] or rows
        if self._spool is None:
            self._spool = Spool()
            self._spool_rows(self._spool, EVERY_ROW, keys_only=False)
        return self._spool.rows_of(key)

    def _locking(self, condition: str) -> str:
        # On MySQL, a lock on the outer query does not reach the tables of the inner one.
        inner = self._lock_clause if self._given.vendor == "mysql" else ""
        return f"SELECT * FROM ({self.statement.text}\n{inner}) given WHERE {condition} {self._lock_clause}"

    def _locked(self, sql: str, values: Sequence[Any], page: str) -> list[Row]:
        """The rows of `sql`, read once those of its `page` are locked by any keys that they need."""
        if not self._key_locks:
            return self._query(sql, values)
        places = [place for lock in self._key_locks for place in lock.places]
        columns = [self._given.quoted[place] for place in places] + [lock.subquery for lock in self._key_locks]
        locked: set[str] = set()
        while True:
            keys = self._query(f"SELECT {', '.join(columns)} FROM ({page}) page", values)
            locked.update(repr(key[: len(places)]) for key in keys)
            rows = self._query(sql, values)
            # Other rows may have come into the page while the lock was awaited.
            if all(repr(tuple(row[place] for place in places)) in locked for row in rows):
                return rows

    def _key(self, row: Row) -> Key:
        return self._by.of(row)

    def _ties(self, row: Row, other: Row) -> bool:
        return self._key_text(row) == self._key_text(other) if "list" in self._state else row[-1] == other[-1]

    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        records: list[Any] = self._dicts(rows)
        if self.record is not dict:
            records = list(map(self._record, records))
        return records, RecordKeys(rows, self._key, self._ties, self._values)

    def _dicts(self, rows: list[Row]) -> list[dict[str, Any]]:
        records = as_dicts(self._names, rows)
        self._mysql.mend(records, rows)
        return records

    def _values(self, row: Row) -> Row:
        return row[: len(self._names)]

    def _revived(self, skipped: Skipped, alike: RowsOfKey) -> Any:
        if not (row := alike.find(skipped.key)):
            return gone()
        (fields,) = self._dicts([row])
        try:
            for name, text in (skipped.edits or {}).items():
                fields[name] = self._parse(name, text, fields.get(name)) if text else None
        except BadRecord as error:
            return error
        return self._fetching.checked(self._record(fields))

    def _parse(self, name: str, text: str, old: Any) -> Any:
        if isinstance(old, JsonText):
            return JsonText(text)
        kind: type = str if old is None else type(old)
        if isinstance(old, InvalidDate):
            kind = datetime if ":" in old else date
        return parse_value(text, kind, time_zone=self._time_zone, name=name)

    def _record(self, fields: dict[str, Any]) -> Any:
        return build(lambda: self.record(**fields), ())

    def _query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(sql, [*self.params, *values])
            return list(cursor.fetchall())

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with connections[self.using].cursor() as cursor, connections[self.using].wrap_database_errors:
            if self._given.vendor == "postgresql":
                load_date_times_in_c(cursor)
                load_json_as_text(cursor.cursor)
            yield cursor


def _streamed(cursor: Any, sql: str, params: Sequence[Any], at_once: int) -> Generator[Row, None, None]:
    if cursor.db.vendor == "postgresql":
        yield from cursor.stream(sql, params, size=at_once if psycopg.capabilities.has_stream_chunked() else 1)
    else:
        cursor.execute(sql, params)
        while rows := cursor.fetchmany(at_once):
            yield from rows
