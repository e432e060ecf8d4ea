"""Writes lines whose fields stand at fixed positions."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from itertools import compress, count, repeat
from typing import Any, Literal, get_type_hints

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.writer import LineWriter, Summary, banner_rows, texts_of
from jobs.records import Column
from jobs.records.faults import Faults, bad_value, blank_record
from jobs.records.shapes import Names, ShapeGroup, listed
from jobs.records.text import text_of
from jobs.records.values import EXACT, NUMBERS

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
        self._orders: dict[frozenset[str], Names] = {}

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "widths": [width for _, width in self.slots],
            "gaps": [gap for gap, _ in self.slots],
            "unit": self.unit if self.unit == "characters" else f"bytes in {self.encoding}",
            "columns": {name: [column.format, column.implied_decimals] for name, column in self.columns.items()},
            "line_end": self.line_end,
        }

    def _lines(self, group: ShapeGroup, faults: Faults) -> list[str]:
        names = self._fields_of(group)
        declared = _declared_columns(group.records[0].__class__) | dict(self.columns)
        cells = [
            self._cells(name, group.column_or_nulls(name), declared.get(name, Column()), slot, faults)
            for name, slot in zip(names, self.slots, strict=True)
        ]
        lines = list(map("".join, zip(*cells, strict=True)))
        for position in compress(count(), map(str.isspace, lines)):
            faults.setdefault(position, blank_record("line"))
        for position in compress(count(), map(str.startswith, lines, repeat("\ufeff"))):
            faults.setdefault(position, bad_value(names[0], cells[0][position], "starts with a byte-order mark"))
        return [line + self.line_end for line in lines]

    def _fields_of(self, group: ShapeGroup) -> Names:
        names = self.fields or group.names
        if len(names) != len(self.slots):
            raise DefinitionError(f"There are {len(self.slots)} widths, but the fields are {listed(names)}.")
        if unknown := [name for name in self.columns if name not in names]:
            raise DefinitionError(f"columns names {unknown[0]}, but the fields are {listed(names)}.")
        self._keep_order(names)
        return names

    def _keep_order(self, names: Names) -> None:
        if (earlier := self._orders.setdefault(frozenset(names), names)) != names:
            raise DefinitionError(
                f"One record's fields are {listed(earlier)}, and another's {listed(names)}. "
                "Give the widths by field, as a dict, to fix their order."
            )

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        for part in parts:  # Earlier attempts and other partitions made some of them.
            if len(names := tuple(part.summary["fields"])) == len(self.slots):
                self._keep_order(names)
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
        kinds = set(map(type, values))
        if column.format or column.implied_decimals is not None:
            texts = self._formatted(name, values, column, width, faults)
        else:
            texts = texts_of(values, kinds)
        texts = self._encodable(name, texts, faults)
        joined, lengths = "".join(texts), self._lengths(texts)
        if "\n" in joined or "\r" in joined or max(lengths) > width:
            for index, (value, text) in enumerate(zip(values, texts, strict=True)):
                if "\n" in text or "\r" in text:
                    faults.setdefault(index, bad_value(name, value, "holds a line break"))
                elif lengths[index] > width:
                    problem = f"is wider than its column of {width:,} {self.unit}"
                    faults.setdefault(index, bad_value(name, value, problem))
        margin, padding = " " * gap, {length: " " * (width - length) for length in set(lengths)}
        if kinds.isdisjoint(NUMBERS):
            return [f"{margin}{text}{padding[length]}" for text, length in zip(texts, lengths, strict=True)]
        return [
            f"{margin}{padding[length]}{text}" if type(value) in NUMBERS else f"{margin}{text}{padding[length]}"
            for value, text, length in zip(values, texts, lengths, strict=True)
        ]

    def _lengths(self, texts: list[str]) -> list[int]:
        if self.unit == "characters":
            return list(map(len, texts))
        return [len(text.encode(self.encoding)) - self._mark for text in texts]

    def _formatted(self, name: str, values: list[Any], column: Column, width: int, faults: Faults) -> list[str]:
        texts = [""] * len(values)
        for index, value in enumerate(values):
            try:
                texts[index] = self._text(name, value, column, width)
            except BadRecord as fault:
                faults.setdefault(index, fault)
        return texts

    def _text(self, name: str, value: Any, column: Column, width: int) -> str:
        if type(value) in NUMBERS and column.implied_decimals is not None:
            return _implied(name, value, column.implied_decimals).zfill(width)
        if not (column.format and isinstance(value, date | time)):
            return text_of(value)
        try:
            local = value.astimezone(self._time_zone) if isinstance(value, datetime) and value.tzinfo else value
        except OverflowError:
            raise bad_value(name, value, "is out of range in the job's time zone") from None
        return local.strftime(column.format)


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
    try:
        hints = get_type_hints(record, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"{record.__name__}: {error}. Define or import it at the top of the module.") from None
    return {
        name: note
        for name, hint in hints.items()
        for part in (hint, *getattr(hint, "__args__", ()))
        for note in getattr(part, "__metadata__", ())
        if isinstance(note, Column)
    }
