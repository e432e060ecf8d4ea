"""Skipped records as rows of cells."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.text import capfirst

from jobs.models import SkippedRecord
from jobs.records import WHOLE_TEXT
from jobs.records.text import quoted
from jobs.repair.editing import editable_fields
from jobs.repair.visible import shown

MOST_COLUMNS = 10
LONGEST_VALUE = 120


@dataclass(frozen=True, slots=True)
class Cell:
    at: int
    """Its place among the record's fields. An address could not hold every name."""
    name: str
    value: str
    was: str | None
    at_fault: bool
    error: str
    span: int
    """How many columns a line that could not be split takes up."""


@dataclass(frozen=True, slots=True)
class Line:
    record: SkippedRecord
    cells: list[Cell | None]

    @property
    def explains_itself(self) -> bool:
        """Its error stands under the cell at fault, and there is nothing more to say."""
        return self.record.state == SkippedRecord.State.OPEN and any(cell and cell.at_fault for cell in self.cells)


class Grid:
    """The columns at fault come first, where they are seen without scrolling. Of a wide record, few others follow."""

    def __init__(self, records: Sequence[SkippedRecord]) -> None:
        fields = [editable_fields(record.as_skipped()) for record in records]
        names = [name for name in {name: None for each in fields for name in each} if name != WHOLE_TEXT]
        faulty = {record.field for record in records}
        edited = {name for record in records for name in record.edits or ()}
        chosen = set(sorted(names, key=lambda name: (name not in faulty, name not in edited))[:MOST_COLUMNS])
        self._columns = [name for name in names if name in chosen] or [WHOLE_TEXT]
        self._columns.sort(key=lambda name: name not in faulty)
        self.all_columns = len(names)
        self.headings = [shown(name) for name in self._columns]
        self.lines = [Line(record, self._cells(record, each)) for record, each in zip(records, fields, strict=True)]
        self.has_remarks = not all(line.explains_itself for line in self.lines)

    def _cells(self, record: SkippedRecord, fields: dict[str, str]) -> list[Cell | None]:
        places = {name: at for at, name in enumerate(fields)}
        if WHOLE_TEXT in fields:
            return [cell_of(record, places[WHOLE_TEXT], WHOLE_TEXT, fields[WHOLE_TEXT], span=len(self._columns))]
        return [cell_of(record, places[name], name, fields[name]) if name in fields else None for name in self._columns]


def cell_of(record: SkippedRecord, at: int, name: str, value: str, *, span: int = 0, cut: bool = True) -> Cell:
    original = record.fields.get(name, "")
    show = shortened if cut else shown
    was = None if value == original else show(original)
    at_fault = name in (record.field, WHOLE_TEXT)
    return Cell(
        at, shown(name), show(value), was, at_fault, _briefly(record.message, name, value) if at_fault else "", span
    )


def _briefly(message: str, name: str, value: str) -> str:
    """Under its cell, an error need not repeat the field and the value."""
    rest = message.removeprefix(f"{name} is {quoted(value)}, which is ")
    return message if rest == message else capfirst(rest)


def shortened(text: str) -> str:
    return shown(text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}…")
