"""Savepoints around a job's own code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from psycopg.pq import TransactionStatus

from jobs.definition.errors import DefinitionError

SAVEPOINT = "batchadmin_record"
CHECK_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"


def run_unwrapped(sql: str) -> None:
    """Run a statement past the execute wrappers, and even in a transaction that Django has marked as broken."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        connection.connection.execute(sql, prepare=False)


@contextmanager
def savepoint() -> Iterator[None]:
    """An `atomic()` that never rolls back in silence, which would lose records that count as written."""
    with transaction.atomic():
        yield
        _refuse_swallowed_error()


def _refuse_swallowed_error() -> None:
    failed = connection.connection and connection.connection.pgconn.transaction_status == TransactionStatus.INERROR
    if failed or connection.needs_rollback:
        raise DefinitionError(
            "The job's code caught the error of a database call, which had already spoiled the chunk's transaction. "
            "Let the error through, and give the step a Skip; or put that call in a transaction.atomic() block."
        )


class CallSavepoint:
    """An execute wrapper that opens a savepoint at each call's first statement, so that one with none is free.

    `atomic()` cannot be used: by the time a statement is seen, the processor may be inside blocks of its own.
    """

    def __init__(self, before_sql: Callable[[], None]) -> None:
        self.is_open = False
        self._before_sql = before_sql
        self._unreleased = False
        self._wrote = False
        self.database = connections[DEFAULT_DB_ALIAS]
        self._callbacks = len(self.database.run_on_commit)

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not self.is_open:
            self.is_open = True
            self._before_sql()
            run_unwrapped(
                f"RELEASE {SAVEPOINT}; SAVEPOINT {SAVEPOINT}" if self._unreleased else f"SAVEPOINT {SAVEPOINT}"
            )
            self._unreleased, self._wrote = True, False
        self._wrote = self._wrote or not str(sql).startswith("SELECT")
        return execute(sql, *arguments)

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        if self.is_open:
            _refuse_swallowed_error()
            if self._wrote:
                run_unwrapped(CHECK_CONSTRAINTS)
        self.is_open, self._callbacks = False, len(self.database.run_on_commit)

    def undo(self) -> None:
        if self.is_open:
            self.is_open = False
            run_unwrapped(f"ROLLBACK TO {SAVEPOINT}")
        self.database.needs_rollback = False
        del self.database.run_on_commit[self._callbacks :]

    def release(self) -> None:
        if self._unreleased:
            run_unwrapped(f"RELEASE {SAVEPOINT}")
