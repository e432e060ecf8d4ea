"""Writes records to a table, matching their fields to its columns by name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model
from django.db.models.expressions import DatabaseDefault

from jobs.connectors.database.catalog import describe_unlogged
from jobs.connectors.database.changes import changed
from jobs.connectors.database.columns import Fragment, TableColumn
from jobs.connectors.database.writing.portable import PortableTable
from jobs.connectors.database.writing.postgres import PostgresTable
from jobs.connectors.database.writing.row_keys import adding_to, key_in, keys_of
from jobs.connectors.database.writing.rows import Mode, TableRows, split_by_key_order
from jobs.connectors.database.writing.target import Plan, Target
from jobs.db.aliases import check_alias, chunk_transaction
from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, Update
from jobs.records.faults import Faults, Outcomes, empty
from jobs.records.shapes import Names, ShapeGroup, as_names, by_shape, listed, names_of
from jobs.records.writer import Chunk, Refusals, RowKeys, Writer


class TableWriter(Writer):
    """Inserts records into a table.

    With `key`, a record whose key exists updates that row. With `update_only`, no row is inserted, and the key
    defaults to the primary key. `fields` chooses which of the records' fields are written.
    """

    takes_columns = True

    def __init__(
        self,
        table: str,
        *,
        key: str | Sequence[str] | None = None,
        update_only: bool = False,
        fields: Sequence[str] | None = None,
        using: str = DEFAULT_DB_ALIAS,
    ) -> None:
        self.table = table
        self.key = as_names(key) or ()
        self.mode = Mode.UPDATE if update_only else Mode.UPSERT if key else Mode.INSERT
        self.fields = as_names(fields)
        self.using = using
        self.transactional = using == DEFAULT_DB_ALIAS

    @property
    def may_update(self) -> bool:
        return self.mode is not Mode.INSERT

    def describe(self) -> dict[str, Any]:
        target = {"database": self.using, "table": self.table, "key": list(self.key)}
        return {"writer": self.mode.name.lower(), **target, **describe_unlogged(self.using, [self.table])}

    def open(self, context: OpenContext) -> None:
        check_alias(self.using)
        self._time_zone = context.time_zone
        self._dry_run = context.dry_run
        self._target = open_target(Plan(self.using, self.table, self.mode, context.dry_run))
        self._columns = self._columns_by_field()
        self._key = self._target.key = self._key_columns()
        if self.fields is not None:
            named = self._match(self.fields)
            self.fields += tuple(self._key_field(column) for column in self._key if column not in named)
        required = {column.name for column in self._columns.values() if column.required}
        self.appends = self.mode is Mode.INSERT and not self._holds_unique_key(required)
        if self.mode is not Mode.INSERT:
            written = self._match(self.fields) if self.fields else [column.name for column in self._columns.values()]
            self.updates = [Update(self.using, self.table, frozenset(self._changes(list(written))))]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        faults: Outcomes = {}
        shapes = by_shape(
            chunk, self.fields, self._names_of, each_instance=self.mode is Mode.UPDATE and not self.fields
        )
        groups = [rows for group in shapes for rows in self._rows(group, faults) if rows]
        # Explicit ids go first, so that the sequence is past them before it gives any out.
        groups.sort(key=lambda rows: not rows.values.keys() >= set(self._target.primary_key))
        groups = self._in_order(groups)
        if groups and self.mode is not Mode.UPDATE:
            self.appends = not all(self._holds_unique_key(self._never_null(rows)) for rows in groups)
        with chunk_transaction(self.using, dry_run=self._dry_run):
            faults |= self._target.write_all(groups, chunk.read_ahead if isinstance(chunk, Chunk) else lambda: None)
        if groups:
            self.method = self._target.method
        return faults

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        names = (*self.key, *self._columns)
        fields = {column: tuple(name for name in names if self._column(name).name == column) for column in self._key}
        key = (
            key_in(self.using, self.table, self._target, fields) if self.updates else adding_to(self.using, self.table)
        )
        return keys_of(records, [key], self._time_zone)

    def _columns_by_field(self) -> Mapping[str, TableColumn]:
        """The column for each name that a record's field may have."""
        return self._target.columns

    def _completed(self, group: ShapeGroup, values: dict[str, list[Any]], faults: Faults) -> dict[str, list[Any]]:
        """The values to store, by column, given those that the records hold."""
        return values

    def _changes(self, given: Sequence[str]) -> Names:
        """The columns to set in a row that exists, when the records give these."""
        return tuple(name for name in given if name not in self._key and name not in self._target.primary_key)

    def _in_order(self, groups: list[TableRows]) -> list[TableRows]:
        """Arrange rows into statements whose result is that of writing the records one at a time."""
        unique, is_plain = self._target.unique_keys, self._target.is_plain
        if self.mode is Mode.INSERT:
            return split_by_key_order(groups, unique, overtaking=is_plain) if len(groups) > 1 else groups
        # One row may free a unique value that a later one takes.
        changes = {name for rows in groups for name in rows.changes}
        return split_by_key_order(groups, [self._key], overtaking=is_plain and all(map(changes.isdisjoint, unique)))

    def _rows(self, group: ShapeGroup, refusals: Outcomes) -> Iterator[TableRows]:
        fields = self._match(group.names)
        faults: Faults = {}
        values = self._completed(group, {name: group.column(field) for name, field in fields.items()}, faults)
        self._require(values, group, faults)
        columns = {column.name: column for column in self._columns.values() if column.name in values}
        types = {name: None if column.adapt else column.kind for name, column in columns.items()}
        whole = TableRows(group.indexes, values, fields, types, self._changes(list(fields)))
        refusals |= whole.by_index(faults)
        for rows in self._by_defaults(whole.without(faults), columns):
            faults = {}
            for name, given in rows.values.items():
                rows.values[name] = columns[name].clean(fields.get(name, name), given, self._time_zone, faults)
                if name in self._key and columns[name].null:
                    nulls = (position for position, value in enumerate(rows.values[name]) if value is None)
                    faults = {position: empty(fields.get(name, name)) for position in nulls} | faults
            adapted = (name for name in rows.values if columns[name].adapt)
            rows.with_sql = tuple(name for name in adapted if Fragment in map(type, rows.values[name]))
            refusals |= rows.by_index(faults)
            yield rows.without(faults)

    def _by_defaults(self, rows: TableRows, columns: Mapping[str, TableColumn]) -> Iterator[TableRows]:
        """Split rows by the columns that they leave to the database, such as an id that is None."""
        left: dict[int, Names] = defaultdict(tuple)
        for name, values in rows.values.items():
            automatic = columns[name].automatic and self.mode is not Mode.UPDATE
            if (automatic or columns[name].has_default) and {type(None), DatabaseDefault} & set(map(type, values)):
                for position, value in enumerate(values):
                    if isinstance(value, DatabaseDefault) or (automatic and value is None):
                        left[position] += (name,)
        if not left:
            yield rows
            return
        parts: dict[Names, list[int]] = defaultdict(list)
        for position in range(len(rows)):
            parts[left[position]].append(position)
        for names, positions in parts.items():
            yield rows.pick(positions).leaving_out(names)

    def _require(self, values: Mapping[str, object], group: ShapeGroup, faults: Faults) -> None:
        """A class without a needed field is a mistake in the job. A dict without one may be a fault of the data."""
        required = [column.name for column in self._columns.values() if column.required]
        needed = self._key + (() if self.mode is Mode.UPDATE else tuple(required))
        if missing := next((name for name in needed if name not in values), None):
            if not isinstance(group.records[0], Mapping):
                cure = "Add that field" + (
                    ", or pass update_only=True" if missing not in self._key and self._key else ""
                )
                raise DefinitionError(f"{self.table} needs {missing}, but is given only {listed(group.names)}. {cure}.")
            faults |= {position: empty(missing) for position in range(len(group.records))}

    def _names_of(self, record: Any) -> Names:
        if not isinstance(record, Model):
            return names_of(record)
        loaded = vars(record)
        names = tuple(f.attname for f in record._meta.concrete_fields if f.attname in loaded and not f.generated)
        if self.mode is not Mode.UPDATE or record._meta.db_table != self.table:
            return names
        different = changed(record, names)
        return tuple(name for name in names if name in different or self._column(name).name in self._key)

    def _match(self, fields: Names) -> dict[str, str]:
        """The field for each column that is written."""
        matched: dict[str, str] = {}
        for field in fields:
            if (other := matched.setdefault(self._column(field).name, field)) != field:
                raise DefinitionError(f"{other} and {field} are the same column of {self.table}. Leave one out.")
        return matched

    def _column(self, field: str) -> TableColumn:
        if column := self._columns.get(field) or self._columns.get(self._target.stored_name(str(field))):
            return column
        close = get_close_matches(str(field), self._columns, 1)
        hint = f"Did you mean {close[0]}?" if close else f"It has {listed(tuple(self._columns))}."
        raise DefinitionError(
            f"{self.table} has no column {field}. {hint} To leave a field out, name the others in fields=[…]."
        )

    def _key_columns(self) -> Names:
        key = tuple(self._match(self.key))
        if self.mode is Mode.UPDATE and not (key := key or self._target.primary_key):
            raise DefinitionError(f"{self.table} has no primary key. Say which columns find a row, with key=.")
        if self.mode is Mode.UPSERT and set(key) not in map(set, self._target.unique_keys):
            raise DefinitionError(
                f"{self.table} has no unique constraint on {listed(self.key)}, so the key may match several rows. "
                "Add one, or choose another key."
            )
        return key

    def _key_field(self, column: str) -> str:
        return next(field for field in (*self.key, *self._columns) if self._columns[field].name == column)

    def _never_null(self, rows: TableRows) -> set[str]:
        given = rows.fields.keys() & rows.values.keys()
        return {name for name in given if name in self._key or not self._target.columns[name].null}

    def _holds_unique_key(self, columns: set[str]) -> bool:
        return any(columns >= set(key) for key in self._target.unique_keys)


def open_target(plan: Plan) -> Target:
    return PostgresTable(plan) if connections[plan.using].vendor == "postgresql" else PortableTable(plan)
