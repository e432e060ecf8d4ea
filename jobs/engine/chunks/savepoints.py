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
WRITES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "CALL"})
"""The server's command tags."""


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

    Without `undoable` it only checks each call's constraints, since an error will cost the whole chunk anyway.
    It is also an execute wrapper, to count the subtransactions that the calls take.
    """

    def __init__(self, waiting: backlog.Backlog, *, undoable: bool) -> None:
        self.database = connections[DEFAULT_DB_ALIAS]
        self.waiting = waiting
        self.subtransactions = 0
        self._undoable = undoable
        self._begin, self._release = (f"SAVEPOINT {SAVEPOINT}", f"RELEASE {SAVEPOINT}") if undoable else ("", "")
        self._callbacks = len(self.database.run_on_commit)
        self._commands: list[str] = []
        """What the server said that this call's statements were."""
        self._last_call_had_sql = False
        self._is_ahead = False
        self._wait()

    def __call__(self, execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
        self._commands.append("")
        result = execute(sql, parameters, many, context)
        self._commands[-1] = (context["cursor"].statusmessage or "").partition(" ")[0]
        return result

    @property
    def is_open(self) -> bool:
        return self.waiting.times_sent != self.closed_at

    @property
    def was_used(self) -> bool:
        return self.is_open and (bool(self._commands) or not self._is_ahead)

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        if self.is_open:
            refuse_swallowed_error(self.database)
            # After two calls with SQL the next is likely to have some, and its savepoint can share this round trip.
            ahead = self._last_call_had_sql and bool(self._commands)
            run_unwrapped(f"{CHECK_CONSTRAINTS}; {self._release}; {self._begin if ahead else ''}")
            if not WRITES.isdisjoint(self._commands):
                self.subtransactions += self._undoable + self._commands.count("RELEASE")
            self._last_call_had_sql, self._is_ahead, self._commands = bool(self._commands), ahead, []
            if not ahead:
                self._wait()
        self._callbacks = len(self.database.run_on_commit)

    def undo(self) -> None:
        if not self._undoable:
            return
        if self.is_open:
            run_unwrapped(f"ROLLBACK TO {SAVEPOINT}; {self._release}")
            self._wait()
        _forget_failure(self.database, self._callbacks)

    def close(self) -> None:
        """No call comes after the last, so its savepoint is withdrawn."""
        if not self.is_open:
            self.waiting.statements.remove(self._begin)
        elif self._is_ahead and not self._commands:
            self.waiting.statements.append(self._release)

    def _wait(self) -> None:
        self.waiting.statements.append(self._begin)
        self.closed_at = self.waiting.times_sent
        self._is_ahead, self._commands = False, []
