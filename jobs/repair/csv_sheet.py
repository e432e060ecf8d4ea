"""Reads rejects as CSV, as a spreadsheet or an editor has saved them again."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from jobs.files.writing.spreadsheet import unprotect
from jobs.records import limits
from jobs.repair.rejects import ID
from jobs.repair.sheet import LINES_ABOVE_HEADER, NO_HEADER, Line, Row, Sheet
from jobs.repair.visible import encodable

ID_HEADING = re.compile(rf'(?:^|([,;\t|])) *"? *{re.escape(ID)} *"? *(?:([,;\t|])|$)', re.IGNORECASE)
"""It finds the header, and the separator beside it."""

csv.field_size_limit(max(csv.field_size_limit(), 8 * limits.RECORD_SIZE))


class CsvSheet(Sheet):
    keeps_text = False
    cure_for_width = "Put a cell that holds the separator in quotes, and leave none out."

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._number = 0
        super().__init__(name)

    def text(self, row: Row, column: int, old: str) -> str:
        new = unprotect(row.cells[column])
        return old if new == encodable(old) else new

    def _open(self) -> tuple[list[str], Iterator[Line]]:
        lines = self._split(self._open_at_header(self._decode()))
        return [unprotect(heading) for heading in next(lines)[1]], lines

    def _decode(self) -> Iterator[str]:
        text = io.TextIOWrapper(self._file, encoding="utf-8-sig", newline="")
        try:
            for line in iter(lambda: text.readline(csv.field_size_limit()), ""):
                self._number += 1
                yield line
        except UnicodeDecodeError:
            raise self.fault('It is not UTF-8 text. Save it as "CSV UTF-8", and bring it again.') from None
        finally:
            if not self._file.closed:
                text.detach()

    def _open_at_header(self, lines: Iterator[str]) -> Iterator[list[str]]:
        for line in islice(lines, LINES_ABOVE_HEADER):
            if beside := ID_HEADING.search(line.rstrip("\r\n")):
                separator = beside[2] or beside[1] or ","
                spaced = line.count(f"{separator} ") == line.count(separator)
                return csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
        raise self.fault(NO_HEADER)

    def _split(self, rows: Iterator[list[str]]) -> Iterator[Line]:
        start = self._number
        try:
            for cells in rows:
                yield start, cells
                start = self._number + 1
        except csv.Error:
            raise self.fault("Its quotes do not pair up. Write a quote inside a cell twice.", start) from None
