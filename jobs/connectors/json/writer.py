"""Writes JSON Lines, and JSON."""

import json
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from itertools import repeat
from json.encoder import encode_basestring
from types import NoneType
from typing import Any
from uuid import UUID

from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.writer import LineWriter, Summary, banner, texts_of
from jobs.records.faults import Faults, bad_value
from jobs.records.shapes import ShapeGroup
from jobs.records.text import json_of
from jobs.records.values import NUMBERS

QUOTED = {str, date, datetime, time, UUID}
BARE = {*NUMBERS, bool}
ALWAYS_VALID = {*QUOTED, int, bool, NoneType}


class JsonLinesWriter(LineWriter):
    """Writes an object on a line for each record. A header or a footer is one more line, of any JSON."""

    def __init__(
        self,
        output: OutputFile,
        *,
        fields: Sequence[str] | None = None,
        header: Any = None,
        footer: Any = None,
        totals: str | Sequence[str] = (),
    ) -> None:
        super().__init__(output, fields, header, footer, totals)

    def _lines(self, group: ShapeGroup, faults: Faults) -> list[str]:
        members = (json_of(str(name)).replace("%", "%%") + ": %s" for name in group.names)
        line = "{" + ", ".join(members) + "}\n"
        columns = [self._texts(name, group.column(name), faults) for name in group.names]
        rows = zip(*columns, strict=True) if columns else repeat((), len(group.records))
        return [line % row for row in rows]

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        if self.header is not None:
            yield json_of(banner(self.header, summary)) + "\n"
        yield from (part.read().decode() for part in parts)
        if self.footer is not None:
            yield json_of(banner(self.footer, summary)) + "\n"

    def _texts(self, name: str, values: list[Any], faults: Faults) -> list[str]:
        kinds = set(map(type, values))
        texts = _json_texts(values, kinds)
        if not kinds <= ALWAYS_VALID and not _is_json(f"[{','.join(texts)}]"):
            for position, text in enumerate(texts):
                if not _is_json(text):
                    faults.setdefault(position, bad_value(name, values[position], "JSON cannot hold"))
        return self._encodable(name, texts, faults)


class JsonWriter(JsonLinesWriter):
    """Writes an array of objects. With a header, a footer or `root`, it is a member of an object beside them."""

    def __init__(
        self,
        output: OutputFile,
        *,
        root: str | None = None,
        fields: Sequence[str] | None = None,
        header: Any = None,
        footer: Any = None,
        totals: str | Sequence[str] = (),
    ) -> None:
        super().__init__(output, fields=fields, header=header, footer=footer, totals=totals)
        self.root = root or (None if header is None and footer is None else "records")

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        if self.root:
            header = "" if self.header is None else f'"header": {json_of(banner(self.header, summary))}, '
            yield f"{{{header}{json_of(self.root)}: "
        yield "["
        for number, part in enumerate(parts):
            yield (",\n" if number else "\n") + part.read().decode().removesuffix("\n").replace("\n", ",\n")
        yield "\n]"
        if self.root:
            yield "}" if self.footer is None else f', "footer": {json_of(banner(self.footer, summary))}}}'
        yield "\n"


def _json_texts(values: list[Any], kinds: set[type]) -> list[str]:
    """What `json_of` gives for each value, found a column at a time where they are alike."""
    present = kinds - {NoneType}
    if present <= QUOTED:
        texts = list(map(encode_basestring, texts_of(values, kinds)))
    elif present <= BARE:
        texts = texts_of(values, kinds)
    else:
        return list(map(json_of, values))
    if NoneType not in kinds:
        return texts
    return ["null" if value is None else text for value, text in zip(values, texts, strict=True)]


def _is_json(text: str) -> bool:
    """Infinity and NaN are not."""
    try:
        json.loads(text, parse_constant=int)
    except ValueError:
        return False
    return True
