"""Writes an Excel workbook."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import MAXYEAR, date, datetime, time, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.writer import FileWriter, Summary, banner_rows
from jobs.records.faults import Faults, bad_value, blank_record
from jobs.records.shapes import Names, ShapeGroup
from jobs.records.text import text_of
from jobs.records.values import NUMBERS

ROWS_PER_SHEET = 1_048_576
COLUMNS_PER_SHEET = 16_384
LONGEST_TEXT = 32_767
DIGITS = 15
FIRST_DATE = date(1900, 3, 1)
SHEET_NAME = re.compile(r"(?!')[^\[\]:*?/\\]{1,26}(?<!')")
UNWRITABLE = re.compile("[\ud800-\udfff]")
ESCAPED = "[\0-\x08\x0b-\x1f\ufffe\uffff]"
"""What a workbook spells as a code, such as _x000D_."""
JOINED_ESCAPES = re.compile(f"_x[0-9a-fA-F]{{4}}(?:_x[0-9a-fA-F]{{4}}|{ESCAPED})")
ESCAPE_START = re.compile("(?<=_)(?=x)")
MOMENTS: dict[str, Any] = {"yyyy-mm-dd": date, "yyyy-mm-dd hh:mm:ss": datetime, "hh:mm:ss": time}

Cell = str | bool | tuple[float | str, str] | None
"""A pair is a number, or a date or time as text, and its format."""


class ExcelWriter(FileWriter):
    """Writes typed cells, on further sheets when one is full. Text is never a formula.

    A number or a date that Excel would change, such as an id of 16 digits, is written as text.
    """

    def __init__(
        self,
        output: OutputFile,
        *,
        sheet: str = "Sheet",
        fields: Sequence[str] | None = None,
        header: Any = True,
        footer: Any = None,
        totals: str | Sequence[str] = (),
    ) -> None:
        super().__init__(output, fields, header, footer, totals)
        if not SHEET_NAME.fullmatch(sheet):
            raise DefinitionError("A sheet's name has up to 26 characters, and none of [ ] : * ? / \\.")
        self.sheet = sheet

    def _encode(self, groups: Sequence[ShapeGroup], faults: Faults) -> bytes:
        columns = {}
        for name, values in self._columns(groups).items():
            columns[name] = cells = [_cell(value, self._time_zone) for value in values]
            for index, cell in enumerate(cells):
                if isinstance(cell, str) and (problem := _problem(cell)):
                    faults.setdefault(index, bad_value(name, cell, problem))
        if any(map(_is_blank, next(iter(columns.values())))):
            for index, row in enumerate(zip(*columns.values(), strict=True)):
                if all(map(_is_blank, row)):
                    faults.setdefault(index, blank_record("row"))
        return json.dumps(list(columns.values())).encode()

    def _assemble(self, parts: Sequence[Part], summary: Summary, file: BinaryIO) -> None:
        import xlsxwriter

        if len(summary.fields) > COLUMNS_PER_SHEET:
            raise DefinitionError(f"A sheet holds {COLUMNS_PER_SHEET:,} columns. Choose some with fields=[…].")
        header, footer = self._banner(self.header, summary), self._banner(self.footer, summary)
        with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as workbook:
            # With a fixed date, the same records always make the same bytes.
            workbook.set_properties({"created": datetime.fromisoformat("2000-01-01")})
            sheets = Sheets(workbook, self.sheet, header, summary.fields)
            for row in chain(chain.from_iterable(_rows(part, summary.fields) for part in parts), footer):
                sheets.add(row)

    def _banner(self, given: Any, summary: Summary) -> list[list[Cell]]:
        rows = ([line] if isinstance(line, str) else line for line in banner_rows(given, summary))
        return [[_cell(value, self._time_zone) for value in row] for row in rows]


class Sheets:
    """Takes rows in order, and repeats the header on each new sheet."""

    def __init__(self, workbook: Any, name: str, header: list[list[Cell]], fields: Names) -> None:
        self._workbook = workbook
        self._name = name
        self._header = header
        self._fields = fields
        self._format = cache(lambda code: workbook.add_format({"num_format": code}))
        self._start_sheet()

    def add(self, row: Sequence[Cell], style: Any = None) -> None:
        if self._row == ROWS_PER_SHEET:
            self._start_sheet()
        for column, cell in enumerate(row):
            if cell is not None:
                self._write(column, cell, style)
        self._row += 1

    def _start_sheet(self) -> None:
        number = len(self._workbook.worksheets()) + 1
        self._sheet = self._workbook.add_worksheet(self._name if number == 1 else f"{self._name} {number}")
        self._row = 0
        for column, name in enumerate(self._fields):
            # Excel shows ### for a date that is wider than its column.
            self._sheet.set_column(column, column, min(max(len(str(name)) + 2, 19), 60))
        if self._header:
            self._sheet.freeze_panes(len(self._header), 0)
        for row in self._header:
            self.add(row, self._workbook.add_format({"bold": True}))

    def _write(self, column: int, cell: Any, style: Any) -> None:
        sheet, row = self._sheet, self._row
        if isinstance(cell, bool):
            sheet.write_boolean(row, column, cell)
        elif isinstance(cell, str) and _needs_pieces(cell):
            pieces = [cell[0], cell[1], *ESCAPE_START.split(cell[2:])]
            sheet.write_rich_string(row, column, *filter(None, pieces))
        elif isinstance(cell, str):
            sheet.write_string(row, column, cell, style)
        elif cell[1] in MOMENTS:
            sheet.write_datetime(row, column, MOMENTS[cell[1]].fromisoformat(cell[0]), self._format(cell[1]))
        else:
            sheet.write_number(row, column, cell[0], self._format(cell[1]))


def _cell(value: Any, time_zone: tzinfo) -> Cell:
    if value is None or type(value) in (str, bool):
        return value  # type: ignore[no-any-return]
    if type(value) in NUMBERS:
        return _number(value)
    if isinstance(value, Enum):
        return _cell(value.value, time_zone)
    # datetime.max often stands for "no end". A time zone, or Excel's rounding, would take it out of range.
    if isinstance(value, datetime) and value.date() >= FIRST_DATE and value.year < MAXYEAR:
        local = value.astimezone(time_zone).replace(tzinfo=None) if value.tzinfo else value
        return local.isoformat(), "yyyy-mm-dd hh:mm:ss"
    if type(value) is date and value >= FIRST_DATE:
        return value.isoformat(), "yyyy-mm-dd"
    if isinstance(value, time) and not value.tzinfo:
        return value.isoformat(), "hh:mm:ss"
    return text_of(value)


def _number(value: float | Decimal) -> Cell:
    if isinstance(value, int):
        return (value, "0") if abs(value) < 10**DIGITS else str(value)
    if isinstance(value, float):
        return (value, "General") if not value or 1e-300 <= abs(value) <= 1e300 else str(value)
    _, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int) or not -300 <= value.adjusted() < DIGITS or any(digits[DIGITS:]):
        return str(value)
    return float(value), "0." + "0" * min(-exponent, 30) if exponent < 0 else "0"


def _is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _needs_pieces(text: str) -> bool:
    """XlsxWriter would take it for its own markup, or escape only the first of two codes that share an underscore."""
    return (text.startswith("<r>") and text.endswith("</r>")) or ("_x" in text and bool(JOINED_ESCAPES.search(text)))


def _problem(text: str) -> str | None:
    if _needs_pieces(text) and re.search(ESCAPED, text):
        return "has a control character beside text that Excel takes for a code"
    if not text.isascii() and UNWRITABLE.search(text):
        return "is not valid Unicode"
    if len(text) > LONGEST_TEXT // 2 and len(text.encode("utf-16-le")) // 2 > LONGEST_TEXT:
        return f"is longer than the {LONGEST_TEXT:,} characters that a cell holds"
    return None


def _rows(part: Part, fields: Names) -> Iterator[Sequence[Cell]]:
    columns = dict(zip(part.summary["fields"], json.loads(part.read()), strict=True))
    return zip(*(columns.get(name, [None] * part.summary["count"]) for name in fields), strict=True)
