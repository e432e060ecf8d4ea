"""Runs an SQL statement for each record."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from jobs.definition.errors import BadRecord, DefinitionError, JobError
from jobs.definition.runtime import Setting, Update
from jobs.records.text import json_of
from jobs.writers import statements
from jobs.writers.aliases import check_alias, chunk_transaction
from jobs.writers.base import Chunk, Refusals, Writer
from jobs.writers.database_errors import isolate
from jobs.writers.faults import Faults
from jobs.writers.shapes import by_shape
from jobs.writers.table import open_target
from jobs.writers.tables.columns import Column
from jobs.writers.tables.rows import Mode
from jobs.writers.tables.target import Plan


class SqlWriter(Writer):
    """Parameters, written `:name` or `%(name)s`, are the record's fields.

    A record for which an UPDATE or DELETE finds no row is a bad record, unless `missing_ok`.
    """

    def __init__(self, sql: str, *, missing_ok: bool = False, using: str = DEFAULT_DB_ALIAS) -> None:
        self.statement = statements.parse(sql)
        if not self.statement.names:
            raise DefinitionError("The statement uses none of the record's fields. Name them as :name or %(name)s.")
        self.effect = statements.effect_of(self.statement)
        self.missing_ok = missing_ok
        self.using = using
        self.transactional = using == DEFAULT_DB_ALIAS

    @property
    def may_update(self) -> bool:
        parts = self.effect.parts
        return not parts or any(part.changed or part.verb != "insert" for part in parts)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "database": self.using, "table": self.effect.table, "statement": self.effect.verb}

    def open(self, setting: Setting) -> None:
        check_alias(self.using)
        self._setting = setting
        effect = self.effect
        self._columns: dict[int, Column] = {}
        keyed = False
        if effect.table:
            try:
                target = open_target(Plan(self.using, effect.table, Mode.INSERT, setting.dry_run))
            except JobError:
                pass  # The database's own error, at the first write, says whether the table is really missing.
            else:
                known = {number: target.columns.get(name) for number, name in effect.stored.items()}
                self._columns = {number: replace(column, null=True) for number, column in known.items() if column}
                given = {column.name for column in known.values() if column and not column.null}
                keyed = any(given >= set(key) for key in target.unique_keys)
        repeatable = keyed or (effect.changed and effect.verb != "merge") or effect.verb == "delete"
        adds_inside = any(part.accumulates or part.verb in ("insert", "merge") for part in effect.inner)
        self.appends = effect.accumulates or adds_inside or not repeatable
        known_updates = [Update(self.using, part.table, part.changed) for part in effect.parts if part.changed]
        self.updates = known_updates if effect.parts else [Update(self.using)]

    def write(self, chunk: Chunk) -> Refusals:
        faults: Faults = {}
        columns = [
            self._columns.get(number, Column(name=name, adapt=_plain)).clean(
                name, values, self._setting.time_zone, faults
            )
            for number, (name, values) in enumerate(self._values(chunk))
        ]
        rows = list(zip(*columns, strict=True))
        sound = [index for index in range(len(chunk)) if index not in faults]
        with chunk_transaction(self.using, dry_run=self._setting.dry_run):
            refused = isolate(sound, lambda indexes: self._run(rows, indexes)) if sound else {}
        fields = {column.name: self.statement.names[number] for number, column in self._columns.items()}
        for fault in refused.values():
            fault.field = fields.get(fault.field, fault.field)
        return faults | refused

    def _values(self, chunk: Chunk) -> list[tuple[str, list[Any]]]:
        names = tuple(dict.fromkeys(self.statement.names))
        columns: dict[str, list[Any]] = {name: [None] * len(chunk) for name in names}
        for group in by_shape(chunk, names):
            if missing := [name for name in names if name not in group.names]:
                raise DefinitionError(f"The statement has the parameter {missing[0]}, but a record has no such field.")
            for name in names:
                for index, value in zip(group.indexes, group.column(name), strict=True):
                    columns[name][index] = value
        return [(name, columns[name]) for name in self.statement.names]

    def _run(self, rows: Sequence[Sequence[Any]], indexes: Sequence[int]) -> Faults:
        connection, faults = connections[self.using], {}
        with transaction.atomic(self.using), connection.cursor() as cursor:
            if self.missing_ok or self.effect.verb not in ("update", "delete"):
                cursor.executemany(self.statement.text, [rows[index] for index in indexes])
            else:
                counts = _row_counts(cursor, self.statement.text, [rows[index] for index in indexes])
                faults = {index: self._no_row() for index, count in zip(indexes, counts, strict=True) if not count}
            if connection.vendor == "postgresql":
                connection.check_constraints()
        return faults

    def _no_row(self) -> BadRecord:
        verb = self.effect.verb
        return BadRecord(f"The statement finds no row to {verb}.", cause=f"No row to {verb}")


def _row_counts(cursor: Any, statement: str, rows: Sequence[Sequence[Any]]) -> Iterator[int]:
    """Run the statement for each row. psycopg can send them all before it waits for an answer."""
    if cursor.db.vendor != "postgresql":
        for row in rows:
            cursor.execute(statement, row)
            yield cursor.rowcount
        return
    with cursor.db.wrap_database_errors:
        cursor.cursor.executemany(statement, rows, returning=True)
    for _ in rows:
        yield cursor.rowcount
        cursor.nextset()


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    return json_of(value) if isinstance(value, Mapping) else value
