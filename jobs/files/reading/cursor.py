"""What a file format supplies: where its records are, and how one splits into cells."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from jobs.definition.errors import BadRecord
from jobs.files.reading.source import Source
from jobs.records import WHOLE_TEXT, limits
from jobs.records.conversion import Cells
from jobs.records.report import FileReport
from jobs.records.schema import Schema, schema_of_names

MOST_TITLES = 100
LONGEST_TITLE = 200

Raw = TypeVar("Raw")

Row = tuple[Schema, Cells]
"""A record's type, and its cell for each of that type's fields."""


class Unsplit(NamedTuple):
    fields: Mapping[str, str]
    """What an operator gets to correct."""
    error: BadRecord


class Table(NamedTuple):
    """The records of one type among some rows, by column."""

    schema: Schema
    indexes: Sequence[int]
    columns: Sequence[Cells]


@dataclass(slots=True)
class FileRows:
    """Records that follow one another in a file, not yet converted."""

    lines: Sequence[int]
    tables: list[Table]
    unsplit: dict[int, Unsplit] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Sequence[int], rows: Iterable[Row | Unsplit]) -> "FileRows":
        by_type: dict[Schema, dict[int, Cells]] = {}
        unsplit = {}
        for index, row in enumerate(rows):
            if isinstance(row, Unsplit):
                unsplit[index] = row
            else:
                by_type.setdefault(row[0], {})[index] = row[1]
        tables = [
            Table(schema, list(cells), list(zip(*cells.values(), strict=True))) for schema, cells in by_type.items()
        ]
        return cls(lines, tables, unsplit)


@dataclass(slots=True)
class LineTally:
    """What has become of a file's lines, or of a sheet's, so far."""

    report: FileReport
    passed: Counter[str] = field(default_factory=Counter)
    """The lines that are no part of a record, by kind."""
    records: int = 0
    is_whole: bool = True
    """False if it goes on from a checkpoint that kept no counts."""

    def add_title(self, line: int, text: str) -> None:
        self.passed["title"] += 1
        if len(self.report.titles) < MOST_TITLES:
            self.report.titles.append((line, text.strip()[:LONGEST_TITLE]))

    def checkpoint(self) -> list[Any] | None:
        return [self.records, dict(self.passed)] if self.is_whole else None

    def restore(self, saved: list[Any] | None) -> None:
        self.is_whole = saved is not None
        self.records, self.passed = (saved[0], Counter(saved[1])) if saved else (0, Counter())

    def close(self, line_count: int | None, **last: int) -> None:
        """`last` are further lines that were passed over."""
        if self.is_whole:
            self.report.records = self.records
        if self.is_whole and line_count is not None:
            passed = self.passed + Counter(last)
            self.report.lines = {"record": line_count - passed.total(), **passed}


class Cursor(ABC, Generic[Raw]):
    """A place in one file. It is made at the first record, having read any header."""

    has_typed_numbers = False
    """True if the format has numbers of its own, which are given with a decimal point whatever its text has."""
    names_its_columns = False
    """True if each record does, as in JSON and XML."""
    cure = ""
    """What to do if no record splits. Empty if a header has already shown that the file is the right one."""
    cure_option = ""
    """The read option that `cure` names, if any."""

    def __init__(self, source: Source, schema: Schema | None) -> None:
        self.source = source
        self.schema = schema
        """None if the records are dictionaries whose keys may differ."""
        self.name = source.name
        self.finished = False
        self.names_met: set[tuple[str, ...]] | None = None
        """If it is set, a format whose records name their own columns adds each record's names."""
        self.accounts = [LineTally(FileReport(source.name))]
        """The last is the one at hand. A workbook has one for each sheet."""

    @property
    def account(self) -> LineTally:
        return self.accounts[-1]

    @abstractmethod
    def frame(self) -> tuple[int, Raw, int] | None:
        """Pass the next record, and give its line, its content and its size. None at the end."""

    @abstractmethod
    def split(self, raw: Raw) -> Row:
        """The record's cells, or raise `BadRecord`."""

    @abstractmethod
    def position(self) -> Any:
        """JSON from which `seek` goes on."""

    @abstractmethod
    def seek(self, position: Any) -> None: ...

    @abstractmethod
    def progress(self) -> float: ...

    def next_line(self) -> int | None:
        return None

    def close_account(self) -> None:
        """Called at the end of the file."""
        self.account.close(None)

    def all_columns(self) -> Iterable[FileReport]:
        """A report with the columns of each part of the file. It leaves the cursor of no further use."""
        return [self.account.report]

    def text_of(self, raw: Raw) -> str:
        """A record that did not split, for an operator to correct."""
        return str(raw)

    def fields_of_unsplit(self, raw: Raw) -> Mapping[str, str]:
        return {WHOLE_TEXT: self.text_of(raw)}

    def split_text(self, text: str) -> Row:
        """Split what `text_of` gave."""
        return self.split(text)  # type: ignore[arg-type]

    def take(self, size: int) -> FileRows:
        lines: list[int] = []
        rows: list[Row | Unsplit] = []
        room = limits.BATCH_SIZE
        while len(lines) < size and room > 0:
            if (found := self.frame()) is None:
                self.finished = True
                break
            line, raw, length = found
            room -= length
            lines.append(line)
            try:
                rows.append(self.split(raw))
            except BadRecord as error:
                rows.append(Unsplit(self.fields_of_unsplit(raw), error.with_traceback(None)))
        return FileRows.of(lines, rows)

    def fields_of(self, row: Row) -> dict[str, str]:
        schema, cells = row
        return {each.name: cell for each, cell in zip(schema.fields, cells, strict=True) if cell is not None}

    def row_of(self, fields: Mapping[str, str]) -> Row:
        """The reverse of `fields_of`."""
        schema = self.schema or schema_of_names(tuple(fields))
        return schema, [fields.get(each.name) for each in schema.fields]
