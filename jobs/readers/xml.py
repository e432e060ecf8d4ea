"""XML, in which each element of one name is a record."""

from collections.abc import Mapping, Sequence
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
from jobs.readers.xml_parser import RecordParser, local_name
from jobs.records.fields import Field, key_of
from jobs.records.kinds import Kind
from jobs.records.nested import Container, DictOf, Inner, ListOf
from jobs.records.schema import Schema


class XmlReader(FileReader):
    """The records are the elements named `tag`, or else the root's children. Attributes and children are fields."""

    def __init__(self, file: Files, record: type = dict, tag: str | None = None, **options: Unpack[Options]) -> None:
        super().__init__(file, record, ReadOptions(**options))
        self.tag = tag

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "tag": self.tag}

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
        self.nested = _nested(schema.fields) if schema else {}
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
        return split_object(self.schema, _values_of(raw, self.nested))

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
        keys = {field.key for field in self.schema.fields} if self.schema else set()
        if not self.anchor and any(count > 1 or key_of(name) in {"html", *keys} for name, count in others.items()):
            problem = f"It has no element <{self.tag}>, only {listing(self.parser.others)}. {CURE}"
            raise BadFile(self.name, problem, cause="Wrong file format")


def _nested(fields: Sequence[Field]) -> dict[str, Field]:
    return {field.key: field for field in fields if isinstance(field.kind, Container)}


def _attributes(element: Element) -> list[tuple[str, str]]:
    return [pair for pair in element.items() if not pair[0].startswith(("xmlns", "xsi:"))]


def _values_of(element: Element, nested: Mapping[str, Field]) -> dict[str, Any]:
    """An element's attributes and children by name, shaped as JSON would give them for these nested fields."""
    parts: list[tuple[str, Element | str]] = [
        (child.tag, child if nested or len(child) else child.text or "") for child in element
    ]
    if element.keys():
        parts[:0] = _attributes(element)
    if element.text and not element.text.isspace():
        parts.append(("text", element.text))
    values: dict[str, Any] = dict(parts)
    if len(values) == len(parts) and not nested and ":" not in "".join(values) and not any(map(len, element)):
        return values
    named: dict[str, list[Element | str]] = {}
    for name, node in parts:
        named.setdefault(local_name(name), []).append(node)
    # A list with no items leaves no element behind.
    absent = [nested[key] for key in nested.keys() - map(key_of, named)] if nested else []
    values = {field.column: [] for field in absent if isinstance(field.kind, ListOf) and field.required}
    for name, nodes in named.items():
        kind = field.kind if nested and (field := nested.get(key_of(name))) else None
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
        keys = {field.key for field in item.fields()}
        # An item's own fields are plain values or differ in name, where a wrapper's children are records alike.
        tags = {local_name(child.tag) for child in only}
        wraps = len(tags) == 1 and all(len(child) or _attributes(child) for child in only)
        named = keys.intersection(map(key_of, [*tags, *(local_name(name) for name, _ in _attributes(only))]))
        if named and not (wraps and len(only) > 1):
            return nodes
    return list(only)


def _value_of(node: Element | str, kind: Kind | None) -> Any:
    if isinstance(node, str):
        return node
    if isinstance(kind, ListOf):
        return [_value_of(child, kind.item.kind) for child in node]
    if isinstance(kind, DictOf):
        names = (local_name(child.tag) for child in node)
        return _values_of(node, _nested([Field(name, kind.item.kind, name) for name in names]))
    if isinstance(kind, Inner) and (len(node) or _attributes(node)):
        return _values_of(node, _nested(kind.fields()))
    return _values_of(node, {}) if len(node) else node.text or ""
