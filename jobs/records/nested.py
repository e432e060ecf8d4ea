"""Lists, dictionaries and records within a record. In a cell they are written as JSON."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import MISSING, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from jobs.definition.errors import BadRecord
from jobs.records.fields import Field, build, positions
from jobs.records.kinds import BadValue, FieldKind, Notation, TextKind
from jobs.records.text import quoted

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
"""In one record. A tiny value takes many times its length in memory."""


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise BadValue("has the same key twice")
    return values


DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse_constant, object_pairs_hook=_object)


def load_json(text: str) -> Any:
    """Parse JSON with every digit kept, or raise `BadValue`."""
    if has_too_many_values(text):
        raise BadValue(f"holds more than {MAX_VALUES:,} values")
    try:
        value = DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise BadValue("is not valid JSON", f"The fault is at character {error.pos + 1:,}.") from None
    except (ValueError, ArithmeticError):
        raise BadValue("is not valid JSON", "It holds NaN, Infinity or an enormous number.") from None
    except RecursionError:
        raise BadValue(f"is nested more than {MAX_DEPTH} deep") from None
    return within_depth(value, text)


def within_depth(value: Any, text: str) -> Any:
    """The value that was parsed from the text, or raise `BadValue`."""
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
        raise BadValue(f"is nested more than {MAX_DEPTH} deep")
    return value


def has_too_many_values(text: str) -> bool:
    return len(text) > MAX_VALUES and text.count(",") + text.count("[") > MAX_VALUES


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in items if isinstance(item, dict | list)]
    return bool(level)


class Untyped(FieldKind):
    """Any JSON value, as `json.loads` would give it."""

    is_json = True

    def parse(self, text: str, notation: Notation) -> Any:
        return self._plain(load_json(text), notation)

    def _plain(self, value: Any, notation: Notation) -> Any:
        match value:
            case str():
                return TextKind().parse(value, notation)
            case Decimal() if math.isinf(value):
                raise BadValue("holds a number that is out of range")
            case Decimal():
                return float(value)
            case list():
                return [self._plain(item, notation) for item in value]
            case dict():
                return {self._plain(key, notation): self._plain(item, notation) for key, item in value.items()}
        return value


class Container(FieldKind):
    has_evidence = True

    @abstractmethod
    def parts(self, value: Any) -> list[tuple[str, Field, Any]]:
        """The path, the field and the value of each thing inside."""

    @abstractmethod
    def join(self, values: list[Any]) -> Any: ...

    def parse(self, text: str, notation: Notation) -> Any:
        return self.convert(load_json(text), replace(notation, mixed=True))

    def convert(self, whole: Any, notation: Notation) -> Any:
        values = []
        for path, field, value in self.parts(whole):
            try:
                if type(value) in (list, dict) and isinstance(field.kind, Container):
                    values.append(field.kind.convert(value, notation))
                else:
                    values.append(field.parse(field.cell(value), notation))
            except BadValue as error:
                if not error.path:
                    with suppress(BadValue):
                        error.text = field.cell(value)
                error.path = path + error.path
                raise
        return self.join(values)

    def evidence(self, texts: Sequence[str]) -> set[tuple[str, str]]:
        shown: set[tuple[str, str]] = set()
        for text in texts:
            with suppress(BadValue):
                for _, field, value in self.parts(load_json(text)):
                    if isinstance(value, str | list | dict):
                        shown |= field.kind.evidence([field.cell(value) or ""])
        return shown


class ListOf(Container):
    def __init__(self, item: Field) -> None:
        self.item = item

    def parts(self, value: Any) -> list[tuple[str, Field, Any]]:
        if not isinstance(value, list):
            raise BadValue("is not a list")
        return [(f"[{index}]", self.item, item) for index, item in enumerate(value)]

    def join(self, values: list[Any]) -> list[Any]:
        return values


class DictOf(Container):
    def __init__(self, key: Field, item: Field) -> None:
        self.key = key
        self.item = item

    def parts(self, value: Any) -> list[tuple[str, Field, Any]]:
        if not isinstance(value, dict):
            raise BadValue("is not a JSON object")
        parts = []
        for key, item in value.items():
            path = f"[{quoted(key, 30)}]"
            parts += [(path, self.key, key), (path, self.item, item)]
        return parts

    def join(self, values: list[Any]) -> dict[Any, Any]:
        joined = dict(zip(values[::2], values[1::2], strict=True))
        if 2 * len(joined) < len(values):
            raise BadValue("has the same key twice")
        return joined


class Inner(Container):
    """A dataclass. Its fields are looked up when they are needed, since it may hold others of its own type."""

    def __init__(self, record: type, fields: Callable[[], Sequence[Field]], make: Callable[..., Any]) -> None:
        self.record = record
        self.fields = fields
        self.make = make

    def parts(self, value: Any) -> list[tuple[str, Field, Any]]:
        if not isinstance(value, dict):
            raise BadValue("is not a JSON object")
        return [(path, field, value.get(key, MISSING)) for path, field, key in _keys_for(self, tuple(value))]

    def join(self, values: list[Any]) -> Any:
        record = build(self.make, values)
        if isinstance(record, BadRecord):
            raise BadValue("is not valid", str(record))
        return record


@lru_cache(maxsize=256)
def _keys_for(inner: Inner, keys: tuple[str, ...]) -> list[tuple[str, Field, str | None]]:
    """Each field's path, the field, and the key that stands for it."""
    places = positions(inner.fields(), keys)
    if any(len(found) > 1 for found in places):
        raise BadValue("has two keys for one field")
    return [
        (f".{field.name}", field, keys[found[0]] if found else None)
        for field, found in zip(inner.fields(), places, strict=True)
    ]
