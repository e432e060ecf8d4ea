"""Statements that wait for a connection's next use, so that they cost no round trip of their own, or nothing at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

Connection = psycopg.Connection[Any]


class Backlog:
    """Stands in for a connection's lock, which psycopg takes before any use. So no code can get ahead of it."""

    def __init__(self, connection: Connection) -> None:
        self.lock = connection.lock
        self.statements: list[str] = []
        self.times_sent = 0
        self._connection = connection

    def __enter__(self) -> None:
        if self.statements:
            execute(self._connection, "")
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def take(self) -> list[str]:
        statements, self.statements = self.statements, []
        self.times_sent += bool(statements)
        return statements


@contextmanager
def kept(connection: Connection) -> Iterator[Backlog]:
    """Keep a backlog in a transaction. What is still unsent at the outermost block's end was not needed."""
    if isinstance(connection.lock, Backlog):
        yield connection.lock
        return
    backlog = vars(connection)["lock"] = Backlog(connection)
    try:
        yield backlog
    finally:
        connection.lock = backlog.lock


def is_kept(connection: Connection) -> bool:
    return isinstance(connection.lock, Backlog)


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


def flush(connection: Connection) -> None:
    connection.wait(generators.send(connection.pgconn))


def result(connection: Connection, meanwhile: Callable[[], None] = lambda: None) -> PGresult:
    """The result of the last statement that was sent, or its error."""
    return results(connection, meanwhile)[-1]


def results(connection: Connection, meanwhile: Callable[[], None] = lambda: None) -> list[PGresult]:
    flush(connection)
    meanwhile()
    found: list[PGresult] = connection.wait(generators.fetch_many(connection.pgconn))
    if found[-1].status == ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(found[-1], encoding=connection.info.encoding)
    return found
