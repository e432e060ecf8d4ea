"""A worker's exclusive, revocable right to run one step."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, Self

from django.db import DEFAULT_DB_ALIAS, Error, connection, transaction
from django.db.models.functions import Now

from jobs import conf
from jobs.db.isolation import SET_LEVEL, read_committed
from jobs.db.transactions import tracked_transaction
from jobs.engine.errors import Unwind, is_transient
from jobs.models import JobExecution, Status, StepExecution
from jobs.models.steps import StepQuerySet

# One round trip: through the ORM, claiming and loading a step took a third of a small step's time.
TAKE = """
    WITH taken AS (
        UPDATE batch_stepexecution step
        SET status = 'RUNNING', token = %(token)s, lease_expires_at = statement_timestamp() + %(lease)s,
            worker = %(worker)s, started_at = coalesce(step.started_at, statement_timestamp())
        FROM batch_jobexecution execution
        WHERE step.id = %(id)s AND (step.status = 'QUEUED' OR step.token = %(token)s)
            AND execution.id = step.execution_id
        RETURNING step.*, execution.created_at AS execution_created_at, execution.started_at AS execution_started_at,
            (SELECT partition_count FROM batch_stepexecution WHERE id = step.parent_id) AS parents_count
    ), no_longer_stalled AS (
        UPDATE batch_process SET stalled_since = NULL, database_error = ''
        WHERE name = %(worker)s AND stalled_since IS NOT NULL AND EXISTS (SELECT FROM taken)
    )
    SELECT * FROM taken
"""


class LostClaim(Unwind):
    """The step is no longer this worker's."""


class Interrupted(Unwind):
    """The step was asked to stop or to move to another worker, and has reached a point where it can."""


class Claim:
    def __init__(self, step: StepExecution, token: uuid.UUID, drain: threading.Event) -> None:
        self.step = step
        self.token = token
        self.request = step.request
        self.uncommitted_progress: dict[str, Any] = {}
        """Fields for the lease's next renewal to save, since an atomic step can show nothing by itself."""
        self.releasing = False
        """The holder is giving the claim up, so its going is no loss."""
        self._drain = drain

    @classmethod
    def take(cls, step_id: int, worker: str, drain: threading.Event) -> Self | None:
        """Claim a queued step. Of any number of callers one gets it, so a doubled message is harmless."""
        token = uuid.uuid4()
        try:
            return cls._take(step_id, worker, drain, token)
        except Error as error:
            if not is_transient(error) or connection.in_atomic_block:
                raise
        # The claim may have been made, and only its answer lost. The same token gets it again.
        connection.close()
        return cls._take(step_id, worker, drain, token)

    @classmethod
    @read_committed()
    def _take(cls, step_id: int, worker: str, drain: threading.Event, token: uuid.UUID) -> Self | None:
        values = {"id": step_id, "worker": worker, "token": token, "lease": conf.lease()}
        taken = StepExecution.objects.raw(TAKE, values, using=DEFAULT_DB_ALIAS)
        step: Any = next(iter(taken), None)
        if step is None:
            return None
        step.execution = _execution(step.execution_id, step.execution_created_at, step.execution_started_at)
        if step.parent_id:  # Its other fields are loaded when they are needed.
            loaded = [step.parent_id, step.parents_count]
            step.parent = StepExecution.from_db(DEFAULT_DB_ALIAS, ["id", "partition_count"], loaded)
        if step.execution.started_at is None:
            execution = JobExecution.objects.filter(pk=step.execution_id)
            if not execution.filter(status=Status.QUEUED).move_to(Status.RUNNING, started_at=Now()):
                execution.filter(started_at=None).update(started_at=Now())
        return cls(step, token, drain)

    @property
    def row(self) -> StepQuerySet:
        """The step's row, for as long as the claim holds."""
        return StepExecution.objects.filter(pk=self.step.pk, token=self.token)

    @read_committed()
    def save(self, **changes: Any) -> None:
        if not self.row.update(**changes):
            raise LostClaim
        vars(self.step).update(changes)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction that can be ended from outside if the claim is revoked. It begins with its first statement."""
        level = [] if connection.in_atomic_block else [SET_LEVEL]
        with (
            transaction.atomic(),
            tracked_transaction(*level, f"SET LOCAL application_name = '{_session_name(self.token)}'"),
        ):
            yield

    @contextmanager
    def labelled_session(self) -> Iterator[None]:
        """For statements outside a transaction, which have to be ended too. PgBouncer follows this one setting."""
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('application_name', %s, false)", [_session_name(self.token)])
        try:
            yield
        finally:
            with suppress(Error), connection.cursor() as cursor:
                cursor.execute("RESET application_name")

    def reload(self) -> None:
        """Learn what is really committed, since an error may have struck in a commit. Call it in a transaction."""
        end_session(self.token)
        # The lock waits for the outcome of a commit that was under way on a lost connection.
        step = self.row.select_for_update(no_key=True).first()
        if step is None:
            raise LostClaim
        step.execution, step.parent = self.step.execution, self.step.parent
        self.step, self.request, self.uncommitted_progress, self.releasing = step, step.request, {}, False

    @property
    def is_draining(self) -> bool:
        return self._drain.is_set() or self.request == StepExecution.Request.DRAIN

    def heed_requests(self) -> None:
        if self.request or self._drain.is_set():
            raise Interrupted

    def pause(self, seconds: float) -> None:
        """Wait between chunks, but not past a request to stop."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.heed_requests()
            time.sleep(min(left, 0.1))


@lru_cache(maxsize=1)
def _execution(execution_id: int, created_at: datetime, started_at: datetime | None) -> JobExecution:
    """What a step reads of it never changes once it has started, and a long graph or list of files is slow to load."""
    executions = JobExecution.objects.select_related("instance").defer("search_terms")
    return executions.get(pk=execution_id, created_at=created_at)


def end_session(token: uuid.UUID | None) -> None:
    """End the open transaction of a claim's holder, if it has one, so that its locks go."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = %s AND pid <> pg_backend_pid()",
            [_session_name(token)],
        )


def _session_name(token: uuid.UUID | None) -> str:
    return f"batchadmin claim {token}"
