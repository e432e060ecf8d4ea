"""What the formats that are made of lines share."""

from typing import Any

from jobs.readers.cursor import Cursor, Rows, Table
from jobs.readers.lines import Lines
from jobs.readers.source import Source, Text
from jobs.records.conversion import Cells
from jobs.records.schema import Schema


class LineCursor(Cursor[str]):
    """Each line that is neither blank nor a comment starts a record."""

    wanted: str
    """The format's name, for messages."""

    def __init__(self, source: Source, schema: Schema | None, *, comment: str = "", trailer: bool = False) -> None:
        super().__init__(source, schema)
        self.lines = Lines(Text(source, self.wanted), hold_last=trailer)
        self.comment = comment
        self.first_line = (1, "")
        """The number and the text of the header record, in a format that has one."""

    def control_line(self, role: str) -> tuple[int, str]:
        """The header's or, at the end of the file, the trailer's number and text."""
        return self.first_line if role == "header" else (self.lines.number, self.lines.last.rstrip("\r\n"))

    def lines_of(self, rows: Rows) -> Rows:
        """The rows just taken, with each record that is a group of lines as those lines."""
        return rows

    def is_record(self, line: str) -> bool:
        return not line.isspace() and not (self.comment and line.startswith(self.comment))

    def rest_of(self, first: str) -> str:
        """Pass the further lines of the record that starts with this one, and give them."""
        return ""

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        """The columns of many lines at once, if each is a whole record that needs no special care."""
        return None

    def frame(self) -> tuple[int, str, int] | None:
        while line := self.lines.pop():
            if self.is_record(line):
                number = self.lines.number - 1
                text = line + self.rest_of(line)
                return number, text.rstrip("\r\n"), len(text)
        return None

    def take(self, size: int) -> Rows:
        if self.schema and (lines := self.lines.peek(size)):
            commented = self.comment and any(line.startswith(self.comment) for line in lines)
            if not commented and (columns := self.split_plain(lines)):
                first = self.lines.number
                self.lines.skip(len(lines))
                self.finished = len(lines) < size and not self.lines.peek(1)
                return Rows(range(first, self.lines.number), [Table(self.schema, range(len(lines)), columns)])
        return super().take(size)

    def position(self) -> Any:
        return self.lines.position()

    def seek(self, position: Any) -> None:
        self.lines.seek(position)

    def progress(self) -> float:
        return self.lines.progress()

    def next_line(self) -> int:
        return self.lines.number
