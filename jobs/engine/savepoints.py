"""Keeps the SQL of a processor's calls apart, at no cost to a processor that has none."""

from collections.abc import Callable
from typing import Any

from django.db import connection

SAVEPOINT = "batchadmin_record"
CHECK_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"


def run_unwrapped(sql: str) -> None:
    """Run a statement past the execute wrappers, and even in a transaction that Django has marked as broken."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        connection.connection.execute(sql, prepare=False)


class CallSavepoint:
    """An execute wrapper that opens a savepoint at the first statement of each call.

    `atomic()` cannot be used: by the time a statement is seen, the processor may be inside blocks of its own.
    """

    def __init__(self, before_sql: Callable[[], None]) -> None:
        self.is_open = False
        self._before_sql = before_sql
        self._unreleased = False
        self._wrote = False
        self._callbacks = 0

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not self.is_open:
            self.is_open = True
            self._before_sql()
            run_unwrapped(
                f"RELEASE {SAVEPOINT}; SAVEPOINT {SAVEPOINT}" if self._unreleased else f"SAVEPOINT {SAVEPOINT}"
            )
            self._unreleased, self._wrote = True, False
            self._callbacks = len(connection.run_on_commit)
        self._wrote = self._wrote or not str(sql).startswith("SELECT")
        return execute(sql, *arguments)

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        if self._wrote:
            run_unwrapped(CHECK_CONSTRAINTS)
        self.is_open = False

    def undo(self) -> None:
        if self.is_open:
            self.is_open = False
            run_unwrapped(f"ROLLBACK TO {SAVEPOINT}")
            connection.needs_rollback = False
            del connection.run_on_commit[self._callbacks :]

    def release(self) -> None:
        if self._unreleased:
            run_unwrapped(f"RELEASE {SAVEPOINT}")
