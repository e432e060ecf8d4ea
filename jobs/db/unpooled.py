"""Steps and the threads that serve them connect by themselves, never through Django's connection pool.

They would hold its connections for hours, and what a step sets on a session would reach the pool's next user.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper


def is_pooled(database: BaseDatabaseWrapper) -> bool:
    return database.vendor == "postgresql" and bool(database.settings_dict["OPTIONS"].get("pool"))


def new_connection(alias: str = DEFAULT_DB_ALIAS) -> BaseDatabaseWrapper:
    database = connections.create_connection(alias)
    if is_pooled(database):
        options = {name: value for name, value in database.settings_dict["OPTIONS"].items() if name != "pool"}
        database.settings_dict = {**database.settings_dict, "OPTIONS": options}
    return database


@contextmanager
def unpooled() -> Iterator[None]:
    """For this thread's use of any database in the block. A transaction that is open, such as a test's, goes on."""
    with ExitStack() as stack:
        for alias, settings in connections.settings.items():
            # A backend is only loaded if it may have a pool, since this process may lack another's driver.
            if settings["OPTIONS"].get("pool") and is_pooled(old := connections[alias]) and not old.in_atomic_block:
                connections[alias] = new = new_connection(alias)
                stack.callback(connections.__setitem__, alias, old)
                stack.callback(new.close)
        yield
