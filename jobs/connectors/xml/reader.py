"""XML, in which each element of one name is a record."""

from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import Any, Unpack
from xml.etree.ElementTree import Element, tostring

from jobs.connectors.xml.parser import Found, RecordParser
from jobs.connectors.xml.transcoding import blocks_for_parser
from jobs.connectors.xml.values import nested_among, values_of
from jobs.definition.errors import BadFile, BadRecord
from jobs.files.reading.cursor import Cursor, Row
from jobs.files.reading.objects import CURE, split_object
from jobs.files.reading.reader import FileReader, Files, Options, fixed_options
from jobs.files.reading.source import Source
from jobs.records.fields import key_of
from jobs.records.schema import Schema
from jobs.records.text import listing


class XmlReader(FileReader):
    """The records are the elements named `tag`, or else the root's children. Attributes and children are fields."""

    def __init__(self, file: Files, record: type = dict, tag: str | None = None, **options: Unpack[Options]) -> None:
        super().__init__(file, record, fixed_options(options))
        self.tag = tag

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "tag": self.tag}

    def cursor(self, source: Source) -> "XmlCursor":
        return XmlCursor(source, self.schema, self.tag)


class XmlCursor(Cursor[Element]):
    """Its position is the number of records passed. It resumes by parsing the file from its start."""

    has_typed_numbers = names_its_columns = True
    cure = CURE

    def __init__(self, source: Source, schema: Schema | None, tag: str | None) -> None:
        super().__init__(source, schema)
        source.refuse_binary("XML")
        if not source.head().strip():
            raise source.empty("XML")
        self.tag = tag
        self.nested = nested_among(schema.fields) if schema else {}
        self.keys = {field.key for field in schema.fields} if schema else set()
        blocks, encoding = blocks_for_parser(source)
        self.parser = RecordParser(self.name, tag, encoding)
        self.records: Iterator[tuple[int, Found]] = enumerate(self.parser.records(blocks), 1)
        self.records_passed = self.bytes_passed = 0

    def frame(self) -> tuple[int, Element, int] | None:
        if (numbered := next(self.records, None)) is None:
            self._check_tag()
            return None
        self.records_passed, found = numbered
        self.bytes_passed = found.offset + found.size
        return found.line, found.element, found.size

    def split(self, raw: Element) -> Row:
        return split_object(self.schema, values_of(raw, self.nested, self.keys), self.names_met)

    def text_of(self, raw: Element) -> str:
        return tostring(raw, encoding="unicode")

    def split_text(self, text: str) -> Row:
        document = f"<records>{text}</records>".encode(errors="surrogatepass")
        try:
            found = list(RecordParser("", None, "utf-8").records(iter([document])))
        except BadFile:
            found = []
        if len(found) != 1:
            raise BadRecord("The record is not one well-formed XML element.", cause="Not valid XML")
        return self.split(found[0].element)

    def position(self) -> Any:
        return self.records_passed

    def seek(self, position: Any) -> None:
        """Nothing is parsed until a record is wanted, since a replay opens the file here and wants none."""
        if isinstance(position, list):  # Version 1 counted from the record at a byte offset.
            _, offset, _, position = position
            self.records = dropwhile(lambda numbered: numbered[1].offset < offset, self.records)
        self.records = islice(self.records, position, None)
        self.records_passed = position

    def progress(self) -> float:
        return self.source.progress() * self.bytes_passed / self.parser.bytes_fed

    def _check_tag(self) -> None:
        """A document may have no records, but not records under another name."""
        if self.records_passed:
            return
        others = self.parser.others
        if any(count > 1 or key_of(name) in {"html", *self.keys} for name, count in others.items()):
            problem = f"It has no element <{self.tag}>, only {listing(others)}. {CURE}"
            raise BadFile(self.name, problem, cause="Wrong file format")
