"""Writes XML."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any
from xml.sax.saxutils import escape

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.writer import LineWriter, Summary, banner, texts_of
from jobs.records.faults import Faults, bad_value
from jobs.records.shapes import ShapeGroup, names_of
from jobs.records.text import text_of

FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A parser would read a bare carriage return as a line feed.
ENTITIES = {"\r": "&#13;"}


class XmlWriter(LineWriter):
    """Writes an element for each record, and in it one for each field. None is left out, and a list repeats."""

    def __init__(
        self,
        output: OutputFile,
        tag: str = "record",
        *,
        root: str = "records",
        fields: Sequence[str] | None = None,
        header: Any = None,
        footer: Any = None,
        totals: str | Sequence[str] = (),
    ) -> None:
        super().__init__(output, fields, header, footer, totals)
        self.tag = _checked(tag)
        self.root = _checked(root)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "tag": self.tag}

    def _lines(self, group: ShapeGroup, faults: Faults) -> list[str]:
        columns = [self._elements(_checked(name), group.column(name), faults) for name in group.names]
        rows = zip(*columns, strict=True) if columns else repeat((), len(group.records))
        return [f"<{self.tag}>{''.join(row)}</{self.tag}>\n" for row in rows]

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        yield f'<?xml version="1.0" encoding="UTF-8"?>\n<{self.root}>\n'
        if self.header is not None:
            yield _element("header", banner(self.header, summary)) + "\n"
        yield from (part.read().decode() for part in parts)
        if self.footer is not None:
            yield _element("footer", banner(self.footer, summary)) + "\n"
        yield f"</{self.root}>\n"

    def _elements(self, name: str, values: list[Any], faults: Faults) -> list[str]:
        if (flat := _flat_elements(name, values)) is not None:
            return flat
        elements = []
        for position, value in enumerate(values):
            try:
                elements.append(_element(name, value))
            except ValueError:
                faults.setdefault(position, bad_value(name, value, "XML cannot hold"))
                elements.append("")
        return elements


def _flat_elements(name: str, values: list[Any]) -> list[str] | None:
    """A whole column at once, unless a value nests or cannot be written."""
    kinds = set(map(type, values))
    if any(issubclass(kind, list | tuple | Mapping) or dataclasses.is_dataclass(kind) for kind in kinds):
        return None
    texts = texts_of(values, kinds)
    if FORBIDDEN.search(joined := "".join(texts)):
        return None
    if any(mark in joined for mark in "&<>\r"):
        texts = [escape(text, ENTITIES) for text in texts]
    start, end = f"<{name}>", f"</{name}>"
    return ["" if value is None else f"{start}{text}{end}" for value, text in zip(values, texts, strict=True)]


def _element(name: str, value: Any) -> str:
    if value is None:
        return ""
    if dataclasses.is_dataclass(value):
        value = {field: getattr(value, field) for field in names_of(value)}
    if isinstance(value, list | tuple):
        return "".join(_element(name, item) for item in value)
    if isinstance(value, Mapping):
        if not all(map(_is_name, value)):
            raise ValueError("A key cannot name an XML element.")
        content = "".join(_element(key, item) for key, item in value.items())
    elif FORBIDDEN.search(content := escape(text_of(value), ENTITIES)):
        raise ValueError("XML has no way to write a control character.")
    return f"<{name}>{content}</{name}>"


def _checked(name: str) -> str:
    if not _is_name(name):
        raise DefinitionError(f'"{name}" cannot name an XML element. Use letters, digits and underscores.')
    return name


@lru_cache(maxsize=1024)
def _is_name(name: Any) -> bool:
    from lxml import etree

    try:
        return isinstance(name, str) and etree.QName(name).localname == name
    except ValueError:
        return False
