"""Writers made of other writers: all of them for each record, or one chosen for it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from django.db import connection, transaction

from jobs.db.aliases import keeping_reader_locks
from jobs.db.transactions import refuse_swallowed_error, writing_subtransactions
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OpenContext, Receipts
from jobs.records.faults import shown
from jobs.records.function import as_writer
from jobs.records.writer import ANY_ROW, Chunk, Filtered, Refusals, RowKeys, Writer, as_chunk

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
        self.deletes = any(writer.deletes for writer in self.writers)
        self._refresh_appends_and_method()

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

    def _refresh_appends_and_method(self) -> None:
        self.appends = any(writer.appends for writer in self.writers)
        self.method = "\n".join(dict.fromkeys(writer.method for writer in self.writers if writer.method))


class CompositeWriter(WriterOfWriters):
    """Gives each record to every writer. One that any writer refuses is taken back from the transactional ones."""

    def __init__(self, *writers: Writer | Callable[[Chunk], Any]) -> None:
        super().__init__(map(as_writer, writers))

    def open(self, context: OpenContext) -> None:
        super().open(context)
        self._may_repeat = context.exactly_once

    def records_held(self) -> int | None:
        return min((count for writer in self.writers if (count := writer.records_held()) is not None), default=None)

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        return [set().union(*keys) for keys in zip(*(each.row_keys(records) for each in self.writers), strict=True)]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        self._sent: list[dict[int, Exception | None]] = [{} for _ in self.writers]
        """For each writer that is not transactional: what it has been given, and what it answered."""
        self._used_transaction: set[int] = set()
        self._filtered: list[set[int]] = [set() for _ in self.writers]
        with keeping_reader_locks():
            refused = self._write_from(0, as_chunk(chunk), range(len(chunk)))
        for writer, sent in zip(self.writers, self._sent, strict=True):
            for index in refused.keys() & sent.keys():
                if sent[index] is None:
                    refused[index] = _already_sent(refused[index], writer)
        self._refresh_appends_and_method()
        by_all = set.intersection(*self._filtered)
        return {index: Filtered() for index in by_all} | refused

    def _write_with(self, number: int, chunk: Chunk, indexes: Sequence[int]) -> Refused:
        """A record that one writer filters out still goes to the others."""
        refused = _write(self.writers[number], chunk, indexes)
        filtered = {index for index, error in refused.items() if isinstance(error, Filtered)}
        self._filtered[number] = (self._filtered[number] - set(indexes)) | filtered
        return {index: error for index, error in refused.items() if index not in filtered}

    def _write_from(self, number: int, chunk: Chunk, indexes: Sequence[int]) -> Refused:
        """Write with this writer and those after it."""
        if number == len(self.writers) or not indexes:
            return {}
        if not self.writers[number].transactional:
            own = self._send(number, chunk, indexes)
            return own | self._write_from(number + 1, chunk, [i for i in indexes if i not in own])
        excluded: Refused = {}
        while True:
            # Its own refusals are found afresh each time: a duplicate of a record that is now left out is sound.
            with transaction.atomic():
                wanted = [index for index in indexes if index not in excluded]
                own = self._write_with(number, chunk, wanted)
                later = self._write_from(number + 1, chunk, [i for i in wanted if i not in own])
                refuse_swallowed_error(connection)
                if not later:
                    return excluded | own
                transaction.set_rollback(True)
            self._note_rollback()
            excluded |= later

    def _send(self, number: int, chunk: Chunk, indexes: Sequence[int]) -> Refused:
        """For a writer that is not transactional, and so gets each record once."""
        sent = self._sent[number]
        if new := [index for index in indexes if index not in sent]:
            with self._watching_transaction(number) if self.writers[0].transactional else nullcontext():
                sent |= dict.fromkeys(new) | self._write_with(number, chunk, new)
        return {index: error for index in indexes if (error := sent[index])}

    @contextmanager
    def _watching_transaction(self, number: int) -> Iterator[None]:
        with transaction.atomic():
            before = writing_subtransactions(connection)
            yield
            refuse_swallowed_error(connection)
            if writing_subtransactions(connection) > before:
                self._used_transaction.add(number)

    def _note_rollback(self) -> None:
        """It has also undone the rows of any writer that is not transactional, and yet wrote to the database."""
        if self._used_transaction and not self._may_repeat:
            raise DefinitionError(
                "A writer in a CompositeWriter wrote to the database, and a record was then refused. Taking that "
                "record back undoes the writer's rows, and calling it again could repeat its other effects. If it is "
                "safe to call again, declare exactly_once=True. If not, give its rows a writer of their own."
            )
        for number in self._used_transaction:
            self._sent[number] = {index: error for index, error in self._sent[number].items() if error}
        self._used_transaction.clear()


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

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        keys: dict[int, RowKeys] = {}
        shares, _ = self._share_out(records, no_route=Exception)
        for writer in self.writers:
            if indexes := shares[id(writer)]:
                keys.update(zip(indexes, writer.row_keys([records[index] for index in indexes]), strict=True))
        return [keys.get(index, {ANY_ROW}) for index in range(len(records))]

    def write(self, chunk: Sequence[Any]) -> Refusals:
        chunk = as_chunk(chunk)
        shares, refused = self._share_out(chunk, no_route=BadRecord)
        with keeping_reader_locks():
            for writer in self.writers:
                refused |= _write(writer, chunk, shares[id(writer)])
        self._refresh_appends_and_method()
        return refused

    def _share_out(self, records: Sequence[Any], no_route: type[Exception]) -> tuple[dict[int, list[int]], Refused]:
        """The records' indexes by the id of their writer, and the errors of those that have none."""
        shares: dict[int, list[int]] = {id(writer): [] for writer in self.writers}
        refused: Refused = {}
        for index, record in enumerate(records):
            try:
                shares[id(self._writer_for(record))].append(index)
            except no_route as error:
                refused[index] = error
        return shares, refused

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
