"""Reads a file of rejects, as a spreadsheet or an editor has saved it again."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, NamedTuple

from jobs.definition.errors import place
from jobs.operations.refusals import Refusal
from jobs.operations.repair.rejects import ID, ID_PREFIX
from jobs.readers import limits
from jobs.records.text import quoted
from jobs.writers.spreadsheet import unprotect

ID_HEADING = re.compile(rf'(?:^|([,;\t|])) *"? *{re.escape(ID)} *"? *(?:([,;\t|])|$)', re.IGNORECASE)
"""It finds the header, and the separator beside it."""
ID_CELL = re.compile(rf"{ID_PREFIX}([0-9]{{1,18}})")
LINES_ABOVE_HEADER = 50

csv.field_size_limit(max(csv.field_size_limit(), 8 * limits.RECORD_SIZE))


class Row(NamedTuple):
    line: int
    id: int
    cells: list[str]


class Sheet:
    """The file's header, and its rows as they are read."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        self._number = 0
        rows = self._split(self._open_at_header(self._decode(file)))
        self.headings = [unprotect(heading) for heading in next(rows)]
        while not self.headings[-1].strip():
            self.headings.pop()
        if len(found := self.columns_for(ID)) != 1:
            raise self.fault(f"It needs one column {ID}, and has {len(found)}. Leave that column as it was.")
        self.rows = self._read(rows, found[0])

    def fault(self, problem: str, line: int | None = None) -> Refusal:
        return Refusal(f"{place(self.name, line)}: {problem} Nothing was changed.", code="bad_file")

    def columns_for(self, heading: str) -> list[int]:
        """The exact heading if it is there, and otherwise any that differ only in case, spaces or underscores."""
        exact = [at for at, each in enumerate(self.headings) if each == heading]
        return exact or [at for at, each in enumerate(self.headings) if _plain(each) == _plain(heading)]

    def _decode(self, file: IO[bytes]) -> Iterator[str]:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
        try:
            for line in iter(lambda: text.readline(csv.field_size_limit()), ""):
                self._number += 1
                yield line
        except UnicodeDecodeError:
            raise self.fault('It is not UTF-8 text. Save it as "CSV UTF-8", and bring it again.') from None
        finally:
            if not file.closed:
                text.detach()

    def _open_at_header(self, lines: Iterator[str]) -> Iterator[list[str]]:
        for line in islice(lines, LINES_ABOVE_HEADER):
            if beside := ID_HEADING.search(line.rstrip("\r\n")):
                separator = beside[2] or beside[1] or ","
                self._start = self._number
                spaced = line.count(f"{separator} ") == line.count(separator)
                return csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
        raise self.fault(f"It has no column {ID}. Download the rejects, and correct them in that file.")

    def _split(self, rows: Iterator[list[str]]) -> Iterator[list[str]]:
        try:
            for cells in rows:
                yield cells
                self._start = self._number + 1
        except csv.Error:
            raise self.fault("Its quotes do not pair up. Write a quote inside a cell twice.", self._start) from None

    def _read(self, rows: Iterator[list[str]], id_at: int) -> Iterator[Row]:
        width = len(self.headings)
        for cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                cure = "Put a cell that holds the separator in quotes, and leave none out."
                raise self.fault(
                    f"The header has {width:,} cells, but this row has {len(cells):,}. {cure}", self._start
                )
            number = ID_CELL.fullmatch(cells[id_at].strip().lower())
            if number is None:
                problem = f"{ID} is {quoted(cells[id_at])}, which names no skipped record."
                raise self.fault(f"{problem} Leave that column as it was, and add no rows.", self._start)
            yield Row(self._start, int(number[1]), cells)


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()
