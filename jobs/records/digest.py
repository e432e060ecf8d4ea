"""Tells whether an iterable gives the records that it gave before."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from pathlib import PurePath
from typing import Any
from uuid import UUID

from jobs.records.sizes import SMALL
from jobs.records.stable import PLAIN, id_of, stable


class RunningDigest:
    """Of each record's id, or else of all its values. How the records are split into batches makes no difference.

    Checkpoints hold it, so a change to what is hashed would refuse every stopped run.
    """

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, records: Sequence[Any]) -> None:
        for kind, alike in groupby(records, type):
            text = ascii(_all_stable(_identities(kind, list(alike))))
            self._hash.update(f"{text[1:-1]}, ".encode())

    def text(self) -> str:
        return self._hash.hexdigest()[:16]


def _all_stable(values: Sequence[Any]) -> Sequence[Any]:
    """As `stable` for each, but quicker. Flat rows go by columns, most of which are plain already."""
    kinds = set(map(type, values))
    if kinds <= PLAIN:
        return values
    if kinds == {tuple}:
        inner = set(map(type, chain.from_iterable(values)))
        if inner <= PLAIN:
            return values
        if inner <= SMALL | PLAIN and len(set(map(len, values))) == 1:
            return list(zip(*map(_all_stable, zip(*values, strict=True)), strict=True))
    return list(map(stable, values))


def _identities(kind: type, records: list[Any]) -> list[Any]:
    if kind in PLAIN or kind is tuple:
        return records
    if kind is list:
        return list(map(tuple, records))
    if issubclass(kind, Mapping):
        return [_identifier(tuple(record), itemgetter)(record) for record in records]
    names = _declared_names(kind)
    if names and all(name in names or not hasattr(kind, name) for name in ("id", "pk")):
        with suppress(AttributeError):  # A field may never have been set.
            return list(map(_identifier(names, attrgetter), records))
    return [record if (known_by := id_of(record)) is None else known_by for record in records]


def _declared_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


@lru_cache(maxsize=256)
def _identifier(names: tuple[Any, ...], getter: Any) -> Callable[[Any], Any]:
    """For records with these fields: gives one's id, or else a hash of the names and then the values."""
    ordered = sorted(names, key=lambda name: ascii(stable(name)))
    shape = _short_hash(stable(ordered))
    ids = [getter(name) for name in ("id", "pk") if name in names]
    values = getter(*ordered) if len(ordered) > 1 else lambda record: [getter(name)(record) for name in ordered]

    def identify(record: Any) -> Any:
        for get in ids:
            if (known_by := get(record)) is not None:
                return known_by
        return (shape, *values(record))

    return identify


def name_of(record: Any) -> str | None:
    """A hash of its id, or else of its first field. A checkpoint with no digest holds that of its last record."""
    if dataclasses.is_dataclass(record):
        record = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, Mapping):
        name = record.get("id", next(iter(record.values()), None))
    else:
        first = record[0] if isinstance(record, list | tuple) and record else record
        name = getattr(record, "pk", getattr(record, "id", first))
    return _short_hash(name) if isinstance(name, str | int | UUID | PurePath) else None


def _short_hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
