"""Savepoints around a job's own code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from jobs.db.transactions import Transaction, refuse_swallowed_error, tracked_transaction
from jobs.engine.chunks.faults import SetAside
from jobs.engine.errors import is_unwinding

SAVEPOINT = "batchadmin_call"
BEGIN_CALL, END_CALL = f"SAVEPOINT {SAVEPOINT}", f"RELEASE {SAVEPOINT}"
CHECK_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
WRITES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "CALL"})
"""The server's command tags."""


@contextmanager
def savepoint(name: str, *, check_constraints: bool = False) -> Iterator[None]:
    """Like `atomic()`, but quicker, and it never rolls back in silence, which would lose records counted as written.

    Deferred constraints would otherwise fire at the commit, when no savepoint is left to go back to.
    """
    database = connections[DEFAULT_DB_ALIAS]
    callbacks = len(database.run_on_commit)
    refuse_swallowed_error(database)
    with tracked_transaction(f"SAVEPOINT {name}") as transaction:
        try:
            yield
            refuse_swallowed_error(database)
            transaction.run(f"{CHECK_CONSTRAINTS if check_constraints else ''}; RELEASE {name}")
        except BaseException as error:
            if is_unwinding(error) and not isinstance(error, SetAside):
                raise  # It may have struck in the middle of a statement, and the whole transaction goes.
            with suppress(Error):  # With the connection gone, the first error is the one to report.
                transaction.run(f"ROLLBACK TO {name}; RELEASE {name}")
                _forget_failure(database, callbacks)
            raise


def _forget_failure(database: BaseDatabaseWrapper, callbacks: int) -> None:
    """Do for Django's own state what a rollback to the savepoint has done for the database's."""
    database.needs_rollback = False
    del database.run_on_commit[callbacks:]


class CallSavepoint:
    """A savepoint that stands before each call of a processor. It moves on only after a call that has run SQL.

    Without `undoable` it only checks each call's constraints, since an error will cost the whole chunk anyway.
    """

    def __init__(self, transaction: Transaction, *, undoable: bool) -> None:
        self.subtransactions = 0
        self.statements = transaction.statements
        """The transaction's count when the call at hand began."""
        self._transaction, self._undoable = transaction, undoable
        self._callbacks = len(transaction.database.run_on_commit)
        self._tags: list[str] = []
        transaction.command_tags = self._tags
        if undoable:
            transaction.run_once_begun(BEGIN_CALL)

    @property
    def was_used(self) -> bool:
        return self._transaction.statements != self.statements

    def keep(self) -> None:
        """The call returned. What it wrote has to meet the deferred constraints now, while it can still be blamed."""
        transaction = self._transaction
        if self.was_used:
            refuse_swallowed_error(transaction.database)
            transaction.run(f"{CHECK_CONSTRAINTS}; {END_CALL}; {BEGIN_CALL}" if self._undoable else CHECK_CONSTRAINTS)
            if not WRITES.isdisjoint(self._tags):
                self.subtransactions += self._undoable + self._tags.count("RELEASE")
        self._begin_call()

    def undo(self) -> None:
        if self._undoable:
            if self.was_used:
                self._transaction.run(f"ROLLBACK TO {SAVEPOINT}")
            _forget_failure(self._transaction.database, self._callbacks)
            self._begin_call()

    def end(self) -> None:
        """After the last call."""
        self._transaction.command_tags = None
        if self._undoable and self._transaction.has_begun:
            self._transaction.run(END_CALL)
        elif self._undoable:
            self._transaction.withdraw(BEGIN_CALL)

    def _begin_call(self) -> None:
        self._tags.clear()
        self.statements = self._transaction.statements
        self._callbacks = len(self._transaction.database.run_on_commit)
