"""Values in a form that prints the same in every process, so that one attempt can be compared with another."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import MemberDescriptorType, NoneType
from typing import Any
from uuid import UUID

from jobs.records.text import text_of

CLOCK = "(the current time)"
PLAIN = frozenset({NoneType, bool, int, float, str, bytes})
COMMON_TEXTS: dict[type, Callable[[Any], str]] = {date: date.isoformat, Decimal: str, UUID: str}
ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")


def stable(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Plain values and tuples of them, with no memory address, no order of a set and no reading of the clock."""
    if type(value) in PLAIN:
        return value
    if to_text := COMMON_TEXTS.get(type(value)):
        return to_text(value)
    if isinstance(value, datetime) and value.microsecond:
        return CLOCK
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, (time, timedelta, Decimal, UUID, PurePath, str, bytes, bytearray, memoryview)):
        return text_of(value)
    if isinstance(value, Enum):
        return stable(value.value)
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if id(value) in within:
        return "(itself)"
    return _of_parts(value, (*within, id(value)))


def attributes_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields, or else the public attributes that an object holds. No property is called."""
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    slotted = (vars(kind) for kind in type(value).__mro__ if "__slots__" in vars(kind))
    slots = [name for members in slotted for name, member in members.items() if type(member) is MemberDescriptorType]
    held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return {name: each for name, each in held.items() if not name.startswith("_")}


def id_of(value: Any) -> Any:
    """Its `id` or its `pk`, or None."""
    for name in ("id", "pk"):
        found = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if found is not None and not callable(found):
            return found
    return None


def _of_parts(value: Any, within: tuple[int, ...]) -> Any:
    if isinstance(value, (tuple, list, Sequence)):
        return tuple([each if type(each) in PLAIN else stable(each, within) for each in value])
    if isinstance(value, Mapping):
        return tuple(sorted((stable(item, within) for item in list(value.items())), key=ascii))
    if isinstance(value, Set):
        return tuple(sorted((stable(each, within) for each in value), key=ascii))
    kind: Any = type(value)
    is_data = dataclasses.is_dataclass(kind) or kind.__eq__ is not object.__eq__
    if len(within) > 1 and not is_data:
        # Such as a connection or a logger, whose state belongs to the process.
        return kind.__name__
    if (known_by := id_of(value)) is not None:
        return stable(known_by, within)
    if not isinstance(value, Exception) and (attributes := attributes_of(value)):
        return stable(attributes, within)
    return ADDRESS.sub("", repr(value))
