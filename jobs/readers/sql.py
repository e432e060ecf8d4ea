"""Reads the rows of an SQL query."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from json import loads
from typing import Any

from django.db import DEFAULT_DB_ALIAS, NotSupportedError, connections, transaction

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import Setting, Skipped
from jobs.readers.query_pages import (
    SPOOL_BATCH,
    Key,
    PagedReader,
    Row,
    from_json,
    gone,
    key_text,
    refuse_moving_key,
    to_json,
)
from jobs.records import fields_of, parse_value
from jobs.records.fields import build
from jobs.writers import statements
from jobs.writers.aliases import check_alias
from jobs.writers.shapes import as_dicts, as_names, listed

Condition = tuple[str, list[Any]]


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

    def open(self, checkpoint: Any, setting: Setting) -> None:
        check_alias(self.using)
        self._time_zone = setting.time_zone
        self._from = f"FROM ({self.statement.text}\n) given"
        self._describe()
        self._lock_clause = ""
        self._windows = 0
        for update in setting.updates:
            table = re.escape(update.table.rpartition(".")[2])
            if update.using == self.using and re.search(rf"\b{table}\b", self.statement.text, re.IGNORECASE):
                if moving := sorted(update.columns & {name.removeprefix("-") for name in self.key}):
                    raise refuse_moving_key(moving[0])
                self._lock_clause = "" if setting.dry_run else self._possible_lock()
        self._locks = bool(self._lock_clause)
        self._locking_from = self._from
        if connections[self.using].vendor == "mysql":
            # There, a lock on the outer query does not reach the tables of the inner one.
            self._locking_from = f"FROM ({self.statement.text}\n{self._lock_clause}) given"
        self._start(checkpoint, listed(self.key), page_by_page=self._locks)

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        self._hold()
        return list(map(self._revived, skipped))

    def _describe(self) -> None:
        connection = connections[self.using]
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT * {self._from} LIMIT 0", self.params)
            self._names = [column[0] for column in cursor.description]
        if repeated := [name for name in self._names if self._names.count(name) > 1]:
            raise DefinitionError(f"The query has two columns named {repeated[0]}. Rename one with AS.")
        names = [name.removeprefix("-") for name in self.key]
        if missing := [name for name in names if name not in self._names]:
            raise DefinitionError(f"The key {missing[0]} is not among the query's columns: {listed(self._names)}.")
        self._places = list(map(self._names.index, names))
        self._columns = [connection.ops.quote_name(name).replace("%", "%%") for name in names]
        self._descending = [name.startswith("-") for name in self.key]

    def _possible_lock(self) -> str:
        """Rows that are made by grouping or by an outer join cannot be locked."""
        no_key = connections[self.using].features.has_select_for_no_key_update
        clause = "FOR NO KEY UPDATE" if no_key else "FOR UPDATE"
        try:
            with transaction.atomic(self.using):
                self._query(f"SELECT * {self._from} LIMIT 0 {clause}")
        except NotSupportedError:
            return ""
        return clause

    def _survey(self) -> dict[str, Any]:
        last = self._query(f"SELECT * {self._from} ORDER BY {self._order(backwards=True)} LIMIT 1")
        if not last:
            return {"total": 0}
        return {"total": self._query(f"SELECT count(*) {self._from}")[0][0], "last": to_json(self._key(last[0]))}

    def _window(self, after: Key | None, limit: int) -> Iterator[Row]:
        last = from_json(self._state["last"])
        where, values = _joined("OR", [self._beyond(last, backwards=True), self._at(last)])
        if after:
            where, values = _joined("AND", [(where, values), self._beyond(after, backwards=False)])
        if after and after[0] is not None and last[0] is not None:
            # It follows from the rest, but only a plain range lets an index scan start in the middle.
            ends = [last[0], after[0]] if self._descending[0] else [after[0], last[0]]
            where, values = _joined("AND", [(where, values), (f"{self._columns[0]} BETWEEN %s AND %s", ends)])
        order = self._order(backwards=False)
        page = f"SELECT * {self._locking_from} WHERE {where} ORDER BY {order} LIMIT {limit} {self._lock_clause}"
        # The database numbers the keys, since it may call two texts equal that Python does not.
        self._windows += 1
        ranked = f"SELECT page.*, dense_rank() OVER (ORDER BY {order}), {self._windows} FROM ({page}) page"
        connection = connections[self.using]
        with connection.cursor() if self._locks else connection.chunked_cursor() as cursor:
            cursor.execute(f"{ranked} ORDER BY {order}", self.params + values)
            while rows := cursor.fetchmany(SPOOL_BATCH):
                yield from rows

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
        return records, lambda index: self._name(rows, index)

    def _name(self, rows: list[Row], index: int) -> str:
        """A row's key and, among rows that share it, a digest of the row and its number among equal rows."""
        start, row = self._start_of_key(rows, index), rows[index]
        if start == index and not (index + 1 < len(rows) and self._ties(row, rows[index + 1])):
            return key_text(self._key(row))
        return f"{key_text(self._key(row))}\n{_digest(row[:-2])}\n{rows[start:index].count(row)}"

    def _revived(self, skipped: Skipped) -> Any:
        key, *rest = skipped.key.split("\n")
        where, values = self._at(from_json(loads(key)))
        rows = self._query(f"SELECT * {self._locking_from} WHERE {where} {self._lock_clause}", values)
        if rest:
            rows = [row for row in rows if _digest(row) == rest[0]][:1]
        if len(rows) != 1:
            return gone()
        fields = dict(zip(self._names, rows[0], strict=True))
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


def _joined(operator: str, conditions: Sequence[Condition]) -> Condition:
    text = f" {operator} ".join(f"({sql})" for sql, _ in conditions if sql)
    return text, [value for _, values in conditions for value in values]


def _digest(row: Row) -> str:
    return hashlib.sha256(ascii(fields_of(row)).encode()).hexdigest()[:16]
