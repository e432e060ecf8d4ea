"""Writes JSON Lines, and JSON."""

import json
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import repeat
from types import NoneType
from typing import Any

from jobs.definition.runtime import OutputFile, Part
from jobs.records.text import json_of
from jobs.writers.faults import Faults, bad_value
from jobs.writers.files import LineWriter, Summary, banner
from jobs.writers.shapes import Group

ALWAYS_VALID = {str, int, bool, date, NoneType}
QUOTED = json.JSONEncoder(ensure_ascii=False).encode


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

    def _lines(self, group: Group, faults: Faults) -> list[str]:
        members = [
            map(f"{QUOTED(str(name))}: ".__add__, self._texts(name, group.column(name), faults)) for name in group.names
        ]
        rows = zip(*members, strict=True) if members else repeat((), len(group.records))
        return ["{" + ", ".join(row) + "}\n" for row in rows]

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        if self.header is not None:
            yield json_of(banner(self.header, summary)) + "\n"
        yield from (part.read().decode() for part in parts)
        if self.footer is not None:
            yield json_of(banner(self.footer, summary)) + "\n"

    def _texts(self, name: str, values: list[Any], faults: Faults) -> list[str]:
        kinds = set(map(type, values))
        texts = list(map(QUOTED if kinds == {str} else repr if kinds == {int} else json_of, values))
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
            yield f"{{{header}{QUOTED(self.root)}: "
        yield "["
        for number, part in enumerate(parts):
            yield (",\n" if number else "\n") + part.read().decode().removesuffix("\n").replace("\n", ",\n")
        yield "\n]"
        if self.root:
            yield "}" if self.footer is None else f', "footer": {json_of(banner(self.footer, summary))}}}'
        yield "\n"


def _is_json(text: str) -> bool:
    """Infinity and NaN are not."""
    try:
        json.loads(text, parse_constant=int)
    except ValueError:
        return False
    return True
