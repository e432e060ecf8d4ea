"""The repository's statements run at READ COMMITTED, whatever the default of the server or of the project.

They take a lock and then read, and two connections update a running step's row. An older snapshot would break both.
Each transaction says so for itself, since a session's setting would reach the project's code, and not pass a pooler.

A statement outside a transaction does the same at every level, unless a stricter one refuses it. Then it has done
nothing, and is run again at READ COMMITTED.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.errors import SerializationFailure
from psycopg.pq import TransactionStatus

SET_LEVEL = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"


@contextmanager
def read_committed(database: BaseDatabaseWrapper | None = None) -> Iterator[None]:
    """For the transactions that begin in the block, and for its statements outside any."""
    with _wrapping(database or connections[DEFAULT_DB_ALIAS], [_at_read_committed]):
        yield


@contextmanager
def projects_own_level() -> Iterator[None]:
    """For a job's code that is called within `read_committed`."""
    with _wrapping(connections[DEFAULT_DB_ALIAS], []):
        yield


@contextmanager
def _wrapping(database: BaseDatabaseWrapper, ours: list[Callable[..., Any]]) -> Iterator[None]:
    def put(wrappers: list[Callable[..., Any]]) -> None:
        others = [each for each in database.execute_wrappers if each is not _at_read_committed]
        database.execute_wrappers[:] = [*others, *wrappers]

    before = [each for each in database.execute_wrappers if each is _at_read_committed]
    put(ours)
    try:
        yield
    finally:
        put(before)


def _at_read_committed(execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
    database = context["connection"]
    session = database.connection
    if session is None or session.info.transaction_status != TransactionStatus.IDLE:
        return execute(sql, parameters, many, context)
    if not session.autocommit:
        with database.wrap_database_errors:
            session.execute(SET_LEVEL)
        return execute(sql, parameters, many, context)
    try:
        return execute(sql, parameters, many, context)
    except OperationalError as error:
        if many or not isinstance(error.__cause__, SerializationFailure):
            raise
    with database.wrap_database_errors, session.transaction():
        session.execute(SET_LEVEL)
        return execute(sql, parameters, many, context)
