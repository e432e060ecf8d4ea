"""Makes an outside call, such as an HTTP request or a mail, for each record."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event, Lock
from typing import Any

from django.db import connections

from jobs.definition.errors import BadRecord, DefinitionError, refuse_unrun
from jobs.definition.policies import Retry, wait_asked_by
from jobs.definition.runtime import OpenContext
from jobs.records.faults import name_record
from jobs.records.writer import Refusals, Writer, as_chunk


class PerRecordWriter(Writer):
    """Calls `send(record, key)`, in threads, at most `rate` times a second. To refuse a record, it raises `BadRecord`.

    Each outcome is recorded at once, so a restart sends again only what was in flight. The key is the same then,
    and lets the receiver drop the repeat.
    """

    appends = True

    def __init__(
        self,
        send: Callable[[Any, str], object],
        *,
        threads: int = 1,
        retry: Retry | None = None,
        rate: float | None = None,
    ) -> None:
        if threads < 1 or (rate is not None and rate <= 0):
            raise DefinitionError("threads is at least 1, and rate is above 0.")
        self.send = send
        self.threads = threads
        self.retry = retry
        self.rate = rate
        self._lock = Lock()
        self._next_call = 0.0
        self._quiet_until = 0.0

    def open(self, context: OpenContext) -> None:
        self._context = context

    def write(self, chunk: Sequence[Any]) -> Refusals:
        if self._context.dry_run:
            return {}
        keys, receipts = as_chunk(chunk).record_keys, self._context.receipts
        known = receipts.lookup(keys) if receipts is not None else {}
        faults: dict[int, Exception] = {index: fault for index, key in enumerate(keys) if (fault := known.get(key))}
        waiting = deque((index, chunk[index], key) for index, key in enumerate(keys) if key not in known)
        halt = Event()
        with ThreadPoolExecutor(self.threads, "send") as pool:
            try:
                count = min(self.threads, len(waiting))
                for worker in [
                    pool.submit(copy_context().run, self._work, waiting, faults, halt) for _ in range(count)
                ]:
                    worker.result()
            finally:
                halt.set()
        return faults

    def _work(self, waiting: deque[tuple[int, Any, str]], faults: dict[int, Exception], halt: Event) -> None:
        try:
            while not halt.is_set() and (item := self._take(waiting)):
                index, record, key = item
                refusal = None
                try:
                    if not self._deliver(record, key, halt):
                        return
                except BadRecord as fault:
                    faults[index] = refusal = fault
                except BaseException as error:
                    if not isinstance(error, Exception) or not self._context.may_skip(error):
                        name_record(error, key)
                        raise
                    faults[index] = error
                    continue  # The service gave no verdict, so a restart may as well ask again.
                if self._context.receipts is not None:
                    self._context.receipts.add(key, refusal)
        except BaseException:
            halt.set()
            raise
        finally:
            connections.close_all()

    def _take(self, waiting: deque[tuple[int, Any, str]]) -> tuple[int, Any, str] | None:
        with self._lock:
            return waiting.popleft() if waiting else None

    def _deliver(self, record: Any, key: str, halt: Event) -> bool:
        """False if another call's failure ended the chunk while this one waited."""
        attempt = 1
        while self._await_turn(halt):
            try:
                refuse_unrun(self.send(record, key), "The function that sends a record")
            except BadRecord:
                raise
            except Exception as error:
                if not self.retry or (wait := self.retry.wait_after(error, attempt)) is None:
                    raise
                self._context.log.warning("A call failed with %s. Trying again in %g s.", _name_of(error), wait)
                with self._lock:
                    self._quiet_until = max(self._quiet_until, time.monotonic() + min(wait_asked_by(error), wait))
                halt.wait(wait)
                attempt += 1
            else:
                return True
        return False

    def _await_turn(self, halt: Event) -> bool:
        """A service that asks one call to wait means all of them, also those that already have their place."""
        while not halt.wait(self._turn()):
            if (quiet := self._quiet_until - time.monotonic()) <= 0:
                return True
            halt.wait(quiet)
        return False

    def _turn(self) -> float:
        """Take the next place under the rate, and return the seconds until it comes."""
        if not self.rate:
            return 0
        with self._lock:
            now = time.monotonic()
            start = max(self._next_call, now)
            self._next_call = start + 1 / self.rate
        return start - now


def _name_of(error: Exception) -> str:
    """The class and any HTTP status. The message is left out, since it may quote the record."""
    reply = getattr(error, "response", error)
    status = getattr(reply, "status_code", None) or getattr(reply, "status", None)
    return f"{type(error).__name__} {status}" if isinstance(status, int) else type(error).__name__
