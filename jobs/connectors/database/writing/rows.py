"""Rows on their way to a table, held a column at a time."""

import enum
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jobs.definition.errors import BadRecord
from jobs.records.faults import Outcomes, bad_key
from jobs.records.shapes import Names
from jobs.records.writer import Filtered


class Mode(enum.Enum):
    INSERT = enum.auto()
    UPSERT = enum.auto()
    UPDATE = enum.auto()


@dataclass(slots=True)
class TableRows:
    indexes: Sequence[int]
    """Where each row's record stands in its chunk."""
    values: dict[str, list[Any]]
    fields: Mapping[str, str]
    """The record's field for each column that came from one."""
    types: Mapping[str, type | None]
    """The type of each column's values, where it is known."""
    changes: Names
    """The columns to set in a row that exists."""
    with_sql: Names = ()
    """The columns in which some value is a `Fragment`."""

    def __len__(self) -> int:
        return len(self.indexes)

    def pick(self, positions: Sequence[int]) -> "TableRows":
        if len(positions) == len(self):
            return self
        values = {name: [column[position] for position in positions] for name, column in self.values.items()}
        return replace(self, indexes=[self.indexes[position] for position in positions], values=values)

    def without(self, positions: Mapping[int, object]) -> "TableRows":
        return self.pick([p for p in range(len(self)) if p not in positions] if positions else range(len(self)))

    def leaving_out(self, columns: Names) -> "TableRows":
        values = {name: column for name, column in self.values.items() if name not in columns}
        return replace(self, values=values, changes=tuple(name for name in self.changes if name in values))

    def by_index(self, faults: Mapping[int, BadRecord | Filtered]) -> Outcomes:
        """Faults by position, as faults by place in the chunk that name the record's own field."""
        for fault in faults.values():
            if isinstance(fault, BadRecord):
                fault.field = self.fields.get(fault.field, fault.field)
        return {self.indexes[position]: fault for position, fault in faults.items()}

    def bad_key(self, columns: Names, position: int, problem: str) -> BadRecord:
        names = [self.fields.get(column, column) for column in columns]
        return bad_key(names, [self.values[column][position] for column in columns], problem)

    def keys(self, columns: Names) -> list[Hashable]:
        """The values of a single column, and tuples for several."""
        given = [self.values[column] for column in columns]
        keys: list[Hashable] = given[0] if len(given) == 1 else list(zip(*given, strict=True))
        try:
            hash(tuple(keys))
        except TypeError:
            return list(map(repr, keys))
        return keys


def split_by_key_order(groups: Sequence[TableRows], keys: Sequence[Names], *, overtaking: bool) -> list[TableRows]:
    """Regroup rows so that two with the same key are written one after the other, in their records' order.

    With `overtaking`, a row may be written before an earlier one that has another key, which takes fewer waves.
    """
    marks = [[(key, rows.keys(key)) for key in keys if rows.values.keys() >= set(key)] for rows in groups]
    if len(groups) == 1 and all(len(set(values)) == len(values) for _, values in marks[0]):
        return list(groups)
    reached: dict[Hashable, int] = {}
    waves: dict[tuple[int, int], list[int]] = defaultdict(list)
    places = ((index, group, p) for group, rows in enumerate(groups) for p, index in enumerate(rows.indexes))
    latest = (0, 0)
    for _, group, position in sorted(places):
        own = [(key, values[position]) for key, values in marks[group] if values[position] is not None]
        wave = max((reached.get(mark, 0) for mark in own), default=0)
        if not overtaking:
            wave = max(wave, latest[0] + (group != latest[1]))
            latest = wave, group
        reached.update(dict.fromkeys(own, wave + 1))
        waves[wave, group].append(position)
    return [groups[group].pick(positions) for (_, group), positions in sorted(waves.items())]
