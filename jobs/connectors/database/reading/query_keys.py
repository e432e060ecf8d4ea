"""The keys of a query's rows as text: for checkpoints, and to find a skipped row again."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

from jobs.definition.errors import BadRecord
from jobs.records import fields_of, parse_value
from jobs.records.text import text_of

Key = Sequence[Any]
Row = tuple[Any, ...]

FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda text: parse_value(text, timedelta),
    "bytes": lambda text: bytes.fromhex(text.removeprefix("\\x")),
}


@dataclass
class RecordKeys:
    """Names each row of a page by its key. Among rows that share one, a digest and a number among equals follow."""

    rows: list[Row]
    key: Callable[[Row], Key]
    ties: Callable[[Row, Row], bool]
    values: Callable[[Row], Row]

    def __call__(self, index: int) -> str:
        return self._shared[index] if self._is_shared(index) else key_text(self.key(self.rows[index]))

    def _is_shared(self, index: int) -> bool:
        neighbours = (place for place in (index - 1, index + 1) if 0 <= place < len(self.rows))
        return any(self.ties(self.rows[index], self.rows[place]) for place in neighbours)

    @cached_property
    def _shared(self) -> dict[int, str]:
        names = {}
        seen: Counter[str] = Counter()
        for index, row in enumerate(self.rows):
            if self._is_shared(index):
                name = f"{key_text(self.key(row))}\n{_digest(self.values(row))}"
                names[index] = f"{name}\n{seen[name]}"
                seen[name] += 1
        return names


class RowsOfKey:
    """The rows that have one key now, among which a replay looks for a skipped record."""

    def __init__(self, rows: list[Row], values: Callable[[Row], Row]) -> None:
        self._by_digest = {_digest(values(row)): row for row in rows}

    def find(self, record_key: str) -> Row | None:
        _, *shared = record_key.split("\n")
        if shared:
            return self._by_digest.get(shared[0])
        return next(iter(self._by_digest.values())) if len(self._by_digest) == 1 else None


def gone() -> BadRecord:
    return BadRecord("The query no longer gives this row. Dismiss it.", cause="Row no longer there")


def key_text(key: Key) -> str:
    return f"[{key[0]}]" if len(key) == 1 and type(key[0]) is int else json.dumps(to_json(key))


def keys_from(texts: Iterable[str]) -> list[Key]:
    return list(map(from_json, json.loads(f"[{','.join(texts)}]")))


def key_part(record_key: str) -> str:
    """The `key_text` in a record's key."""
    return record_key.partition("\n")[0]


def to_json(key: Key) -> list[Any]:
    return [value if type(value) in (int, str) else _for_json(value) for value in key]


def from_json(key: Sequence[Any]) -> list[Any]:
    return [FROM_TEXT[value[0]](value[1]) if isinstance(value, list) else value for value in key]


def _for_json(value: Any) -> Any:
    if (kind := type(value).__name__) in FROM_TEXT:
        return [kind, text_of(value)]
    return value if value is None or isinstance(value, int) else text_of(value)


def _digest(values: Row) -> str:
    texts = fields_of(values), [value is None for value in values]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
