"""Calls the processor for a chunk's records from several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

from django.db import DEFAULT_DB_ALIAS, InternalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils import timezone
from psycopg.errors import ReadOnlySqlTransaction

from jobs.db.unpooled import new_connection
from jobs.definition.errors import DefinitionError
from jobs.definition.policies import Retry
from jobs.engine.chunks.faults import Faults, SetAside
from jobs.engine.chunks.processing import Processing, Raised
from jobs.engine.errors import StepError
from jobs.models import Phase


class ThreadedProcessing(Processing):
    """Results and faults are taken in the records' order, so they are the same as with one thread."""

    def __init__(self, processor: Callable[[Any], Any], retry: Retry | None, threads: int) -> None:
        super().__init__(processor, retry)
        self._pool = ThreadPoolExecutor(threads, "batchadmin processor", initializer=self._prepare_thread)
        self._connections: list[BaseDatabaseWrapper] = []
        self._time_zone = timezone.get_current_timezone()

    def run(self, records: Sequence[Any], indexes: Sequence[int], faults: Faults) -> list[Any]:
        calls = [self._pool.submit(copy_context().run, self._call, record) for record in records]
        results = []
        try:
            for index, call in zip(indexes, calls, strict=True):
                result = call.result()
                if isinstance(result, Raised):
                    faults.add({index: result.error}, Phase.PROCESS)
                    result = None
                results.append(result)
        except (StepError, SetAside):
            wait([call for call in calls if not call.cancel()])
            raise
        return results

    def close(self) -> None:
        # No waiting: a call may be what the step timed out on.
        self._pool.shutdown(wait=False, cancel_futures=True)
        for connection in self._connections:
            connection.close()

    def _prepare_thread(self) -> None:
        for alias in connections:
            connections[alias] = connection = new_connection(alias)
            connection.inc_thread_sharing()
            self._connections.append(connection)
        connections[DEFAULT_DB_ALIAS].execute_wrappers.append(_read_only)

    def _call(self, record: Any) -> Any:
        timezone.activate(self._time_zone)
        try:
            return self._processor(record)
        except BaseException as error:  # noqa: BLE001
            return self._try_again(record, error)


def _read_only(execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: dict[str, Any]) -> Any:
    """A thread's write would commit by itself, and a restart would then make it again."""
    connection = context["connection"]
    try:
        if connection.in_atomic_block:
            connection.connection.execute("SET TRANSACTION READ ONLY")
            return execute(sql, parameters, many, context)
        with connection.wrap_database_errors, connection.connection.transaction():
            connection.connection.execute("SET TRANSACTION READ ONLY")
            return execute(sql, parameters, many, context)
    except InternalError as error:
        if isinstance(error.__cause__, ReadOnlySqlTransaction):
            raise DefinitionError(
                "The processor wrote to the database from a thread, which does not share the chunk's transaction. "
                "Return what is to be written and let the writer store it, or remove threads= from the step."
            ) from error
        raise
