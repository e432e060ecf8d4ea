"""Any iterable, as a reader."""

import dataclasses
import hashlib
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from jobs.definition.errors import BadRecord, JobError
from jobs.definition.runtime import Setting, Skipped
from jobs.readers.base import Batch, Reader
from jobs.records import fields_of, parse_value

GONE = object()


class IterableReader(Reader):
    """Resumes by count, so the iterable has to give the same records in the same order each time."""

    # A generator may hold a database cursor, which would die with the first chunk's transaction.
    reads_in_transaction = False

    def __init__(self, records: Iterable[Any]) -> None:
        if isinstance(records, set | frozenset):
            # A set's order differs from one process to the next, and a restart would lose and repeat records.
            records = sorted(records, key=repr)
        self._total = len(records) if isinstance(records, Sized) else None
        self._records: Iterator[Any] = iter(records)
        self._taken = 0

    def describe(self) -> dict[str, Any]:
        return {"reader": "iterable"}

    def open(self, checkpoint: Any, setting: Setting) -> None:
        self._start: int = checkpoint[0] if checkpoint else 0
        self._last_name: str | None = checkpoint[1] if checkpoint else None
        self._time_zone = setting.time_zone

    def read(self, size: int) -> Batch | None:
        if self._taken < self._start:
            self._resume()
        records = list(islice(self._records, size))
        if not records:
            return None
        self._taken += len(records)
        # A processor may change a record in place, and a skip has to show it as it was read.
        originals = [record if isinstance(record, str | int | BadRecord) else _snapshot(record) for record in records]
        return Batch(
            records,
            [self._taken, _name_of(records[-1])],
            progress=self._taken / self._total if self._total else None,
            fields=lambda index: _fields(originals[index]),
        )

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        return [self._revive(record) for record in skipped]

    def close(self) -> None:
        if close := getattr(self._records, "close", None):
            close()

    def _resume(self) -> None:
        last = self._take_at(self._start - 1)
        if last is GONE or _name_of(last) != self._last_name:
            raise JobError(
                f"The input has changed: its first {self._start:,} records are not the ones that were read before, so "
                "going on by count would lose or repeat some. Put it back as it was, or abandon this execution and "
                "launch a new one. For database rows, use the queryset itself as the reader: that goes on by key."
            )

    def _take_at(self, position: int) -> Any:
        record = next(islice(self._records, position - self._taken, None), GONE)
        self._taken = position + 1
        return record

    def _revive(self, skipped: Skipped) -> Any:
        """Take the record from the iterable again, since text alone does not give its type."""
        record = self._take_at(int(skipped.key))
        if isinstance(record, BadRecord):
            return record
        if record is GONE or (skipped.fields and _fields(record) not in (skipped.fields, skipped.corrected)):
            return BadRecord("The input no longer has this record in its place.", cause="No longer in the input")
        try:
            return self._edited(record, skipped.edits or {})
        except BadRecord as error:
            return error

    def _edited(self, record: Any, edits: Mapping[str, str]) -> Any:
        if not edits:
            return record
        if dataclasses.is_dataclass(record) and not isinstance(record, type):
            types = typing.get_type_hints(type(record))
            return dataclasses.replace(record, **{name: self._parse(name, edits, types[name]) for name in edits})
        if isinstance(record, Mapping):
            return {**record, **{name: self._parse(name, edits, type(record.get(name))) for name in edits}}
        names = list(_fields(record))
        if isinstance(record, list | tuple):
            pairs = zip(names, record, strict=True)
            values = [self._parse(name, edits, type(value)) if name in edits else value for name, value in pairs]
            return getattr(record, "_make", type(record))(values)
        return self._parse(names[0], edits, type(record))

    def _parse(self, name: str, edits: Mapping[str, str], kind: Any) -> Any:
        return parse_value(edits[name], str if kind is type(None) else kind, time_zone=self._time_zone, name=name)


def _name_of(record: Any) -> str | None:
    """A hash of its id, or else of its first field. Its other values may rightly differ between attempts."""
    if dataclasses.is_dataclass(record):
        record = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, Mapping):
        name = record.get("id", next(iter(record.values()), None))
    else:
        first = record[0] if isinstance(record, list | tuple) and record else record
        name = getattr(record, "pk", getattr(record, "id", first))
    if not isinstance(name, str | int | UUID | PurePath):
        return None
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:16]


def _snapshot(record: Any) -> Any:
    try:
        return copy(record)
    except TypeError:
        return record


def _fields(record: Any) -> dict[str, str]:
    return {} if isinstance(record, BadRecord) else fields_of(record)
