"""A writer in front of another."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jobs.definition.runtime import OpenContext, Update
from jobs.records.function import as_writer
from jobs.records.writer import Chunk, Refusals, RowKeys, Writer, as_chunk


class WrappingWriter(Writer):
    """A subclass overrides `change`, or else `write`, which then gives `inner` one record for each, in order."""

    def __init__(self, inner: Writer | Callable[[Chunk], Any]) -> None:
        self.inner = as_writer(inner)
        self.transactional = self.inner.transactional
        self.output_names = self.inner.output_names

    @property
    def appends(self) -> bool:  # type: ignore[override]
        return self.inner.appends

    @property
    def updates(self) -> Sequence[Update]:  # type: ignore[override]
        return self.inner.updates

    @property
    def method(self) -> str:  # type: ignore[override]
        return self.inner.method

    @property
    def may_update(self) -> bool:
        return self.inner.may_update

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()

    def records_held(self) -> int | None:
        return self.inner.records_held()

    def open(self, context: OpenContext) -> None:
        self.inner.open(context)
        self.deletes = self.inner.deletes

    def change(self, record: Any) -> Any:
        """The record that `inner` gets in place of this one. It may be called more than once for a record."""
        return record

    def write(self, chunk: Sequence[Any]) -> Refusals | None:
        return self.inner.write(as_chunk(chunk).map(self.change))

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        """They are unknown if a subclass has a `write` of its own."""
        if type(self).write is WrappingWriter.write:
            with suppress(Exception):  # The replay meets the same error, with its record.
                return self.inner.row_keys(list(map(self.change, records)))
        return super().row_keys(records)

    def after_commit(self) -> None:
        self.inner.after_commit()

    def finish(self) -> None:
        self.inner.finish()

    def close(self) -> None:
        self.inner.close()
