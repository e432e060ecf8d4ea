"""Makes an outside call, such as an HTTP request or a mail, for each record."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event, Lock
from typing import Any

from django.db import connections

from jobs.definition.errors import BadRecord, DefinitionError, refuse_unrun
from jobs.definition.policies import Retry
from jobs.definition.runtime import Setting
from jobs.writers.base import Chunk, Refusals, Writer
from jobs.writers.faults import Faults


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

    def open(self, setting: Setting) -> None:
        self._setting = setting

    def write(self, chunk: Chunk) -> Refusals:
        if self._setting.dry_run:
            return {}
        keys, receipts = chunk.record_keys, self._setting.receipts
        known = receipts.lookup(keys) if receipts is not None else {}
        faults = {index: refusal for index, key in enumerate(keys) if (refusal := known.get(key))}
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

    def _work(self, waiting: deque[tuple[int, Any, str]], faults: Faults, halt: Event) -> None:
        try:
            while not halt.is_set() and (item := self._take(waiting)):
                index, record, key = item
                try:
                    if not self._deliver(record, key, halt):
                        return
                except BadRecord as fault:
                    faults[index] = fault
                if self._setting.receipts is not None:
                    self._setting.receipts.add(key, faults.get(index))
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
        while not halt.wait(self._turn()):
            try:
                refuse_unrun(self.send(record, key), "The function that sends a record")
            except BadRecord:
                raise
            except Exception as error:
                if not self.retry or (wait := self.retry.wait_after(error, attempt)) is None:
                    raise
                self._setting.log.warning("A call failed with %s. Trying again in %g s.", type(error).__name__, wait)
                halt.wait(wait)
                attempt += 1
            else:
                return True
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
