"""Saves round trips to PostgreSQL: statements that go with the next one, and a commit that is not waited for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

Connection = psycopg.Connection[Any]


class CommitFailed(BaseException):
    """Ends what was begun after a commit that then failed. It is no `Exception`, so that no skip rule swallows it."""


class Backlog:
    """Stands in for a connection's lock, which psycopg takes before any use. So no code can get ahead of it."""

    def __init__(self, connection: Connection) -> None:
        self.lock = connection.lock
        self.statements: list[str] = []
        self.failure: psycopg.Error | None = None
        """Why the commit that was not waited for has failed."""
        self._connection = connection
        self._committing = False

    def __enter__(self) -> None:
        if self.statements:
            execute(self._connection, "")
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def commit_and_begin(self, first_statement: str) -> None:
        """Return at once. The connection's next use waits for the commit, and is refused if that has failed."""
        with sending(self._connection, "COMMIT"):
            self._committing = True
            self.statements.append(first_statement)
            self._connection.wait(generators.send(self._connection.pgconn))

    def confirm(self) -> None:
        if self._committing:
            self._committing = False
            try:
                result(self._connection)
            except psycopg.Error as error:
                self.failure = error

    def take(self) -> list[str]:
        self.confirm()
        if self.failure:
            raise CommitFailed
        statements, self.statements = self.statements, []
        return statements


@contextmanager
def kept(connection: Connection) -> Iterator[Backlog]:
    """Keep a backlog in a transaction. What is still unsent at the block's end was not needed."""
    if isinstance(connection.lock, Backlog):
        yield connection.lock
        return
    backlog = Backlog(connection)
    vars(connection)["lock"] = backlog
    try:
        yield backlog
    finally:
        connection.lock = backlog.lock
        backlog.confirm()
        if backlog.failure:
            raise backlog.failure from None


def postpone(connection: Connection, statement: str) -> None:
    """Run a statement before the connection's next one or, where no backlog is kept, now."""
    if isinstance(connection.lock, Backlog):
        connection.lock.statements.append(statement)
    else:
        execute(connection, statement)


def execute(connection: Connection, statements: str) -> None:
    with sending(connection, statements):
        result(connection)


@contextmanager
def sending(connection: Connection, statements: str) -> Iterator[None]:
    """Send statements, behind the backlog, and hold the connection while the block takes their `result`."""
    backlog = connection.lock if isinstance(connection.lock, Backlog) else None
    with backlog.lock if backlog else connection.lock:
        query = [*(backlog.take() if backlog else ()), statements]
        if not connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.IDLE:
            level = connection.isolation_level
            query.insert(0, f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else "BEGIN")
        connection.pgconn.send_query("; ".join(query).encode(connection.info.encoding))
        yield


def result(connection: Connection, meanwhile: Callable[[], None] = lambda: None) -> PGresult:
    """The result of the last statement that was sent, or its error."""
    connection.wait(generators.send(connection.pgconn))
    meanwhile()
    last: PGresult = connection.wait(generators.fetch_many(connection.pgconn))[-1]
    if last.status == ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(last, encoding=connection.info.encoding)
    return last
