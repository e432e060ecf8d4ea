"""Follows the SQL that runs in a step's transaction, through Django's execute wrappers and psycopg's cursor factory.

The transaction begins with its first statement, so a slow processor or writer that runs none holds none open.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from jobs.definition.errors import DefinitionError


class Transaction:
    def __init__(self, opening: Sequence[str]) -> None:
        self.database = connections[DEFAULT_DB_ALIAS]
        self.session: psycopg.Connection[Any] = self.database.connection
        self.has_begun = self.session.info.transaction_status != TransactionStatus.IDLE
        self.statements = 0
        """Grows with each statement of the job's."""
        self.command_tags: list[str] | None = None
        """If it is a list, it gets the server's word for each statement, such as INSERT."""
        self._opening: list[str] = []
        for statement in opening:
            self.run_once_begun(statement)

    def run(self, sql: str, values: Sequence[Any] | None = None) -> psycopg.ClientCursor[Any]:
        """The engine's own SQL. It also runs where Django has marked the transaction as broken."""
        with self.database.wrap_database_errors:
            self._begin()
            return psycopg.ClientCursor(self.session).execute(sql, values)

    def run_once_begun(self, statement: str) -> None:
        if self.has_begun:
            self.run(statement)
        else:
            self._opening.append(statement)

    def withdraw(self, statement: str) -> None:
        """For one that is still waiting for the transaction to begin."""
        self._opening.remove(statement)

    def before_statement(self) -> None:
        self.statements += 1
        self._begin()

    def _begin(self) -> None:
        if self.has_begun:
            return
        if self.session.info.transaction_status == TransactionStatus.INTRANS:
            raise DefinitionError(
                "The job's code began the chunk with psycopg's own transaction() or cursor class, which the engine "
                "cannot follow. Use Django's transaction.atomic() and Django's cursors."
            )
        self.has_begun = True
        for sql in self._opening if self.session.info.pipeline_status else ["; ".join(self._opening)]:
            psycopg.ClientCursor(self.session).execute(sql)


_current: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def tracked_transaction(*opening: str) -> Iterator[Transaction]:
    """Inside `atomic()`. The `opening` statements come before any other."""
    if transaction := _current.get():
        for statement in opening:
            transaction.run_once_begun(statement)
        yield transaction
        return
    track_cursors()
    token = _current.set(transaction := Transaction(opening))
    try:
        with transaction.database.execute_wrapper(_before_djangos_statement):
            yield transaction
    finally:
        _current.reset(token)


def run_by_next_statement(session: psycopg.Connection[Any], statement: str) -> None:
    """Run it now or, to save a round trip, together with those that will begin the tracked transaction."""
    transaction = _current.get()
    if transaction and transaction.session is session:
        transaction.run_once_begun(statement)
    else:
        session.execute(statement, prepare=False)


def track_cursors() -> None:
    """From now on, so that a cursor which a step's method makes and keeps is followed too."""
    database = connections[DEFAULT_DB_ALIAS]
    database.ensure_connection()
    if not issubclass(database.connection.cursor_factory, TrackedCursor):
        database.connection.cursor_factory = _tracked(database.connection.cursor_factory)


def refuse_swallowed_error(database: BaseDatabaseWrapper) -> None:
    if database.needs_rollback or database.connection.info.transaction_status == TransactionStatus.INERROR:
        if database.connection is None or database.connection.closed:  # atomic() keeps that error to itself.
            raise OperationalError("The connection was lost.") from psycopg.OperationalError()
        raise DefinitionError(
            "The job's code caught the error of a database call, which had already spoiled the chunk's transaction. "
            "Let the error through, and give the step a Skip; or put that call in a transaction.atomic() block."
        )


def writing_subtransactions(database: BaseDatabaseWrapper) -> int:
    """How many of the open savepoints, and the transaction itself, have written or locked a row."""
    with database.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid()")
        return int(cursor.fetchone()[0])


if TYPE_CHECKING:
    Cursor = psycopg.Cursor[Any]
else:
    Cursor = object


class TrackedCursor(Cursor):
    """A mixin for the project's cursor class. It does nothing more outside `tracked_transaction`."""

    __slots__ = ()

    def execute(self, *arguments: Any, **options: Any) -> Any:
        return self._track(super().execute, arguments, options)

    def executemany(self, *arguments: Any, **options: Any) -> Any:
        return self._track(super().executemany, arguments, options)

    def stream(self, *arguments: Any, **options: Any) -> Any:
        return self._track(super().stream, arguments, options)

    def copy(self, *arguments: Any, **options: Any) -> Any:
        return self._track(super().copy, arguments, options)

    def _track(self, run: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        transaction = _current.get()
        if transaction is None or transaction.session is not self.connection:
            return run(*arguments, **options)
        transaction.before_statement()
        result = run(*arguments, **options)
        if transaction.command_tags is not None:
            transaction.command_tags.append((self.statusmessage or "").partition(" ")[0])
        return result


@cache
def _tracked(cursor_class: type) -> type:
    return type(cursor_class.__name__, (TrackedCursor, cursor_class), {"__slots__": ()})


class ClientCursor(TrackedCursor, psycopg.ClientCursor[Any]):
    """Use it in place of psycopg's, whose statement could begin a chunk's transaction unseen."""


class RawCursor(TrackedCursor, psycopg.RawCursor[Any]):
    """Likewise."""


def _before_djangos_statement(execute: Callable[..., Any], *arguments: Any) -> Any:
    """A server-side cursor, as for `iterator()`, does not come from the factory."""
    if transaction := _current.get():
        with transaction.database.wrap_database_errors:
            transaction.before_statement()
    return execute(*arguments)
