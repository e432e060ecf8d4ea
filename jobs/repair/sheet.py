"""A file of rejects that has come back, in whichever format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from jobs.definition.errors import place
from jobs.operations.refusals import Refusal
from jobs.records.text import quoted
from jobs.repair.rejects import ID, ID_PREFIX, VERSION_PREFIX

ID_CELL = re.compile(rf"{ID_PREFIX}([0-9]{{1,18}})(?:{VERSION_PREFIX}([0-9]{{1,18}}))?")
LINES_ABOVE_HEADER = 50
NO_HEADER = f"It has no column {ID}. Download the rejects, and correct them in that file."

Line = tuple[int, list[str]]


class Row(NamedTuple):
    line: int
    id: int
    version: int
    cells: list[str]


class Sheet(ABC):
    """The file's header, and its rows as they are read."""

    keeps_text: ClassVar[bool]
    """Whether a spreadsheet leaves alone the cells that nobody touched."""
    cure_for_width: ClassVar[str]

    def __init__(self, name: str) -> None:
        self.name = name
        self.headings, lines = self._open()
        while not self.headings[-1].strip():
            self.headings.pop()
        if len(found := self.columns_for(ID)) != 1:
            raise self.fault(f"It needs one column {ID}, and has {len(found)}. Leave that column as it was.")
        self.rows = self._read(lines, found[0])

    @abstractmethod
    def _open(self) -> tuple[list[str], Iterator[Line]]:
        """The headings, and the lines below them."""

    @abstractmethod
    def text(self, row: Row, column: int, old: str) -> str:
        """What a cell says of a field. That is `old` if it is as it was downloaded."""

    def fault(self, problem: str, line: int | None = None) -> Refusal:
        return Refusal(f"{place(self.name, line)}: {problem} Nothing was changed.", code="bad_file")

    def columns_for(self, heading: str) -> list[int]:
        """The exact heading if it is there, and otherwise any that differ only in case, spaces or underscores."""
        exact = [at for at, each in enumerate(self.headings) if each == heading]
        return exact or [at for at, each in enumerate(self.headings) if plain(each) == plain(heading)]

    def _read(self, lines: Iterator[Line], id_at: int) -> Iterator[Row]:
        width = len(self.headings)
        for line, cells in lines:
            if not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                problem = f"The header has {width:,} cells, but this row has {len(cells):,}."
                raise self.fault(f"{problem} {self.cure_for_width}", line)
            number = ID_CELL.fullmatch(cells[id_at].strip().lower())
            if number is None:
                problem = f"{ID} is {quoted(cells[id_at])}, which names no skipped record."
                raise self.fault(f"{problem} Leave that column as it was, and add no rows.", line)
            yield Row(line, int(number[1]), int(number[2] or 0), cells)


def plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()
