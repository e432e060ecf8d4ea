"""Runs an SQL statement for each record."""

import enum
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from jobs.connectors.database import statements
from jobs.connectors.database.catalog import describe_unlogged
from jobs.connectors.database.columns import TableColumn
from jobs.connectors.database.writing.halving import isolate
from jobs.connectors.database.writing.one_by_one import run_each
from jobs.connectors.database.writing.portable import require_rollback
from jobs.connectors.database.writing.row_keys import Key, keys_of, statement_keys
from jobs.connectors.database.writing.table import open_target
from jobs.connectors.database.writing.target import NoTable, Plan, Target
from jobs.db.aliases import chunk_transaction
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OpenContext, Update
from jobs.records.faults import Faults, Outcomes
from jobs.records.shapes import by_shape
from jobs.records.text import json_of
from jobs.records.writer import Filtered, Refusals, RowKeys, Writer

COUNTED = ("insert", "update", "delete", "merge")


class SqlWriter(Writer):
    """Parameters, written `:name` or `%(name)s`, are the record's fields.

    A record for which an UPDATE or DELETE finds no row is a bad record, unless `missing_ok`.
    """

    takes_columns = True
    method = "The job's own statement is run for each record."

    def __init__(self, sql: str, *, missing_ok: bool = False, using: str = DEFAULT_DB_ALIAS) -> None:
        from jobs.connectors.database import effects

        self._dialect = dialect = statements.dialect_of(using)
        self.statement = statements.parse(sql, dialect)
        if not self.statement.names:
            raise DefinitionError("The statement uses none of the record's fields. Name them as :name or %(name)s.")
        if dialect == "postgres" and statements.is_several(sql, dialect):
            raise DefinitionError(
                "SqlWriter runs one statement. For several, put an SqlWriter for each in a CompositeWriter."
            )
        own = f"{connections[using].settings_dict['NAME']}." if dialect == "mysql" else ""
        found = effects.effects_of(self.statement, dialect)
        self.effects = [replace(effect, table=effect.table.removeprefix(own)) for effect in found]
        self._verb = effects.verb_of(self.statement, dialect)
        self._joined = dialect == "mysql" and effects.only_inserts_parameters(self.statement, dialect)
        self._search = effects.search_of(self.statement, dialect)
        self.deletes = any(effect.verb == "delete" for effect in self.effects)
        self.missing_ok = missing_ok
        self.using = using
        self.transactional = using == DEFAULT_DB_ALIAS

    @property
    def may_update(self) -> bool:
        return not self.effects or any(effect.changed or effect.verb != "insert" for effect in self.effects)

    def describe(self) -> dict[str, Any]:
        tables = [effect.table for effect in self.effects]
        target = {"database": self.using, "table": ", ".join(tables), "statement": self._verb}
        return {**super().describe(), **target, **describe_unlogged(self.using, tables)}

    def open(self, context: OpenContext) -> None:
        self._context = context
        self._columns: dict[int, TableColumn] = {}
        self._targets: list[Target] = []
        self._keys: list[Key] = []
        if self._dialect == "mysql":
            self._require_rollback()
        repeatable = [self._look_at(effect) for effect in self.effects]
        self.appends = not (repeatable and all(repeatable))
        known = [Update(self.using, effect.table, effect.changed) for effect in self.effects if effect.changed]
        self.updates = known if self.effects else [Update(self.using)]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        faults: Faults = {}
        columns = [
            self._columns.get(number, TableColumn(name=name, adapt=self._plain)).clean(
                name, values, self._context.time_zone, faults
            )
            for number, (name, values) in enumerate(self._values(chunk))
        ]
        rows = list(zip(*columns, strict=True))
        sound = [index for index in range(len(chunk)) if index not in faults]
        largest_group = max((target.largest_group for target in self._targets), default=0)
        with chunk_transaction(self.using, dry_run=self._context.dry_run):
            refused = isolate(sound, partial(self._run, rows), largest_group) if sound else {}
        fields = {column.name: self.statement.names[number] for number, column in self._columns.items()}
        for fault in refused.values():
            if isinstance(fault, BadRecord):
                fault.field = fields.get(fault.field, fault.field)
        return {**faults, **refused}

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        return keys_of(records, self._keys, self._context.time_zone)

    def _require_rollback(self) -> None:
        """Of the tables that `_look_at` does not find: those in another database, or any that the text may name."""
        if not self.effects:
            require_rollback(self.using, statements.words_in(self.statement.numbered, self._dialect))
        for schema, _, table in (effect.table.rpartition(".") for effect in self.effects):
            if schema:
                require_rollback(self.using, [table], schema)

    def _look_at(self, effect: statements.Effect) -> bool:
        """Learn the columns that parameters go into. Return whether to run it twice is the same as once."""
        keyed, target = False, None
        with suppress(NoTable):  # The database's own error, at the first write, says whether it is really missing.
            self._targets.append(target := open_target(Plan(self.using, effect.table, dry_run=self._context.dry_run)))
            named = {number: target.columns.get(target.stored_name(name)) for number, name in effect.stored.items()}
            self._columns |= {number: replace(column, null=True) for number, column in named.items() if column}
            given = {column.name for column in named.values() if column and not column.null}
            keyed = any(given >= set(key) for key in target.unique_keys)
        self._keys += statement_keys(effect, self.statement.names, self.using, target)
        adds_rows = effect.verb == "merge" or (effect.verb == "insert" and not (keyed or effect.changed))
        return not (adds_rows or effect.accumulates)

    def _values(self, chunk: Sequence[Any]) -> list[tuple[str, list[Any]]]:
        names = tuple(dict.fromkeys(self.statement.names))
        columns: dict[str, list[Any]] = {name: [None] * len(chunk) for name in names}
        for group in by_shape(chunk, names):
            if missing := [name for name in names if name not in group.names]:
                raise DefinitionError(f"The statement has the parameter {missing[0]}, but a record has no such field.")
            for name in names:
                for index, value in zip(group.indexes, group.column(name), strict=True):
                    columns[name][index] = value
        return [(name, columns[name]) for name in self.statement.names]

    def _run(self, rows: Sequence[Sequence[Any]], indexes: Sequence[int]) -> Outcomes:
        # The server does not count what a WITH changes.
        with_writes = self._dialect == "postgres" and len(self.effects) > 1
        with transaction.atomic(self.using):
            counts = run_each(self.using, self.statement, [rows[index] for index in indexes], joined=self._joined)
            pairs = zip(indexes, counts, strict=True)
            idle = [index for index, count in pairs if count == 0 and self._verb in COUNTED]
            missing = self._missing(rows, idle)
            if not (missing and with_writes):
                if self._dialect == "postgres":
                    connections[self.using].check_constraints()
                return {index: Filtered() for index in idle if not with_writes} | missing
            transaction.set_rollback(True, self.using)
        rest = [index for index in indexes if index not in missing]
        return missing | (self._run(rows, rest) if rest else {})

    def _missing(self, rows: Sequence[Sequence[Any]], idle: list[int]) -> Outcomes:
        if self._verb not in ("update", "delete") or self.missing_ok:
            return {}
        message, cause = f"The statement finds no row to {self._verb}.", f"No row to {self._verb}"
        return {index: BadRecord(message, cause=cause) for index in self._without_row(rows, idle)}

    def _without_row(self, rows: Sequence[Sequence[Any]], idle: list[int]) -> list[int]:
        """On PostgreSQL, a trigger or a rule may drop the change to a row that is there."""
        if not (idle and self._search and self._dialect == "postgres") or all(each.is_plain for each in self._targets):
            return idle
        places = list(map(self.statement.names.index, self._search.names))
        counts = run_each(self.using, self._search, [[rows[index][place] for place in places] for index in idle])
        return [index for index, count in zip(idle, counts, strict=True) if not count]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, datetime) and value.tzinfo and not connections[self.using].features.supports_timezones:
            return value.astimezone(self._context.time_zone).replace(tzinfo=None)
        return json_of(value) if isinstance(value, Mapping) else value
