"""XML, in which each element of one name is a record."""

from typing import Any, Unpack
from xml.etree.ElementTree import Element, tostring

from jobs.definition.errors import BadFile, BadRecord
from jobs.readers import limits
from jobs.readers.cursor import Cursor, Row
from jobs.readers.files import FileReader, Files, Options, fixed_options
from jobs.readers.objects import CURE, split_object
from jobs.readers.source import BLOCK, Source
from jobs.readers.xml_bytes import bytes_for_parser
from jobs.readers.xml_parser import RecordParser
from jobs.readers.xml_values import nested_among, values_of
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
    """Resumes by parsing what precedes the first record, and then jumping to the last one that it gave."""

    mixed = names_its_columns = True
    cure = CURE

    def __init__(self, source: Source, schema: Schema | None, tag: str | None) -> None:
        super().__init__(source, schema)
        source.refuse_binary("XML")
        if not source.head().strip():
            raise source.empty("XML")
        self.tag = tag
        self.nested = nested_among(schema.fields) if schema else {}
        self.keys = {field.key for field in schema.fields} if schema else set()
        self.bytes, encoding = bytes_for_parser(source)
        self.parser = RecordParser(self.name, tag, encoding)
        self.anchor: list[int] = []
        """The first record's offset, and the offset and line of the latest one that has the same parent."""
        self.since_anchor = 0
        self.offset = 0

    def frame(self) -> tuple[int, Element, int] | None:
        while not self.parser.found and not self.parser.ended:
            # The parser scans an unfinished tag afresh each time, so a long one gets larger helpings.
            self.parser.feed(self.bytes.read(limits.MB if self.parser.pending > BLOCK else BLOCK))
        if not self.parser.found:
            self._check_tag()
            return None
        found = self.parser.found.popleft()
        if found.beside_first:
            self.anchor, self.since_anchor = (
                [self.anchor[0] if self.anchor else found.offset, found.offset, found.line],
                0,
            )
        self.since_anchor += 1
        self.offset = found.offset + found.size
        return found.line, found.element, found.size

    def split(self, raw: Element) -> Row:
        return split_object(self.schema, values_of(raw, self.nested, self.keys), self.names_met)

    def text_of(self, raw: Element) -> str:
        return tostring(raw, encoding="unicode")

    def split_text(self, text: str) -> Row:
        parser = RecordParser("", None, "utf-8")
        try:
            parser.feed(f"<records>{text}</records>".encode(errors="surrogatepass"))
            parser.feed(b"")
        except BadFile:
            parser.found.clear()
        if len(parser.found) != 1:
            raise BadRecord("The record is not one well-formed XML element.", cause="Not valid XML")
        return self.split(parser.found[0].element)

    def position(self) -> Any:
        return [*self.anchor, self.since_anchor]

    def seek(self, position: Any) -> None:
        first, offset, line, count = position
        while (left := first - self.bytes.tell()) and (data := self.bytes.read(min(left, BLOCK))):
            self.parser.feed(data)
        self.bytes.seek(offset)
        self.parser.jump(offset - first, line)
        self.anchor = [first, offset, line]
        for _ in range(count):
            self.frame()

    def progress(self) -> float:
        return self.source.progress() * self.offset / self.bytes.tell()

    def _check_tag(self) -> None:
        """A document may have no records, but not records under another name."""
        others = self.parser.others
        if not self.anchor and any(count > 1 or key_of(name) in {"html", *self.keys} for name, count in others.items()):
            problem = f"It has no element <{self.tag}>, only {listing(self.parser.others)}. {CURE}"
            raise BadFile(self.name, problem, cause="Wrong file format")
