"""Any iterable, as a reader."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from functools import singledispatch
from itertools import islice
from typing import Any

from jobs.definition.errors import BadRecord, DefinitionError, JobError
from jobs.definition.files import InputFile
from jobs.definition.runtime import OpenContext, Skipped
from jobs.records import fields_of, parse_value
from jobs.records.digest import RunningDigest, name_of
from jobs.records.reader import Batch, Reader
from jobs.records.sizes import take_batch
from jobs.records.stable import PLAIN

GONE = object()
RECORDS_CHECKED_AT_ONCE = 2_000


@singledispatch
def as_reader(given: Any) -> Reader:
    """A connector may register a type of its own, for which it has a better reader."""
    if isinstance(given, Reader):
        return given
    if isinstance(given, str | bytes | InputFile) or not isinstance(given, Iterable):
        raise DefinitionError(
            f"A {type(given).__name__} is not a reader. Give a reader, such as CsvReader(file, Record), or an "
            "iterable of records."
        )
    return IterableReader(given)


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
        self._digest = RunningDigest()

    def describe(self) -> dict[str, Any]:
        return {"reader": "iterable"}

    def open(self, checkpoint: Any, context: OpenContext) -> None:
        self._checkpoint = checkpoint
        self._time_zone = context.time_zone

    def read(self, size: int) -> Batch | None:
        if self._checkpoint and not self._taken:
            self._resume()
        records = self._take(size)
        if not records:
            return None
        originals = _snapshots(records)
        return Batch(
            records,
            {"count": self._taken, "digest": self._digest.text()},
            progress=self._taken / self._total if self._total else None,
            fields=lambda index: _fields(originals[index]),
        )

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        return [self._revive(record) for record in skipped]

    def close(self) -> None:
        if close := getattr(self._records, "close", None):
            close()

    def _take(self, most: int) -> list[Any]:
        records = take_batch(self._records, most)
        self._taken += len(records)
        self._digest.add(records)
        return records

    def _resume(self) -> None:
        has_digest = isinstance(self._checkpoint, dict)
        count, expected = (self._checkpoint["count"], self._checkpoint["digest"]) if has_digest else self._checkpoint
        last = None
        while records := self._take(min(count - self._taken, RECORDS_CHECKED_AT_ONCE)):
            last = records[-1]
        if self._taken < count or expected != (self._digest.text() if has_digest else name_of(last)):
            raise JobError(
                f"The input has changed: its first {count:,} records are not the ones that were read before, so "
                "going on by count would lose or repeat some. Put it back as it was, or abandon this execution and "
                "launch a new one. Records whose values may change between attempts need an id, which is then all that "
                "is compared. "
                "For database rows, use the queryset itself as the reader: that goes on by key."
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


def _snapshots(records: list[Any]) -> list[Any]:
    """A processor may change a record in place, and a skip has to show it as it was read."""
    kinds = set(map(type, records))
    if kinds <= {*PLAIN, tuple}:
        return list(records)
    if kinds == {dict}:
        return list(map(dict.copy, records))
    return [record if isinstance(record, (str, int, BadRecord)) else _snapshot(record) for record in records]


def _snapshot(record: Any) -> Any:
    try:
        return copy(record)
    except TypeError:
        return record


def _fields(record: Any) -> dict[str, str]:
    return {} if isinstance(record, BadRecord) else fields_of(record)
