"""The base class for a reader of a project's own text format."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Unpack

from jobs.definition.errors import DefinitionError
from jobs.files.reading.cursor import Cursor, Row
from jobs.files.reading.objects import CURE, split_object
from jobs.files.reading.reader import FileReader, Files, Options, fixed_options
from jobs.files.reading.source import Source
from jobs.files.reading.text import LineCursor


class FormatReader(FileReader):
    """A subclass says how a record's text is parsed and, if it has several lines, where it starts."""

    comment = ""
    """Lines that start with this are passed over."""

    def __init__(self, file: Files, record: type = dict, **options: Unpack[Options]) -> None:
        super().__init__(file, record, fixed_options(options))
        self.reads_ahead = False  # A subclass may use a database.

    @abstractmethod
    def parse(self, text: str) -> Mapping[str, Any]:
        """One record's values by name, or raise `BadRecord`. It may be called more than once for a record."""

    def starts_record(self, line: str) -> bool:
        """False for a line that continues the record before it. Blank lines and comments are not asked about."""
        return True

    def cursor(self, source: Source) -> Cursor[Any]:
        return FormatCursor(source, self)


class FormatCursor(LineCursor):
    wanted = "plain text"
    has_typed_numbers = names_its_columns = joins_lines = True
    cure = CURE

    def __init__(self, source: Source, reader: FormatReader) -> None:
        super().__init__(source, reader.schema, comment=reader.comment)
        self.reader = reader

    def continues(self, line: str) -> bool:
        return not self.reader.starts_record(line.rstrip("\r\n"))

    def split(self, raw: str) -> Row:
        values: object = self.reader.parse(self.joined(raw))
        if not isinstance(values, Mapping):
            raise DefinitionError(
                f"{type(self.reader).__name__}.parse() returned a {type(values).__name__}. "
                "Return a dict of the record's values by name."
            )
        return split_object(self.schema, values, self.names_met)
