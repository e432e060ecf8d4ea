"""How large records are, and batches of them that are bounded by bytes as well as by count."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

from jobs.records import limits
from jobs.records.stable import attributes_of

T = TypeVar("T")

SMALL = frozenset({NoneType, bool, int, float, Decimal, UUID, date, datetime, time, timedelta})
BYTES_PER_ITEM = 8
CONTAINERS = (list, tuple, set, frozenset, Mapping)


def size_of(record: Any) -> int:
    """Roughly the bytes of text in a record, and of whatever is nested in it."""
    kind: Any = type(record)
    if kind in SMALL:
        return 0
    size = 0
    for value in _values_getter(kind)(record):
        if type(value) is str:
            size += len(value)
        elif type(value) not in SMALL:
            size += _nested_size(value, {id(record)}, follows_objects=True)
    return size


def take_batch(items: Iterable[T], most: int, size: Callable[[T], int] = size_of) -> list[T]:
    """The next `most` items, or fewer if they fill a batch sooner. None is taken ahead."""
    batch, room = [], limits.BATCH_SIZE
    for item in islice(items, most):
        batch.append(item)
        room -= size(item)
        if room <= 0:
            break
    return batch


def in_batches(items: Iterable[T], most: int, size: Callable[[T], int] = size_of) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: take_batch(rest, most, size), [])


@lru_cache(maxsize=256)
def _values_getter(kind: type) -> Callable[[Any], Iterable[Any]]:
    if issubclass(kind, str | bytes | bytearray | memoryview):
        return lambda text: (text,)
    if issubclass(kind, Mapping):
        return kind.values
    if issubclass(kind, CONTAINERS):
        return iter
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        if len(fields) > 1 and all(field.init for field in fields):
            return attrgetter(*(field.name for field in fields))
    return lambda value: attributes_of(value).values()


def _nested_size(start: Any, seen: set[int], *, follows_objects: bool) -> int:
    """An object's own objects are left out, since they may lead to everything that the process holds."""
    size, waiting = 0, [start]
    while waiting and size < limits.BATCH_SIZE:
        value = waiting.pop()
        size += BYTES_PER_ITEM
        if type(value) in SMALL:
            continue
        if isinstance(value, (str, bytes, bytearray, memoryview)):
            size += len(value)
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, CONTAINERS):
                waiting.extend(_values_getter(type(value))(value))
            elif follows_objects:
                size += _nested_size(list(attributes_of(value).values()), seen, follows_objects=False)
    return size
