"""Writers made of other writers: all of them for each record, or one chosen for it."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from django.db import transaction

from jobs.db.aliases import holding_on
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OpenContext, Receipts
from jobs.records.faults import shown
from jobs.records.function import as_writer
from jobs.records.writer import ANY_ROW, Chunk, Filtered, Refusals, Writer, as_chunk

Refused = dict[int, Exception]


class WriterOfWriters(Writer):
    def __init__(self, writers: Iterable[Writer]) -> None:
        # What cannot be taken back goes last, when the others have had their say.
        self.writers = sorted(writers, key=lambda writer: not writer.transactional)
        if not self.writers:
            raise DefinitionError(f"{type(self).__name__} needs at least one writer.")
        self.output_names = [name for writer in self.writers for name in writer.output_names]
        if len(set(self.output_names)) < len(self.output_names):
            raise DefinitionError("Two writers have the same output. Give each a file of its own.")
        self.transactional = all(writer.transactional for writer in self.writers)

    @property
    def may_update(self) -> bool:
        return any(writer.may_update for writer in self.writers)

    def describe(self) -> dict[str, Any]:
        each = (
            {f"{name} of writer {number}": value for name, value in writer.describe().items()}
            for number, writer in enumerate(self.writers, 1)
        )
        return reduce(or_, each, super().describe())

    def open(self, context: OpenContext) -> None:
        for number, writer in enumerate(self.writers):
            receipts = None if context.receipts is None else OwnReceipts(context.receipts, f"{number}:")
            writer.open(replace(context, receipts=receipts))
        self.updates = [update for writer in self.writers for update in writer.updates]
        self._gather_facts()

    def after_commit(self) -> None:
        for writer in self.writers:
            writer.after_commit()

    def finish(self) -> None:
        for writer in self.writers:
            writer.finish()

    def close(self) -> None:
        with ExitStack() as stack:
            for writer in self.writers:
                stack.callback(writer.close)

    def _gather_facts(self) -> None:
        self.appends = any(writer.appends for writer in self.writers)
        self.method = "\n".join(dict.fromkeys(writer.method for writer in self.writers if writer.method))


class CompositeWriter(WriterOfWriters):
    """Gives each record to every writer. One that any writer refuses is taken back from the others."""

    def __init__(self, *writers: Writer | Callable[[Chunk], Any]) -> None:
        super().__init__(map(as_writer, writers))

    def records_held(self) -> int | None:
        return min((count for writer in self.writers if (count := writer.records_held()) is not None), default=None)

    def row_keys(self, records: Sequence[Any]) -> list[set[Hashable]]:
        return [set().union(*keys) for keys in zip(*(each.row_keys(records) for each in self.writers), strict=True)]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        outcomes: list[dict[int, Exception | None]] = [{} for _ in self.writers]
        self._filtered: list[set[int]] = [set() for _ in self.writers]
        with holding_on():
            refused = self._write_from(0, as_chunk(chunk), range(len(chunk)), outcomes)
        for writer, known in zip(self.writers, outcomes, strict=True):
            for index in refused.keys() & known.keys():
                if known[index] is None:
                    refused[index] = _already_sent(refused[index], writer)
        self._gather_facts()
        by_all = set.intersection(*self._filtered)
        return {index: Filtered() for index in by_all} | refused

    def _write_with(self, number: int, chunk: Chunk, indexes: Sequence[int]) -> Refused:
        """A record that one writer filters out still goes to the others."""
        refused = _write(self.writers[number], chunk, indexes)
        filtered = {index for index, error in refused.items() if isinstance(error, Filtered)}
        self._filtered[number] = (self._filtered[number] - set(indexes)) | filtered
        return {index: error for index, error in refused.items() if index not in filtered}

    def _write_from(
        self, number: int, chunk: Chunk, indexes: Sequence[int], outcomes: list[dict[int, Exception | None]]
    ) -> Refused:
        """Write with this writer and those after it. `outcomes` keeps what cannot be undone from being done twice."""
        if number == len(self.writers) or not indexes:
            return {}
        writer, known = self.writers[number], outcomes[number]
        if not writer.transactional:
            new = [index for index in indexes if index not in known]
            known |= dict.fromkeys(new) | self._write_with(number, chunk, new)
            own = {index: error for index in indexes if (error := known[index])}
            return own | self._write_from(number + 1, chunk, [i for i in indexes if i not in own], outcomes)
        excluded: Refused = {}
        while True:
            # Its own refusals are found afresh each time: a duplicate of a record that is now left out is sound.
            with transaction.atomic():
                wanted = [index for index in indexes if index not in excluded]
                own = self._write_with(number, chunk, wanted)
                later = self._write_from(number + 1, chunk, [i for i in wanted if i not in own], outcomes)
                if not later:
                    return excluded | own
                transaction.set_rollback(True)
            excluded |= later


class RoutingWriter(WriterOfWriters):
    """Gives each record to the writer that `by` names for it: by default, the one for its class."""

    def __init__(self, routes: Mapping[Any, Writer | Callable[[Chunk], Any]], by: Callable[[Any], Any] = type) -> None:
        writers = {id(writer): as_writer(writer) for writer in routes.values()}
        super().__init__(writers.values())
        self.routes = {route: writers[id(writer)] for route, writer in routes.items()}
        self.by = by

    def records_held(self) -> int | None:
        counts = [writer.records_held() for writer in self.writers]
        return None if None in counts else sum(filter(None, counts))

    def row_keys(self, records: Sequence[Any]) -> list[set[Hashable]]:
        keys: dict[int, set[Hashable]] = {}
        shares: dict[int, list[int]] = {id(writer): [] for writer in self.writers}
        for index, record in enumerate(records):
            with suppress(Exception):  # It has no route.
                shares[id(self._writer_for(record))].append(index)
        for writer in self.writers:
            if indexes := shares[id(writer)]:
                keys.update(zip(indexes, writer.row_keys([records[index] for index in indexes]), strict=True))
        return [keys.get(index, {ANY_ROW}) for index in range(len(records))]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        chunk = as_chunk(chunk)
        refused: Refused = {}
        shares: dict[int, list[int]] = {id(writer): [] for writer in self.writers}
        for index, record in enumerate(chunk):
            try:
                shares[id(self._writer_for(record))].append(index)
            except BadRecord as error:
                refused[index] = error
        with holding_on():
            for writer in self.writers:
                refused |= _write(writer, chunk, shares[id(writer)])
        self._gather_facts()
        return refused

    def _writer_for(self, record: Any) -> Writer:
        route = self.by(record)
        if route not in self.routes:
            name = route.__name__ if isinstance(route, type) else shown(route)
            raise BadRecord(f"There is no writer for {name}.", cause="No writer for its kind")
        return self.routes[route]


@dataclass(frozen=True, slots=True)
class OwnReceipts:
    """Keeps one writer's receipts apart from another's for the same record."""

    receipts: Receipts
    prefix: str

    def lookup(self, keys: Collection[str]) -> dict[str, BadRecord | None]:
        found = self.receipts.lookup([self.prefix + key for key in keys])
        return {key.removeprefix(self.prefix): refusal for key, refusal in found.items()}

    def add(self, key: str, refusal: BadRecord | None = None) -> None:
        self.receipts.add(self.prefix + key, refusal)


def _write(writer: Writer, chunk: Chunk, indexes: Sequence[int]) -> Refused:
    refusals = writer.write(chunk.pick(indexes)) if indexes else None
    return {indexes[position]: error for position, error in (refusals or {}).items()}


def _already_sent(error: Exception, writer: Writer) -> Exception:
    note = f"It had already gone to {type(writer).__name__}, which cannot take it back."
    if not isinstance(error, BadRecord):
        error.add_note(note)
        return error
    return BadRecord(f"{error} {note}", field=error.field, cause=error.cause)
