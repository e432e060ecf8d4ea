"""Cells to records, a whole column at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

from jobs.definition.errors import BadRecord
from jobs.records.fields import Field, build
from jobs.records.kinds import BadValue, Notation, Unclear
from jobs.records.schema import Schema

Cells = Sequence[str | None]
"""One field's text in each of several records. None where a record does not have the field."""

PIECE = 64
"""A column with a fault is tried again in pieces of this many cells, so that few are converted one by one."""


class UnclearRecord(BadRecord):
    """A value that the file does not settle. `remedy` says so, and names the read option that would."""

    def __init__(self, error: Unclear, field: str, text: str | None) -> None:
        plain = error.of(field, text)
        super().__init__(str(plain), field=field, cause=plain.cause, read_option=plain.read_option)
        self.remedy = f"{error.describe(field, text)} {error.cure}"


def convert(schema: Schema, columns: Sequence[Cells], notation: Callable[[Field], Notation]) -> list[Any]:
    """A record for each row, or else a `BadRecord` about its first fault. `columns` follow the schema's fields."""
    faults: dict[int, BadRecord] = {}
    values = [
        _convert_column(field, cells, notation(field), faults)
        for field, cells in zip(schema.fields, columns, strict=True)
    ]
    if schema.runs_job_code:
        return [faults.get(index) or build(schema.make, row) for index, row in enumerate(zip(*values, strict=True))]
    records = list(map(schema.make, *values))
    for index, fault in faults.items():
        records[index] = fault
    return records


def _convert_column(field: Field, cells: Cells, notation: Notation, faults: dict[int, BadRecord]) -> Sequence[Any]:
    if (whole := _at_once(field, cells, notation)) is not None:
        return whole
    values: list[Any] = []
    for start in range(0, len(cells), PIECE):
        piece = cells[start : start + PIECE]
        if (plain := _at_once(field, piece, notation)) is not None:
            values += plain
            continue
        for cell in piece:
            try:
                values.append(field.parse(cell, notation))
            except BadValue as error:
                faults.setdefault(len(values), _fault(error, field.name, cell))
                values.append(None)
    return values


def _fault(error: BadValue, name: str, cell: str | None) -> BadRecord:
    if isinstance(error, Unclear):
        return UnclearRecord(error, name, cell)
    error.hint = f"{error.hint} {error.cure}".strip()
    return error.of(name, cell)


def _at_once(field: Field, cells: Cells, notation: Notation) -> Sequence[Any] | None:
    """The values of a column in which every cell is plain or empty. None if it has any other."""
    if notation.given.empty_values:
        cells = [cell and ("" if notation.is_empty_marker(cell) else cell) for cell in cells]
    with suppress(ValueError, BadValue):
        if all(cells):
            return field.kind.parse_plain(cast("Sequence[str]", cells), notation)
        filled = list(filter(None, cells))
        values = field.kind.parse_plain(filled, notation) if filled else ()
        if values is None:
            return None
        following = iter(values).__next__
        if field.default and (not field.optional or None in cells):
            return [following() if cell else field.parse(cell, notation) for cell in cells]
        empty = field.parse(None if None in cells else "", notation)
        return [following() if cell else empty for cell in cells]
    return None
