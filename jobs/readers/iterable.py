"""Any iterable, as a reader."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from itertools import islice
from typing import Any

from jobs.definition.errors import BadRecord, JobError
from jobs.definition.runtime import Setting, Skipped
from jobs.readers.base import Batch, Reader
from jobs.records import fields_of, parse_value


class IterableReader(Reader):
    """Resumes by count, so the iterable has to give the same records in the same order each time."""

    def __init__(self, records: Iterable[Any]) -> None:
        if isinstance(records, set | frozenset):
            # A set's order differs from one process to the next, and a restart would lose and repeat records.
            records = sorted(records, key=repr)
        self._total = len(records) if isinstance(records, Sized) else None
        self._records: Iterator[Any] = iter(records)
        self._taken = 0

    def open(self, checkpoint: Any, setting: Setting) -> None:
        self._start = checkpoint or 0
        self._time_zone = setting.time_zone

    def read(self, size: int) -> Batch | None:
        self._pass_to(self._start)
        records = list(islice(self._records, size))
        if not records:
            return None
        self._taken += len(records)
        # A processor may change a record in place, and a skip has to show it as it was read.
        originals = [record if isinstance(record, str | int | BadRecord) else _snapshot(record) for record in records]
        return Batch(
            records,
            self._taken,
            progress=self._taken / self._total if self._total else None,
            fields=lambda index: _fields(originals[index]),
        )

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        return [self._revive(record) for record in skipped]

    def close(self) -> None:
        if close := getattr(self._records, "close", None):
            close()

    def _pass_to(self, position: int) -> None:
        if position > self._taken:
            self._taken += sum(1 for _ in islice(self._records, position - self._taken))
        if position > self._taken:
            raise JobError(
                f"The input now has only {self._taken:,} records, but {position:,} were read from it before. "
                "Put it back as it was, or abandon this execution and launch a new one."
            )

    def _revive(self, skipped: Skipped) -> Any:
        """Take the record from the iterable again, since text alone does not give its type."""
        self._pass_to(int(skipped.key))
        record = next(self._records, BadRecord("The input no longer has this record.", cause="No longer in the input"))
        self._taken += 1
        if isinstance(record, BadRecord):
            return record
        if skipped.fields and _fields(record) not in (skipped.fields, skipped.corrected):
            return BadRecord("The input now has another record in this place.", cause="No longer in the input")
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


def _snapshot(record: Any) -> Any:
    try:
        return copy(record)
    except TypeError:
        return record


def _fields(record: Any) -> dict[str, str]:
    return {} if isinstance(record, BadRecord) else fields_of(record)
