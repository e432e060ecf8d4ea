"""XML, in which each element of one name is a record."""

from collections.abc import Sequence
from typing import Any, Unpack
from xml.etree.ElementTree import Element, tostring

from jobs.definition.errors import BadFile, BadRecord
from jobs.definition.files import ReadOptions
from jobs.readers import limits
from jobs.readers.cursor import Cursor, Row
from jobs.readers.files import FileReader, Files, Options
from jobs.readers.header import listing
from jobs.readers.objects import CURE, split_object
from jobs.readers.source import BLOCK, Source, encoding_of
from jobs.readers.xml_parser import RecordParser
from jobs.records.fields import Field, key_of
from jobs.records.kinds import Kind
from jobs.records.nested import Container, DictOf, Inner, ListOf
from jobs.records.schema import Schema


class XmlReader(FileReader):
    """The records are the elements named `tag`, or else the root's children. Attributes and children are fields."""

    def __init__(self, file: Files, record: type = dict, tag: str | None = None, **options: Unpack[Options]) -> None:
        super().__init__(file, record, ReadOptions(**options))
        self.tag = tag

    def cursor(self, source: Source) -> "XmlCursor":
        return XmlCursor(source, self.schema, self.tag)


class XmlCursor(Cursor[Element]):
    """Resumes by parsing what precedes the first record, and then jumping to the last one that it gave."""

    mixed = True
    cure = CURE

    def __init__(self, source: Source, schema: Schema | None, tag: str | None) -> None:
        super().__init__(source, schema)
        source.refuse_binary("XML")
        if not source.head().strip():
            raise source.empty("XML")
        self.tag = tag
        self.encoding = encoding_of(source) if source.options.encoding else None
        self.parser = RecordParser(self.name, tag, self.encoding)
        self.anchor: list[int] = []
        """The first record's offset, and the offset and line of the latest one that has the same parent."""
        self.since_anchor = 0
        self.offset = 0

    def frame(self) -> tuple[int, Element, int] | None:
        while not self.parser.found and not self.parser.ended:
            # The parser scans an unfinished tag afresh each time, so a long one gets larger helpings.
            self.parser.feed(self.source.bytes.read(limits.MB if self.parser.pending > BLOCK else BLOCK))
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
        return split_object(self.schema, _values_of(raw, self.schema.fields if self.schema else ()))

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
        while (left := first - self.source.bytes.tell()) and (data := self.source.bytes.read(min(left, BLOCK))):
            self.parser.feed(data)
        self.source.bytes.seek(offset)
        self.parser.jump(offset - first, line)
        self.anchor = [first, offset, line]
        for _ in range(count):
            self.frame()

    def progress(self) -> float:
        return self.source.progress() * self.offset / self.source.bytes.tell()

    def _check_tag(self) -> None:
        """A document may have no records, but not records under another name."""
        others = self.parser.others
        keys = {key_of(field.column) for field in self.schema.fields} if self.schema else set()
        if not self.anchor and any(count > 1 or key_of(name) in {"html", *keys} for name, count in others.items()):
            problem = f"It has no element <{self.tag}>, only {listing(self.parser.others)}. {CURE}"
            raise BadFile(self.name, problem, cause="Wrong file format")


def _values_of(element: Element, fields: Sequence[Field]) -> dict[str, Any]:
    """An element's attributes and children by name, shaped as JSON would give them for these fields."""
    kinds = {key_of(field.column): field.kind for field in fields if isinstance(field.kind, Container)}
    named: dict[str, list[Element | str]] = {name: [value] for name, value in element.items()}
    for child in element:
        named.setdefault(child.tag, []).append(child)
    if element.text and element.text.strip():
        named.setdefault("text", []).append(element.text)
    # A list with no items leaves no element behind.
    keys = set(map(key_of, named)) if kinds else set()
    lists = [each for each in fields if isinstance(each.kind, ListOf) and each.required] if kinds else []
    values: dict[str, Any] = {field.column: [] for field in lists if key_of(field.column) not in keys}
    for name, nodes in named.items():
        kind = kinds.get(key_of(name)) if kinds else None
        if isinstance(kind, ListOf):
            values[name] = [_value_of(node, kind.item.kind) for node in _items(nodes, kind.item.kind)]
        else:
            values[name] = _value_of(nodes[0], kind) if len(nodes) == 1 else [_value_of(node, kind) for node in nodes]
    return values


def _items(nodes: Sequence[Element | str], item: Kind) -> Sequence[Element | str]:
    """A list's items are repeated elements, or the children of one element that wraps them."""
    only = nodes[0]
    if len(nodes) > 1 or isinstance(only, str) or (only.text or "").strip():
        return nodes
    if isinstance(item, Inner):
        keys = {key_of(field.column) for field in item.fields()}
        # An item's own fields are plain values or differ in name, where a wrapper's children are records alike.
        wraps = len({child.tag for child in only}) == 1 and all(len(child) or child.attrib for child in only)
        named = keys.intersection(map(key_of, [*only.attrib, *(child.tag for child in only)]))
        if named and not (wraps and len(only) > 1):
            return nodes
    return list(only)


def _value_of(node: Element | str, kind: Kind | None) -> Any:
    if isinstance(node, str):
        return node
    if isinstance(kind, ListOf):
        return [_value_of(child, kind.item.kind) for child in node]
    if isinstance(kind, DictOf):
        return _values_of(node, [Field(child.tag, kind.item.kind, child.tag) for child in node])
    if isinstance(kind, Inner) and (len(node) or node.attrib):
        return _values_of(node, kind.fields())
    return _values_of(node, ()) if len(node) else node.text or ""
