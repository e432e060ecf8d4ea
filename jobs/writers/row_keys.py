"""Tells which rows a writer would change for each record, without writing any."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import Any

from jobs.definition.errors import JobError
from jobs.writers.base import Writer
from jobs.writers.faults import Faults
from jobs.writers.model import ModelWriter
from jobs.writers.several import RoutingWriter, WriterOfWriters
from jobs.writers.shapes import Names, by_shape
from jobs.writers.sql import SqlWriter
from jobs.writers.statements import Effect
from jobs.writers.table import TableWriter, open_target
from jobs.writers.tables.columns import Column
from jobs.writers.tables.target import Plan, Target

ANY_ROW = "any row"
"""Stands for a key that cannot be told."""

KeysOf = Callable[[Sequence[Any]], list[set[Hashable]]]


@dataclass(frozen=True, slots=True)
class Key:
    """The columns that find a row in a table, each with the names that a record's field for it may have."""

    table: tuple[str, str]
    columns: Sequence[tuple[Column, Names]]

    def of(self, records: Sequence[Any], time_zone: tzinfo) -> list[Hashable]:
        keys: list[Hashable] = [ANY_ROW] * len(records)
        names = tuple(column.name for column, _ in self.columns)
        with suppress(JobError):  # Records that have no field names.
            for group in by_shape(records):
                fields = [next((name for name in given if name in group.names), "") for _, given in self.columns]
                if fields and all(fields):
                    pairs = zip(self.columns, fields, strict=True)
                    values = [_as_stored(column, group.column(field), time_zone) for (column, _), field in pairs]
                    for index, row in zip(group.indexes, zip(*values, strict=True), strict=True):
                        keys[index] = (self.table, names, row)
        return keys


UNKNOWN = Key(("", ""), ())


def row_keys(writer: Writer, time_zone: tzinfo) -> KeysOf:
    """For a writer that is open. Records that share a key give another result if they are written in another order."""
    if isinstance(writer, RoutingWriter):
        return partial(_routed, writer, {id(each): row_keys(each, time_zone) for each in writer.writers})
    if isinstance(writer, WriterOfWriters):
        parts = [row_keys(each, time_zone) for each in writer.writers]
        return lambda records: [set().union(*keys) for keys in zip(*(part(records) for part in parts), strict=True)]
    keys = list(_keys_in(writer))
    if not keys:
        return lambda records: [set() for _ in records]
    return lambda records: list(map(set, zip(*(key.of(records, time_zone) for key in keys), strict=True)))


def _routed(writer: RoutingWriter, parts: Mapping[int, KeysOf], records: Sequence[Any]) -> list[set[Hashable]]:
    keys: list[set[Hashable]] = [{ANY_ROW} for _ in records]
    shares: dict[int, list[int]] = {}
    for index, record in enumerate(records):
        with suppress(Exception):  # It has no route.
            shares.setdefault(id(writer.routes[writer.by(record)]), []).append(index)
    for route, indexes in shares.items():
        for index, found in zip(indexes, parts[route]([records[index] for index in indexes]), strict=True):
            keys[index] = found
    return keys


def _keys_in(writer: Writer) -> Iterator[Key]:
    if isinstance(writer, SqlWriter):
        for effect in writer.effects:
            yield from _statement_keys(writer, effect)
    elif isinstance(writer, TableWriter) and writer.updates:
        target = _target(writer.using, writer.table)
        spellings = _spellings(writer.model, target) if isinstance(writer, ModelWriter) else {}
        columns = {field: column for column, fields in spellings.items() for field in fields}
        names = [columns.get(field, field) for field in writer.key] or target.primary_key
        yield _key(writer.using, writer.table, target, {name: spellings.get(name, (name,)) for name in names})
    elif writer.updates:
        yield UNKNOWN


def _statement_keys(writer: SqlWriter, effect: Effect) -> Iterator[Key]:
    fields = writer.statement.names
    if effect.verb != "delete" and effect.changed <= effect.added_to:
        return
    try:
        target = _target(writer.using, effect.table)
    except JobError:  # The statement may name it in a way that only the database follows.
        yield UNKNOWN
        return
    if effect.verb == "insert":
        given = {target.stored_name(column): (fields[number],) for number, column in effect.stored.items()}
        found = [{name: given[name] for name in key} for key in target.unique_keys if given.keys() >= set(key)]
    else:
        compared = {target.stored_name(column): (fields[number],) for column, number in effect.compared.items()}
        found = [{column: field for column, field in compared.items() if column in target.columns}]
    for columns in found or [{}]:
        yield _key(writer.using, effect.table, target, columns)


def _spellings(model: Any, target: Target) -> dict[str, Names]:
    fields = model._meta.concrete_fields
    return {
        target.stored_name(field.column): (field.attname, field.name, *["pk"] * field.primary_key) for field in fields
    }


def _target(using: str, table: str) -> Target:
    return open_target(Plan(using, table, dry_run=True))


def _key(using: str, table: str, target: Target, fields: Mapping[str, Names]) -> Key:
    columns = [(target.columns.get(name) or Column(name=name), fields[name]) for name in sorted(fields)]
    return Key((using, table), columns)


def _as_stored(column: Column, values: list[Any], time_zone: tzinfo) -> list[Hashable]:
    """So that "07" and 7 are one key. What the column would not take, such as a code to look up, stays as it is."""
    values = [getattr(value, "pk", value) for value in values]
    faults: Faults = {}
    cleaned = column.clean(column.name, list(values), time_zone, faults)
    stored = (values[position] if position in faults else value for position, value in enumerate(cleaned))
    return [value if isinstance(value, Hashable) else repr(value) for value in stored]
