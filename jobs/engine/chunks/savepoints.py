"""Savepoints around a job's own code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, Error, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from jobs import backlog
from jobs.definition.errors import DefinitionError
from jobs.engine.chunks.faults import SetAside
from jobs.engine.errors import is_unwinding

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
    refuse_swallowed_error(database)
    with database.wrap_database_errors:
        backlog.postpone(database.connection, f"SAVEPOINT {name}")
    try:
        yield
        refuse_swallowed_error(database)
        run_unwrapped(f"{CHECK_CONSTRAINTS if check_constraints else ''}; RELEASE {name}")
    except BaseException as error:
        if is_unwinding(error) and not isinstance(error, SetAside):
            raise  # It may have struck in the middle of a statement, and the whole transaction goes.
        with suppress(Error):  # With the connection gone, the first error is the one to report.
            run_unwrapped(f"ROLLBACK TO {name}; RELEASE {name}")
            _forget_failure(database, callbacks)
        raise


def refuse_swallowed_error(database: BaseDatabaseWrapper) -> None:
    if database.needs_rollback or database.connection.pgconn.transaction_status == TransactionStatus.INERROR:
        if database.connection is None or database.connection.closed:  # atomic() keeps that error to itself.
            raise OperationalError("The connection was lost.") from psycopg.OperationalError()
        raise DefinitionError(
            "The job's code caught the error of a database call, which had already spoiled the chunk's transaction. "
            "Let the error through, and give the step a Skip; or put that call in a transaction.atomic() block."
        )


def _forget_failure(database: BaseDatabaseWrapper, callbacks: int) -> None:
    """Do for Django's own state what a rollback to the savepoint has done for the database's."""
    database.needs_rollback = False
    del database.run_on_commit[callbacks:]


class CallSavepoint:
    """A savepoint for each call of a processor. It waits in the backlog, so that a call with no SQL pays nothing.

    It is also an execute wrapper, to learn which calls only read.
    """

    def __init__(self, waiting: backlog.Backlog) -> None:
        self.database = connections[DEFAULT_DB_ALIAS]
        self.waiting = waiting
        self._callbacks = len(self.database.run_on_commit)
        self._wait()

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        self._reads.add(str(sql).startswith("SELECT"))
        return execute(sql, *arguments)

    @property
    def is_open(self) -> bool:
        return self.waiting.times_sent != self.closed_at

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        if self.is_open:
            refuse_swallowed_error(self.database)
            if self._reads != {True}:
                run_unwrapped(CHECK_CONSTRAINTS)
            self._wait(f"RELEASE {SAVEPOINT}")
        self._callbacks = len(self.database.run_on_commit)

    def undo(self) -> None:
        if self.is_open:
            run_unwrapped(f"ROLLBACK TO {SAVEPOINT}")
            self._wait(f"RELEASE {SAVEPOINT}")
        _forget_failure(self.database, self._callbacks)

    def close(self) -> None:
        """No call comes after the last, so its waiting savepoint is withdrawn."""
        if not self.is_open:
            self.waiting.statements.remove(f"SAVEPOINT {SAVEPOINT}")

    def _wait(self, *first: str) -> None:
        self.waiting.statements += [*first, f"SAVEPOINT {SAVEPOINT}"]
        self.closed_at = self.waiting.times_sent
        self._reads: set[bool] = set()
