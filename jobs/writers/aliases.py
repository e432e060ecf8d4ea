"""The transaction of a chunk on a database other than the repository's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from jobs.definition.errors import DefinitionError


def check_alias(using: str) -> None:
    if using not in connections:
        raise DefinitionError(f'There is no database "{using}". Add it to DATABASES, or use {", ".join(connections)}.')


def hold(using: str) -> None:
    """Begin the chunk's transaction for a reader, so that the rows it locks stay locked until the writer commits."""
    release(using)
    if using != DEFAULT_DB_ALIAS:
        held = vars(connections[using])["held_for_chunk"] = ExitStack()
        held.enter_context(transaction.atomic(using))


def release(using: str) -> None:
    if held := vars(connections[using]).pop("held_for_chunk", None):
        held.close()


@contextmanager
def chunk_transaction(using: str, *, dry_run: bool) -> Iterator[None]:
    """Commit the block's writes, unless they belong to the repository's database, where the engine does."""
    if using == DEFAULT_DB_ALIAS and connections[using].in_atomic_block:
        yield
        return
    try:
        with transaction.atomic(using):
            yield
            transaction.set_rollback(dry_run, using)
    finally:
        release(using)
