"""Tells which rows a writer would change for each record, without writing any."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from jobs.connectors.database.columns import TableColumn
from jobs.connectors.database.statements import Effect, bare_name
from jobs.connectors.database.writing.target import Target
from jobs.definition.errors import JobError
from jobs.records.faults import Faults
from jobs.records.shapes import Names, by_shape
from jobs.records.writer import ANY_ROW, RowKey, RowKeys


@dataclass(frozen=True, slots=True)
class Key:
    """The columns that find a row in a table, each with the names that a record's field for it may have."""

    table: tuple[str, str]
    columns: Sequence[tuple[TableColumn, Names]] = ()
    only_adds: bool = False

    def of(self, records: Sequence[Any], time_zone: tzinfo) -> list[RowKey | str]:
        keys: list[RowKey | str] = [RowKey(self.table) if self.only_adds else ANY_ROW] * len(records)
        names = tuple(column.name for column, _ in self.columns)
        with suppress(JobError):  # Records that have no field names.
            for group in by_shape(records):
                fields = [next((name for name in given if name in group.names), "") for _, given in self.columns]
                if fields and all(fields):
                    pairs = zip(self.columns, fields, strict=True)
                    values = [_as_stored(column, group.column(field), time_zone) for (column, _), field in pairs]
                    for index, row in zip(group.indexes, zip(*values, strict=True), strict=True):
                        keys[index] = RowKey(self.table, names, row)
        return keys


UNKNOWN = Key(("", ""))


def keys_of(records: Sequence[Any], keys: Sequence[Key], time_zone: tzinfo) -> list[RowKeys]:
    if not keys:
        return [set() for _ in records]
    return list(map(set, zip(*(key.of(records, time_zone) for key in keys), strict=True)))


def statement_keys(effect: Effect, fields: Sequence[str], using: str, target: Target | None) -> Iterator[Key]:
    """`target` is None if the statement names its table in a way that only the database follows."""
    if effect.verb != "delete" and effect.changed <= effect.added_to:
        yield adding_to(using, effect.table)
        return
    if target is None:
        yield UNKNOWN
        return
    if effect.verb == "insert":
        given = {target.stored_name(column): (fields[number],) for number, column in effect.stored.items()}
        found = [{name: given[name] for name in key} for key in target.unique_keys if given.keys() >= set(key)]
    else:
        compared = {target.stored_name(column): (fields[number],) for column, number in effect.compared.items()}
        found = [{column: field for column, field in compared.items() if column in target.columns}]
    for columns in found or [{}]:
        yield key_in(using, effect.table, target, columns)


def key_in(using: str, table: str, target: Target, fields: Mapping[str, Names]) -> Key:
    columns = [(target.columns.get(name) or TableColumn(name=name), fields[name]) for name in sorted(fields)]
    return Key((using, bare_name(table)), columns)


def adding_to(using: str, table: str) -> Key:
    return Key((using, bare_name(table)), only_adds=True)


def _as_stored(column: TableColumn, values: list[Any], time_zone: tzinfo) -> list[Hashable]:
    """So that "07" and 7 are one key. What the column would not take, such as a code to look up, stays as it is."""
    values = [getattr(value, "pk", value) for value in values]
    faults: Faults = {}
    cleaned = column.clean(column.name, list(values), time_zone, faults)
    stored = (values[position] if position in faults else value for position, value in enumerate(cleaned))
    return [value if isinstance(value, Hashable) else repr(value) for value in stored]
