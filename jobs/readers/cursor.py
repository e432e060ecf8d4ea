"""What a file format supplies: where its records are, and how one splits into cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from jobs.definition.errors import BadRecord
from jobs.readers import limits
from jobs.readers.source import Source
from jobs.records.conversion import Cells
from jobs.records.schema import Schema, schema_of_names

Raw = TypeVar("Raw")

Row = tuple[Schema, Cells]
"""A record's type, and its cell for each of that type's fields."""


class Unsplit(NamedTuple):
    text: str
    error: BadRecord


class Table(NamedTuple):
    """The records of one type among some rows, by column."""

    schema: Schema
    indexes: Sequence[int]
    columns: Sequence[Cells]


@dataclass(slots=True)
class Rows:
    """Records that follow one another in a file, not yet converted."""

    lines: Sequence[int]
    tables: list[Table]
    unsplit: dict[int, Unsplit] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Sequence[int], rows: Iterable[Row | Unsplit]) -> "Rows":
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


class Cursor(ABC, Generic[Raw]):
    """A place in one file. It is made at the first record, having read any header."""

    mixed = False
    """True if the format has numbers of its own, which are given with a decimal point whatever its text has."""
    cure = ""
    """What to do if no record splits. Empty if a header has already shown that the file is the right one."""

    def __init__(self, source: Source, schema: Schema | None) -> None:
        self.source = source
        self.schema = schema
        """None if the records are dictionaries whose keys may differ."""
        self.name = source.name
        self.finished = False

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

    def text_of(self, raw: Raw) -> str:
        """A record that did not split, for an operator to correct."""
        return str(raw)

    def split_text(self, text: str) -> Row:
        """Split what `text_of` gave."""
        return self.split(text)  # type: ignore[arg-type]

    def take(self, size: int) -> Rows:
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
                rows.append(Unsplit(self.text_of(raw), error.with_traceback(None)))
        return Rows.of(lines, rows)

    def fields_of(self, row: Row) -> dict[str, str]:
        schema, cells = row
        return {each.name: cell for each, cell in zip(schema.fields, cells, strict=True) if cell is not None}

    def row_of(self, fields: Mapping[str, str]) -> Row:
        """The reverse of `fields_of`."""
        schema = self.schema or schema_of_names(tuple(fields))
        return schema, [fields.get(each.name) for each in schema.fields]
