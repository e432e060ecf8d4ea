"""Gives each step its database sessions, as good as new, without the cost of connecting again."""

import threading
from contextlib import ExitStack, closing

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from jobs.db.unpooled import new_connection

_thread = threading.local()


def _lease_connection() -> BaseDatabaseWrapper:
    """The connection on which the leases of this thread's steps are renewed."""
    if not hasattr(_thread, "lease_connection"):
        _thread.lease_connection = new_connection()
        _thread.lease_connection.inc_thread_sharing()
    database: BaseDatabaseWrapper = _thread.lease_connection
    return database


def keep_between_steps() -> list[BaseDatabaseWrapper]:
    """Leave it to the caller to close this thread's two connections, from any thread."""
    _thread.keeps = True
    connections[DEFAULT_DB_ALIAS].inc_thread_sharing()
    return [connections[DEFAULT_DB_ALIAS], _lease_connection()]


def release() -> None:
    if not getattr(_thread, "keeps", False):
        _lease_connection().close()


def reserve() -> None:
    """Open both connections that a step needs, or neither. With only the first, it would start and lose its lease."""
    own, lease = connections[DEFAULT_DB_ALIAS], _lease_connection()
    try:
        own.ensure_connection()
        if lease.connection is not None and not lease.is_usable():
            lease.close()
        lease.ensure_connection()
    except Error:
        own.close()
        lease.close()
        raise


def reserved() -> BaseDatabaseWrapper | None:
    """The lease's connection, if `reserve` has opened it."""
    database: BaseDatabaseWrapper | None = getattr(_thread, "lease_connection", None)
    return database if database and database.connection is not None else None


def refusal_of_a_slot() -> str:
    """The database's words, if it would now refuse a slot its two connections."""
    try:
        with ExitStack() as stack:
            for _ in range(2):
                stack.enter_context(closing(new_connection())).ensure_connection()
    except Error as error:
        return str(error).strip().rpartition("FATAL:")[2].strip()
    return ""


def reset_sessions() -> None:
    """Drop the settings, temporary tables, locks and cursors that a step left behind. A test's transaction stays."""
    for database in connections.all(initialized_only=True):
        is_reusable = database.alias == DEFAULT_DB_ALIAS
        if database.connection is not None and not database.in_atomic_block and not (is_reusable and _wipe(database)):
            database.close()


def _wipe(database: BaseDatabaseWrapper) -> bool:
    if database.connection.prepare_threshold is not None:
        return False  # Not every version of psycopg notices that its prepared statements go too.
    try:
        with database.cursor() as cursor:
            cursor.execute("DISCARD ALL")  # It fails in a transaction that was left open, which closing then ends.
        # That also undid what Django and the project do to a new connection.
        database.init_connection_state()
        connection_created.send(sender=type(database), connection=database)
    except Error:
        return False
    return True
