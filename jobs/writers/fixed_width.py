"""Writes lines whose fields stand at fixed positions."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Any, Literal, get_type_hints

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OutputFile, Part
from jobs.records import Column
from jobs.records.text import text_of
from jobs.writers.faults import Faults, bad_value
from jobs.writers.files import LineWriter, Summary, banner_rows
from jobs.writers.shapes import Group, listed
from jobs.writers.values import EXACT, NUMBERS

Widths = Sequence[int] | Mapping[str, int] | Mapping[str, tuple[int, int]]


class FixedWidthWriter(LineWriter):
    """`widths` is a width for each field, or a width by field, or the first and last position by field, from 1.

    Numbers are set to the right and the rest to the left. A `Column` on a record's field, or in `columns`, gives
    a date's format or a number's implied decimals.
    """

    def __init__(
        self,
        output: OutputFile,
        widths: Widths,
        *,
        unit: Literal["characters", "bytes"] = "characters",
        columns: Mapping[str, Column] | None = None,
        header: Any = None,
        footer: Any = None,
        totals: str | Sequence[str] = (),
        line_end: str = "\n",
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(output, list(widths) if isinstance(widths, Mapping) else None, header, footer, totals)
        self._use_encoding(encoding)
        self._mark = len("".encode(encoding))
        if unit not in ("characters", "bytes") or (unit == "bytes" and len(" ".encode(encoding)) - self._mark != 1):
            raise DefinitionError('unit is "characters" or, in an encoding whose space is one byte, "bytes".')
        self.unit = unit
        self.columns = columns or {}
        self.line_end = line_end
        self.slots = list(_slots(list(widths.values() if isinstance(widths, Mapping) else widths)))

    def _lines(self, group: Group, faults: Faults) -> list[str]:
        names = self.fields or group.names
        if len(names) != len(self.slots):
            raise DefinitionError(f"There are {len(self.slots)} widths, but the fields are {listed(names)}.")
        declared = _declared_columns(group.records[0].__class__) | dict(self.columns)
        cells = [
            self._cells(name, group.column_or_nulls(name), declared.get(name, Column()), slot, faults)
            for name, slot in zip(names, self.slots, strict=True)
        ]
        return ["".join(row) + self.line_end for row in zip(*cells, strict=True)]

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        yield from map(self._banner_line, banner_rows(self.header, summary))
        yield from (part.read().decode() for part in parts)
        yield from map(self._banner_line, banner_rows(self.footer, summary))

    def _banner_line(self, line: Any) -> str:
        if isinstance(line, str):
            return line + self.line_end
        if len(line) > len(self.slots):
            raise DefinitionError("The header or footer has more values than the layout has columns. Give it as text.")
        faults: Faults = {}
        pairs = zip(line, self.slots, strict=False)
        cells = [self._cells("The header or footer", [value], Column(), slot, faults)[0] for value, slot in pairs]
        if faults:
            raise DefinitionError(str(faults[0]))
        return "".join(cells) + self.line_end

    def _cells(self, name: str, values: list[Any], column: Column, slot: tuple[int, int], faults: Faults) -> list[str]:
        gap, width = slot
        cells = []
        for index, value in enumerate(values):
            try:
                cells.append(" " * gap + self._cell(name, value, column, width))
            except BadRecord as fault:
                faults.setdefault(index, fault)
                cells.append("")
        return cells

    def _cell(self, name: str, value: Any, column: Column, width: int) -> str:
        number = type(value) in NUMBERS
        if number and column.implied_decimals is not None:
            text = _implied(name, value, column.implied_decimals).zfill(width)
        elif column.format and isinstance(value, date | time):
            local = value.astimezone(self._time_zone) if isinstance(value, datetime) and value.tzinfo else value
            text = local.strftime(column.format)
        else:
            text = format(value, "f") if isinstance(value, Decimal) else text_of(value)
        if "\n" in text or "\r" in text:
            raise bad_value(name, value, "holds a line break")
        length = len(text)
        if not text.isascii():
            try:
                size = len(text.encode(self.encoding)) - self._mark
            except UnicodeEncodeError:
                raise bad_value(name, value, f"cannot be written in {self.encoding}") from None
            length = size if self.unit == "bytes" else length
        if length > width:
            raise bad_value(name, value, f"is wider than its column of {width:,} {self.unit}")
        return " " * (width - length) + text if number else text + " " * (width - length)


def _implied(name: str, value: Any, places: int) -> str:
    scaled = EXACT.scaleb(Decimal(str(value)), places)
    if not scaled.is_finite() or scaled != scaled.to_integral_value():
        raise bad_value(name, value, f"has more than {places} decimal places")
    return format(scaled.to_integral_value() or Decimal(), "f")


def _slots(sizes: Sequence[int | tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The spaces before each column, and its width."""
    end = 0
    for size in sizes:
        gap, width = (0, size) if isinstance(size, int) else (size[0] - 1 - end, size[1] - size[0] + 1)
        if gap < 0 or width < 1:
            raise DefinitionError(f"{size} is neither a width nor a first and last position after the last column.")
        end += gap + width
        yield gap, width


@cache
def _declared_columns(record: type) -> dict[str, Column]:
    if not hasattr(record, "__dataclass_fields__"):
        return {}
    return {
        name: note
        for name, hint in get_type_hints(record, include_extras=True).items()
        for part in (hint, *getattr(hint, "__args__", ()))
        for note in getattr(part, "__metadata__", ())
        if isinstance(note, Column)
    }
