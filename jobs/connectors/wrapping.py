"""A writer in front of another."""

from collections.abc import Callable, Sequence
from typing import Any

from jobs.definition.runtime import OpenContext, Update
from jobs.records.function import as_writer
from jobs.records.writer import Chunk, Refusals, Writer


class WrappingWriter(Writer):
    """Passes everything on to `inner`. A subclass's `write` gives it one record for each, in the same order."""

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

    def write(self, chunk: Chunk) -> Refusals | None:
        return self.inner.write(chunk)

    def after_commit(self) -> None:
        self.inner.after_commit()

    def finish(self) -> None:
        self.inner.finish()

    def close(self) -> None:
        self.inner.close()
