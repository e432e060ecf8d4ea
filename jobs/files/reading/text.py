"""What the formats that are made of lines share."""

from collections import Counter
from dataclasses import replace
from itertools import chain, filterfalse
from typing import Any

from jobs.files.reading.cursor import Cursor, FileRows, Table, Unsplit
from jobs.files.reading.lines import BYTE_ORDER_MARK, Lines, split_lines
from jobs.files.reading.source import FileText, Source
from jobs.records import limits
from jobs.records.conversion import Cells
from jobs.records.schema import Schema

FEW = 0.05
"""With a larger share of odd lines, it is quicker to take every record alone."""

LONG_GAP = 1000


class LineCursor(Cursor[str]):
    """Each line that is neither blank nor a comment starts a record."""

    wanted: str
    """The format's name, for messages."""
    joins_lines = False

    def __init__(self, source: Source, schema: Schema | None, *, comment: str = "", trailer: bool = False) -> None:
        super().__init__(source, schema)
        self.lines = Lines(FileText(source, self.wanted), hold_last=trailer)
        self.comment = comment
        self.first_line = (1, "")
        """The number and the text of the header record, in a format that has one."""
        self.options = replace(source.options, encoding=self.lines.text.encoding)
        self.account.report.options["encoding"] = self.lines.text.encoding

    def control_line(self, role: str) -> tuple[int, str]:
        """The header's or, at the end of the file, the trailer's number and text."""
        return self.first_line if role == "header" else (self.lines.number, self.lines.last.rstrip("\r\n"))

    def lines_of(self, rows: FileRows) -> FileRows:
        """The rows just taken, with each record that is a group of lines as those lines."""
        return rows

    def is_record(self, line: str) -> bool:
        return not line.isspace() and not (self.comment and line.startswith(self.comment))

    def pass_over(self, line: str, number: int) -> None:
        """LineTally for a line that is no part of a record."""
        if self.is_record(line):
            self.account.add_title(number, line)
        else:
            self.account.passed[self._kind_of(line)] += 1

    def close_account(self) -> None:
        held = self.lines.held
        self.account.close(self.lines.number - 1 + held, trailer=min(held, 1), blank=max(held - 1, 0))

    def continues(self, line: str) -> bool:
        """Whether this line is more of the record before it. It is asked only if `joins_lines`."""
        return False

    def rest_of(self, first: str) -> str:
        """Pass the further lines of the record that starts with this one, and give them."""
        if not self.joins_lines:
            return ""
        rest, room = [], limits.RECORD_SIZE - len(first)
        for line in self.lines.ahead():
            if self.is_record(line) and not self.continues(line.removeprefix(BYTE_ORDER_MARK)):
                break
            if (room := room - len(line)) < 0:
                raise limits.record_too_large(self.name, self.lines.number - 1)
            rest.append(line)
        while rest and not self.is_record(rest[-1]):
            rest.pop()
        self.lines.skip(len(rest))
        return "".join(rest)

    def joined(self, raw: str) -> str:
        """A record of several lines, with LF between them and without its comments."""
        return "\n".join(line.rstrip("\r\n") for line in split_lines(raw) if line.isspace() or self.is_record(line))

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        """The columns of many lines at once, if each is a whole record that needs no special care."""
        return None

    def odd_lines(self, lines: list[str]) -> list[int]:
        """Which lines seem to need special care. It is only a hint, by which the others can be split together."""
        return []

    def frame(self) -> tuple[int, str, int] | None:
        start = self.lines.number
        while line := self.lines.pop():
            if (line := line.removeprefix(BYTE_ORDER_MARK)) and self.is_record(line):
                number = self.lines.number - 1
                text = line + self.rest_of(line)
                return number, text.rstrip("\r\n"), len(text)
            self.account.passed[self._kind_of(line)] += 1
            if self.lines.number - start == LONG_GAP:
                self._pass_padding()
        return None

    def _pass_padding(self) -> None:
        """A spreadsheet may save a million empty rows. They are alike, so few need looking at."""
        while (lines := Counter(self.lines.peek(LONG_GAP))) and not any(map(self.is_record, lines)):
            self.lines.skip(lines.total())
            for line, count in lines.items():
                self.account.passed[self._kind_of(line)] += count

    def _kind_of(self, line: str) -> str:
        return "comment" if self.comment and line.startswith(self.comment) else "blank"

    def take(self, size: int) -> FileRows:
        if not self.schema or not (lines := self.lines.peek(size)):
            return super().take(size)
        rows = self._take_plain(self.schema, lines)
        if rows is None:
            odd = self.odd_lines(lines)
            if not 0 < len(odd) <= len(lines) * FEW:
                return super().take(size)
            rows = self._take_around(self.schema, lines, odd, size)
        self.finished = len(rows.lines) < size and not self.lines.peek(1)
        return rows

    def position(self) -> Any:
        return self.lines.position()

    def seek(self, position: Any) -> None:
        self.lines.seek(position)

    def progress(self) -> float:
        return self.lines.progress()

    def next_line(self) -> int:
        return self.lines.number

    def _take_plain(self, schema: Schema, lines: list[str]) -> FileRows | None:
        special = (self.comment or BYTE_ORDER_MARK, BYTE_ORDER_MARK)
        has_special = (self.comment or self.lines.has_marks) and any(line.startswith(special) for line in lines)
        if has_special or not (columns := self.split_plain(lines)):
            return None
        first = self.lines.number
        self.lines.skip(len(lines))
        return FileRows(range(first, self.lines.number), [Table(schema, range(len(lines)), columns)])

    def _take_around(self, schema: Schema, lines: list[str], odd: list[int], size: int) -> FileRows:
        """Take the record at each odd line alone, and the lines between them together."""
        first, parts = self.lines.number, []
        for stop in [*odd, len(lines)]:
            if run := lines[self.lines.number - first : stop]:
                parts.append(self._take_plain(schema, run) or super().take(len(run)))
            if self.lines.number - first == stop < len(lines):
                parts.append(super().take(1))
        if len(lines) == size:
            parts.append(super().take(size - sum(len(part.lines) for part in parts)))
        return _joined(schema, parts)


def _joined(schema: Schema, parts: list[FileRows]) -> FileRows:
    lines: list[int] = []
    unsplit: dict[int, Unsplit] = {}
    for part in parts:
        unsplit |= {len(lines) + index: each for index, each in part.unsplit.items()}
        lines += part.lines
    pieces = zip(*(table.columns for part in parts for table in part.tables), strict=True)
    columns = [list(chain.from_iterable(each)) for each in pieces]
    indexes = list(filterfalse(unsplit.__contains__, range(len(lines))))
    return FileRows(lines, [Table(schema, indexes, columns)] if indexes else [], unsplit)
