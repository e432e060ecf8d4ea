"""Gives each step database sessions that are as good as new, without the cost of connecting again."""

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created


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
