"""Reads rejects as a workbook. A cell that is no longer text is never taken in silence."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO, Any, BinaryIO, Self, cast

from jobs.connectors.excel.workbook import Workbook
from jobs.definition.errors import BadFile
from jobs.definition.files import InputFile
from jobs.files.reading.source import Source
from jobs.files.writing.spreadsheet import protect
from jobs.records.text import quoted
from jobs.repair.rejects import ID
from jobs.repair.rejects_workbook import NOT_SHOWN
from jobs.repair.sheet import LINES_ABOVE_HEADER, NO_HEADER, Line, Row, Sheet, plain
from jobs.repair.visible import meant, shown

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
KINDS: dict[type, str] = {
    **dict.fromkeys((int, float), "the number"),
    **dict.fromkeys((date, datetime), "the date"),
    **dict.fromkeys((time, timedelta), "the time"),
    bool: "the truth value",
}


class Converted(str):
    """The text of a cell that the spreadsheet holds as something else. What was typed into it is lost."""

    kind: str
    has_one_spelling: bool
    """A whole number or a date is read the same under any decimal mark and date order."""

    @classmethod
    def of(cls, value: Any) -> Self:
        is_whole = type(value) in (int, float) and abs(value) < 1e15 and value == int(value)
        cell = cls(int(value) if is_whole else getattr(value, "value", value))
        cell.kind, cell.has_one_spelling = KINDS.get(type(value), "the error"), is_whole or type(value) is date
        return cell


class WorkbookSheet(Sheet):
    keeps_text = True
    cure_for_width = "Clear the cells that have no heading, or move them back to their columns."

    def __init__(self, file: IO[bytes], name: str, *, verbatim: bool) -> None:
        self._file = file
        self._verbatim = verbatim
        super().__init__(name)

    def text(self, row: Row, column: int, old: str) -> str:
        cell = row.cells[column]
        if cell in (old, NOT_SHOWN, protect(old)):  # The last is from the CSV file, saved as a workbook.
            return old
        if isinstance(cell, Converted) and not (self._verbatim and cell.has_one_spelling):
            problem = f"The cell under {quoted(self.headings[column])} holds {cell.kind} {cell}, and not text."
            cure = "Give it the format Text, and type its value again."
            if cell.has_one_spelling:
                cure += f" If {cell} is what you mean, take every cell as it stands (the verbatim option)."
            raise self.fault(f"{problem} {cure}", row.line)
        return meant(str(cell), old)

    def columns_for(self, heading: str) -> list[int]:
        return super().columns_for(shown(heading))

    def _open(self) -> tuple[list[str], Iterator[Line]]:
        size = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)
        file = InputFile(self.name, size, lambda: cast("BinaryIO", self._file))
        try:
            workbook = Workbook(Source(file, file.options, ExitStack()))  # The file is the caller's to close.
            names = [name for name in workbook.visible_sheets() if _headings(_lines(workbook, name))]
            if len(names) > 1:
                sheets = ", ".join(map(quoted, names))
                raise self.fault(f"The sheets {sheets} all have a column {ID}. Delete all but the corrected one.")
            if not names:
                raise self.fault(NO_HEADER)
            lines = _lines(workbook, names[0])
            return _headings(lines), lines
        except BadFile as error:
            raise self.fault(error.problem) from None


def is_workbook(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in SIGNATURES


def _lines(workbook: Workbook, name: str) -> Iterator[Line]:
    for line, row in enumerate(workbook.rows(name), 1):
        yield line, [cell if type(cell) is str else Converted.of(cell) for cell in row]


def _headings(lines: Iterator[Line]) -> list[str]:
    headers = (cells for _, cells in islice(lines, LINES_ABOVE_HEADER) if ID in map(plain, cells))
    return list(map(str, next(headers, [])))
