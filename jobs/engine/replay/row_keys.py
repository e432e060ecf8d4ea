"""Which rows records would write, and which earlier records a later one may have a row in common with."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from django.db import transaction

from jobs.definition.errors import BadRecord
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.errors import is_transient
from jobs.records.writer import ANY_ROW, RowKey, RowKeys

KeyColumns = frozenset[tuple[str, ...]]


class RowKeyFinder:
    """Gives the keys that records have after the step's processor, whose writes are rolled back."""

    def __init__(self, attempt: Attempt, pipeline: OpenPipeline) -> None:
        self._attempt = attempt
        self._pipeline = pipeline

    def keys_of(self, records: Sequence[Any]) -> list[RowKeys | None]:
        """None for a record that is bad, or that the processor filters out or fails at."""
        self._attempt.claim.heed_requests()
        results = [None if isinstance(record, BadRecord) else record for record in records]
        if processor := self._pipeline.processor:
            if self._attempt.step.has_costly_calls:
                return [None if result is None else {ANY_ROW} for result in results]
            with transaction.atomic():
                results = _processed(processor, results)
                transaction.set_rollback(True)
        passed = [result for result in results if result is not None]
        found = iter(self._pipeline.writer.row_keys(passed) if passed else ())
        return [None if result is None else next(found) for result in results]


def _processed(processor: Callable[[Any], Any], records: Sequence[Any]) -> list[Any]:
    results: list[Any] = []
    while len(results) < len(records):
        try:
            with transaction.atomic():
                for index in range(len(results), len(records)):
                    results.append(None if records[index] is None else processor(records[index]))  # noqa: PERF401
        except Exception as error:
            if is_transient(error):
                raise
            results.append(None)
    return results


class EarlierRecords:
    """Skipped records' ids, by their keys."""

    def __init__(self) -> None:
        self._by_key: dict[RowKey | str, list[int]] = defaultdict(list)
        self._by_columns: dict[tuple[Hashable, KeyColumns], list[int]] = defaultdict(list)
        self._all: list[int] = []

    def add(self, pk: int, keys: RowKeys) -> None:
        if keys:
            self._all.append(pk)
        for key in keys:
            if isinstance(key, str) or key.columns:
                self._by_key[key].append(pk)
        for table_and_columns in _columns_by_table(keys).items():
            self._by_columns[table_and_columns].append(pk)

    def take_same(self, keys: RowKeys) -> Iterator[int]:
        for key in keys - {ANY_ROW}:
            yield from self._by_key.pop(key, ())

    def take_unclear(self, keys: RowKeys) -> Iterator[int]:
        """Those that cannot be compared: a key is unknown, or they find rows of one table by different columns."""
        if ANY_ROW in keys:
            yield from self._all
            self._all.clear()
        if keys:
            yield from self._by_key.pop(ANY_ROW, ())
        own = _columns_by_table(keys)
        for table, columns in list(self._by_columns):
            if table in own and columns.isdisjoint(own[table]):
                yield from self._by_columns.pop((table, columns))


def _columns_by_table(keys: RowKeys) -> dict[Hashable, KeyColumns]:
    known = [key for key in keys if isinstance(key, RowKey)]
    return {key.table: frozenset(each.columns for each in known if each.table == key.table) for key in known}
