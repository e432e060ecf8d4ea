"""Savepoints around a job's own code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from jobs import backlog
from jobs.definition.errors import DefinitionError
from jobs.engine.chunks.faults import SetAside

SAVEPOINT = "batchadmin_record"
CHECK_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"


def run_unwrapped(sql: str) -> None:
    """Run a statement past the execute wrappers, and even in a transaction that Django has marked as broken."""
    database = connections[DEFAULT_DB_ALIAS]
    database.ensure_connection()
    with database.wrap_database_errors:
        backlog.execute(database.connection, sql)


@contextmanager
def savepoint(name: str, *, check_constraints: bool = False) -> Iterator[None]:
    """Like `atomic()`, but quicker, and it never rolls back in silence, which would lose records counted as written.

    Deferred constraints would otherwise fire at the commit, when no savepoint is left to go back to.
    """
    database = connections[DEFAULT_DB_ALIAS]
    callbacks = len(database.run_on_commit)
    with database.wrap_database_errors:
        backlog.postpone(database.connection, f"SAVEPOINT {name}")
    try:
        yield
        refuse_swallowed_error(database)
        run_unwrapped(f"{CHECK_CONSTRAINTS if check_constraints else ''}; RELEASE {name}")
    except (Exception, SetAside):
        with suppress(Error):  # With the connection gone, the first error is the one to report.
            run_unwrapped(f"ROLLBACK TO {name}; RELEASE {name}")
            _forget_failure(database, callbacks)
        raise


def refuse_swallowed_error(database: BaseDatabaseWrapper) -> None:
    if database.needs_rollback or database.connection.pgconn.transaction_status == TransactionStatus.INERROR:
        raise DefinitionError(
            "The job's code caught the error of a database call, which had already spoiled the chunk's transaction. "
            "Let the error through, and give the step a Skip; or put that call in a transaction.atomic() block."
        )


def _forget_failure(database: BaseDatabaseWrapper, callbacks: int) -> None:
    """Do for Django's own state what a rollback to the savepoint has done for the database's."""
    database.needs_rollback = False
    del database.run_on_commit[callbacks:]


class CallSavepoint:
    """An execute wrapper that opens a savepoint at each call's first statement, so that one with none is free.

    `atomic()` cannot be used: by the time a statement is seen, the processor may be inside blocks of its own.
    """

    def __init__(self) -> None:
        self.is_open = False
        self._unreleased = False
        self._wrote = False
        self.database = connections[DEFAULT_DB_ALIAS]
        self._callbacks = len(self.database.run_on_commit)

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not self.is_open:
            self.is_open = True
            run_unwrapped(
                f"RELEASE {SAVEPOINT}; SAVEPOINT {SAVEPOINT}" if self._unreleased else f"SAVEPOINT {SAVEPOINT}"
            )
            self._unreleased, self._wrote = True, False
        self._wrote = self._wrote or not str(sql).startswith("SELECT")
        return execute(sql, *arguments)

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        if self.is_open:
            refuse_swallowed_error(self.database)
            if self._wrote:
                run_unwrapped(CHECK_CONSTRAINTS)
        self.is_open, self._callbacks = False, len(self.database.run_on_commit)

    def undo(self) -> None:
        if self.is_open:
            self.is_open = False
            run_unwrapped(f"ROLLBACK TO {SAVEPOINT}")
        _forget_failure(self.database, self._callbacks)

    def release(self) -> None:
        if self._unreleased:
            run_unwrapped(f"RELEASE {SAVEPOINT}")
