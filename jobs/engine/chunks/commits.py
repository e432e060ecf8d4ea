"""Begins and commits each chunk's transaction."""

from contextlib import ExitStack
from types import TracebackType
from typing import Self

from django.db import connection

from jobs.backlog import Backlog
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.savepoints import refuse_swallowed_error
from jobs.engine.claim import Claim
from jobs.engine.retries import Retries


class Commits:
    """With `overlap`, the next chunk is processed while the server makes this one durable.

    None of its statements is sent until that has succeeded. Django sees one `atomic()` block around such chunks.
    """

    def __init__(self, claim: Claim, retries: Retries, *, overlap: bool, atomic: bool) -> None:
        self._claim = claim
        self._retries = retries
        self._overlap = overlap and not connection.in_atomic_block
        self._atomic = atomic
        self._transaction = ExitStack()
        self._backlog: Backlog | None = None
        self._unconfirmed: Faults | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        try:
            self._transaction.__exit__(kind, error, at)
        finally:
            if self._backlog and self._backlog.failure:
                self._retries.chunk = self._unconfirmed

    def begin(self) -> None:
        if self._backlog is None and not self._atomic:
            self._backlog = self._transaction.enter_context(self._claim.transaction())

    def commit(self) -> None:
        refuse_swallowed_error(connection)
        # Django runs the functions given to on_commit() only as its own block ends.
        if self._overlap and self._backlog and not connection.run_on_commit:
            self._unconfirmed = self._retries.chunk
            with connection.wrap_database_errors:
                self._backlog.commit_and_begin(self._claim.label)
        else:
            self._backlog = None
            self._transaction.close()
