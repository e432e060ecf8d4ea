"""The plain way to write a table: a statement for each row, in order, and the server's count for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from django.db import connections

from jobs.connectors.database.columns import Fragment
from jobs.connectors.database.statements import Statement
from jobs.connectors.database.writing.rows import Mode, TableRows
from jobs.connectors.database.writing.target import NO_ROW, Target
from jobs.db.transactions import ClientCursor
from jobs.records.faults import Outcomes
from jobs.records.shapes import Names
from jobs.records.writer import Filtered

MARK = "\0"
"""Stands on both sides of a column's name, where its value goes. No name can hold it."""


@dataclass
class OneByOne:
    target: Target
    table: str
    """Quoted."""

    def write(self, rows: TableRows) -> Outcomes:
        mode = self.target.plan.mode
        if mode is Mode.UPDATE:
            return self._update(rows)
        if mode is Mode.UPSERT and rows.values.keys() >= set(self.target.key):
            return self._upsert(rows)
        return self._insert(rows)

    def _insert(self, rows: TableRows) -> Outcomes:
        """A trigger on MySQL cannot drop a row, only refuse it."""
        joined = connections[self.target.plan.using].vendor == "mysql"
        return {position: Filtered() for position in self._uncounted(self._insertion(rows), rows, joined=joined)}

    def _upsert(self, rows: TableRows) -> Outcomes:
        """MySQL's own upsert would match on any unique column, and so overwrite a row that has another key."""
        update, insertion = statement_of(self._change(rows)), statement_of(self._insertion(rows))
        pairs = zip(_values_for(update, rows), _values_for(insertion, rows), strict=True)
        with connections[self.target.plan.using].cursor() as cursor:
            return {
                position: Filtered()
                for position, (changed, whole) in enumerate(pairs)
                if not (_run(cursor, update, changed) or _run(cursor, insertion, whole))
            }

    def _update(self, rows: TableRows) -> Outcomes:
        return self._explain(rows, self._uncounted(self._change(rows), rows))

    def _change(self, rows: TableRows) -> str:
        """With nothing to set, it only looks for the row."""
        if not rows.changes:
            return self._search(self._matching(self.target.key))
        changes = ", ".join(f"{self._quoted(name)} = {value_of(name)}" for name in rows.changes)
        return f"UPDATE {self.table} SET {changes} WHERE {self._matching(self.target.key)}"

    def _explain(self, rows: TableRows, uncounted: list[int]) -> Outcomes:
        """Say what became of the rows for which the server counted no update."""
        return {position: rows.bad_key(self.target.key, position, NO_ROW) for position in uncounted}

    def _insertion(self, rows: TableRows) -> str:
        names, values = ", ".join(map(self._quoted, rows.values)), ", ".join(map(value_of, rows.values))
        return f"INSERT INTO {self.table} ({names}) VALUES ({values})"

    def _search(self, condition: str) -> str:
        return f"SELECT 1 FROM {self.table} WHERE {condition}"

    def _matching(self, key: Names) -> str:
        return " AND ".join(f"{self._quoted(name)} = {value_of(name)}" for name in key)

    def _quoted(self, name: str) -> str:
        return connections[self.target.plan.using].ops.quote_name(name)

    def _uncounted(self, text: str, rows: TableRows, *, joined: bool = False) -> list[int]:
        """Run the statement for each row, and return the positions for which the server counts none."""
        statement = statement_of(text)
        counts = run_each(self.target.plan.using, statement, _values_for(statement, rows), joined=joined)
        return [position for position, count in enumerate(counts) if count == 0]


def value_of(column: str) -> str:
    return f"{MARK}{column}{MARK}"


def statement_of(text: str) -> Statement:
    parts = text.split(MARK)
    return Statement(tuple(parts[::2]), tuple(parts[1::2]))


def run_each(using: str, statement: Statement, rows: Sequence[Sequence[Any]], *, joined: bool = False) -> list[int]:
    """Run the statement for each row of values, and return the server's count for each.

    `joined` lets the driver make one statement of them, which is sound only if each is sure to count one row.
    """
    counts: list[int] = []
    with connections[using].cursor() as cursor:
        for marks, alike in groupby(map(_bound, rows), itemgetter(0)):
            text, values = statement.for_driver(marks), [each for _, each in alike]
            if joined:
                cursor.executemany(text, values)
            counts += [1] * len(values) if joined else _counts(cursor, text, values)
    return counts


def _values_for(statement: Statement, rows: TableRows) -> list[Any]:
    return list(zip(*(rows.values[name] for name in statement.names), strict=True)) or [()] * len(rows)


def _run(cursor: Any, statement: Statement, row: Sequence[Any]) -> int:
    marks, values = _bound(row)
    return _count(cursor, statement.for_driver(marks), values)


def _count(cursor: Any, text: str, row: Sequence[Any]) -> int:
    """Not every driver counts the rows of a query."""
    cursor.execute(text, row)
    return len(cursor.fetchall()) if cursor.description else int(cursor.rowcount)


def _bound(row: Sequence[Any]) -> tuple[list[str], Sequence[Any]]:
    if Fragment not in map(type, row):
        return ["%s"] * len(row), row
    parts = [each if isinstance(each, Fragment) else Fragment("%s", [each]) for each in row]
    return [part.sql for part in parts], [value for part in parts for value in part.params]


def _counts(cursor: Any, text: str, rows: Sequence[Sequence[Any]]) -> Iterator[int]:
    """PostgreSQL takes them all in one message, and stops at the first that it refuses."""
    if cursor.db.vendor != "postgresql":
        yield from (_count(cursor, text, row) for row in rows)
        return
    with cursor.db.wrap_database_errors, ClientCursor(cursor.db.connection) as sender:
        sender.execute("\n;".join([text] * len(rows)), list(chain.from_iterable(rows)))
        for _ in rows:
            yield sender.rowcount
            sender.nextset()
