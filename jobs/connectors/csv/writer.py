"""Writes CSV and its kin."""

import re
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType
from typing import Any

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.spreadsheet import RISKY_STARTS, protect
from jobs.files.writing.writer import Summary, TextFileWriter, banner_rows, texts_of
from jobs.records.faults import Faults
from jobs.records.shapes import Names, ShapeGroup
from jobs.records.values import NUMBERS, kinds_in

DROPPED_STARTS = (" ", "\ufeff")
"""Readers drop a space or a byte-order mark at the start of a value, unless it is in quotes."""
SEPARATORS = frozenset(",;\t|")


class CsvWriter(TextFileWriter):
    """Writes a row for each record, under a row of field names.

    Text that a spreadsheet would run as a formula gets an apostrophe before it, unless `protect_formulas` is off.
    """

    def __init__(
        self,
        output: OutputFile,
        *,
        fields: Sequence[str] | None = None,
        header: Any = True,
        footer: Any = None,
        totals: str | Sequence[str] = (),
        delimiter: str = ",",
        line_end: str = "\r\n",
        encoding: str = "utf-8",
        protect_formulas: bool = True,
    ) -> None:
        super().__init__(output, fields, header, footer, totals)
        if len(delimiter) != 1 or delimiter in "\"'\r\n":
            raise DefinitionError("A delimiter is one character, and neither a quote nor a line end.")
        self._use_encoding(encoding)
        self.delimiter = delimiter
        self.line_end = line_end
        self.protect_formulas = protect_formulas

    def describe(self) -> dict[str, Any]:
        options = ("delimiter", "line_end", "protect_formulas")
        return super().describe() | {option: getattr(self, option) for option in options}

    def _encode(self, groups: Sequence[ShapeGroup], faults: Faults) -> bytes:
        cells = [self._cells(name, values, faults) for name, values in self._columns(groups).items()]
        return self._lines(cells).encode()

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        yield from map(self._banner_line, banner_rows(self.header, summary))
        for part in parts:
            text, names = part.read().decode(), tuple(part.summary["fields"])
            yield text if names == summary.fields else self._rearranged(text, names, summary.fields)
        yield from map(self._banner_line, banner_rows(self.footer, summary))

    def _cells(self, name: str, values: list[Any], faults: Faults) -> list[str]:
        """Searching the whole column shows that most need neither apostrophes nor quotes."""
        kinds = kinds_in(values)
        texts = texts_of(values, kinds)
        joined = "\0" + "\0".join(texts)
        if not self._can_encode(joined):
            texts = self._encodable(name, texts, faults)
        marks = [mark for mark in (self.delimiter, '"', "\r", "\n") if mark in joined]
        if self.protect_formulas and not kinds <= {*NUMBERS, NoneType} and _any_starts(joined, RISKY_STARTS):
            pairs = zip(values, texts, strict=True)
            texts = [text if type(value) in NUMBERS else protect(text) for value, text in pairs]
        if not marks and not _any_starts(joined, DROPPED_STARTS):
            return texts
        clear = frozenset(marks).isdisjoint
        return [text if clear(text) and not text.startswith(DROPPED_STARTS) else _quoted(text) for text in texts]

    def _lines(self, cells: Sequence[list[str]]) -> str:
        if len(cells) == 1 and any(mark in "".join(cells[0]) for mark in SEPARATORS):
            # With no separator of its own to show, it would seem to have several columns.
            cells = [[cell if cell[:1] == '"' or SEPARATORS.isdisjoint(cell) else _quoted(cell) for cell in cells[0]]]
        if not all(map(str.strip, cells[0])):
            # A line of nothing but spaces and separators is no record.
            cells = [
                [row[0] if "".join(row).strip() else _quoted(row[0]) for row in zip(*cells, strict=True)],
                *cells[1:],
            ]
        return self.line_end.join(map(self.delimiter.join, zip(*cells, strict=True))) + self.line_end

    def _banner_line(self, line: Any) -> str:
        if isinstance(line, str):
            return line + self.line_end
        faults: Faults = {}
        text = self._lines([self._cells("The header or footer", [value], faults) for value in line])
        if faults:
            raise DefinitionError(str(faults[0]))
        return text

    def _rearranged(self, text: str, names: Names, wanted: Names) -> str:
        """Lay a part out again, when other chunks had other fields."""
        rows = _split(text, self.delimiter, self.line_end)
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        return self._lines([columns.get(name, [""] * len(rows)) for name in wanted])


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _any_starts(joined: str, characters: Iterable[str]) -> bool:
    """`joined` has a NUL before each text. One character is found much quicker than two."""
    return any(character in joined and f"\0{character}" in joined for character in characters)


def _split(text: str, delimiter: str, line_end: str) -> list[list[str]]:
    """The rows of a part, with their cells still quoted. The csv module would refuse a long cell."""
    cell = re.compile(rf'((?:"[^"]*")+|[^"]*?)({re.escape(delimiter)}|{re.escape(line_end)})')
    rows: list[list[str]] = [[]]
    for value, end in cell.findall(text):
        rows[-1].append("" if value == '""' else value)
        if end == line_end:
            rows.append([])
    return rows[:-1]
