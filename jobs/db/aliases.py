"""The transaction of a chunk on a database other than the repository's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from jobs.definition.errors import DefinitionError

_held: WeakKeyDictionary[BaseDatabaseWrapper, ExitStack] = WeakKeyDictionary()


def check_alias(using: str) -> None:
    if using not in connections:
        raise DefinitionError(f'There is no database "{using}". Add it to DATABASES, or use {", ".join(connections)}.')


def hold(using: str) -> None:
    """Begin the chunk's transaction for a reader, so that the rows it locks stay locked until the writer commits."""
    release(using)
    if using != DEFAULT_DB_ALIAS:
        held = _held[connections[using]] = ExitStack()
        held.enter_context(transaction.atomic(using))


def release(using: str) -> None:
    if held := _held.pop(connections[using], None):
        held.close()


@contextmanager
def keeping_reader_locks() -> Iterator[None]:
    """Keep what readers hold until the block ends, so that the first of several writers does not let go of it."""
    with ExitStack() as stack:
        holding = [each for each in connections.all(initialized_only=True) if each in _held]
        for connection in holding:
            stack.push(_held.pop(connection))
        yield
        # Django would roll back in silence, with the records that the other writers have written.
        if spoiled := [connection.alias for connection in holding if connection.needs_rollback]:
            raise DefinitionError(
                f'A writer caught the error of a call to the database "{spoiled[0]}", which had already spoiled the '
                "chunk's transaction there. Put that call in a transaction.atomic() block."
            )


@contextmanager
def chunk_transaction(using: str, *, dry_run: bool) -> Iterator[None]:
    """Commit the block's writes, unless they belong to the repository's database, where the engine does."""
    if using == DEFAULT_DB_ALIAS and connections[using].in_atomic_block:
        yield
        return
    try:
        with _strict(using), transaction.atomic(using):
            yield
            transaction.set_rollback(dry_run, using)
    finally:
        release(using)


@contextmanager
def _strict(using: str) -> Iterator[None]:
    """Outside its strict mode, MySQL cuts a value that does not fit. The session is left as it was found."""
    if connections[using].vendor != "mysql":
        yield
        return
    with connections[using].cursor() as cursor:
        cursor.execute("SET @batchadmin_mode = @@sql_mode, sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES')")
        try:
            yield
        finally:
            with suppress(Error):  # The session is gone, and the first error is the one to report.
                cursor.execute("SET sql_mode = @batchadmin_mode")
