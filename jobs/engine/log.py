"""Collects what a step's code sends to `logging`, for the execution's log."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from django.db import connection, transaction

from jobs.models import LogLine, StepExecution
from jobs.parameters.secrets import Redactor, blanking_logs

FIRST_LINES = 10_000
FEWEST_FIRST_LINES = 100
LAST_LINES = 100
LONGEST_LINE = 8_000

logger = logging.getLogger("jobs.run")
logger.setLevel(logging.INFO)

_current: ContextVar["StepLog | None"] = ContextVar("step_log", default=None)
_capturing: list["StepLog"] = []


class StepLog(logging.Handler):
    """Keeps a step's first lines and its last ones. A step's partitions share its allowance."""

    def __init__(self, step: StepExecution, redact: Redactor) -> None:
        super().__init__(logging.INFO)
        self._step = step
        self._redact = redact
        partitions = step.parent.partition_count if step.parent else None
        self._room = max(FIRST_LINES // (partitions or 1), FEWEST_FIRST_LINES)
        self._unsaved: deque[LogLine] = deque()
        self._last: deque[LogLine] = deque(maxlen=LAST_LINES)
        self._in_step_transaction: list[LogLine] = []
        self._saving = threading.Lock()

    @contextmanager
    def capture(self) -> Iterator[None]:
        root = logging.getLogger()
        token = _current.set(self)
        _capturing.append(self)
        root.addHandler(self)
        # Python's default is WARNING, under which a host project's `logger.info()` would reach no handler.
        level = root.level
        root.setLevel(min(level, logging.INFO))
        try:
            with blanking_logs(self._redact):
                yield
        finally:
            root.removeHandler(self)
            if level > logging.INFO:
                root.setLevel(level)
            _capturing.remove(self)
            _current.reset(token)

    def emit(self, record: logging.LogRecord) -> None:
        # A thread that the job started has no context. Its lines are this step's if no other runs in the process.
        if (_current.get() or (_capturing[0] if len(_capturing) == 1 else None)) is not self:
            return
        if hasattr(record, "in_brief"):
            return
        try:
            text = self.format(record)
        except Exception:  # noqa: BLE001 - a handler must not raise
            self.handleError(record)
            return
        self.add(record.levelno, text)

    def report(self, level: int, *, in_full: str, in_brief: str) -> None:
        """An error's message may quote a record. The process's log has no permissions, so it gets only the cause."""
        self.add(level, in_full)
        logger.log(level, "%s, step %s: %s", self._step.execution, self._step, in_brief, extra={"in_brief": True})

    def add(self, level: int, text: str) -> None:
        with self.lock:  # type: ignore[union-attr]
            self._room -= 1
            (self._unsaved if self._room >= 0 else self._last).append(self._line(level, text, time.time()))

    def save(self, *, final: bool = False) -> None:
        """Store the lines so far. Any thread may call this."""
        with self._saving:  # One at a time, since the ids are the lines' order.
            self._save(final=final)

    def _save(self, *, final: bool) -> None:
        if final and self._last:
            if left_out := -self._room - len(self._last):
                at = self._last[0].logged_at.timestamp()
                self._unsaved.append(self._line(logging.WARNING, f"{left_out:,} lines are left out here.", at))
            self._unsaved.extend(self._last)
            self._last.clear()
            self._room = 0
        with self.lock:  # type: ignore[union-attr]
            lines, self._unsaved = self._unsaved, deque()
        try:
            # The transaction that was to end the step may have been rolled back, and its lines with it.
            _insert([*(self._in_step_transaction if final else ()), *lines])
        except BaseException:
            self._unsaved.extendleft(reversed(lines))
            raise
        if connection.in_atomic_block:
            self._in_step_transaction += lines

    def _line(self, level: int, text: str, at: float) -> LogLine:
        if len(text) > LONGEST_LINE:
            text = f"{text[: LONGEST_LINE // 2]} … {text[-LONGEST_LINE // 2 :]}"
        logged_at = datetime.fromtimestamp(at, UTC)
        return LogLine(
            execution_id=self._step.execution_id, step=str(self._step), level=level, message=text, logged_at=logged_at
        )


def _insert(lines: list[LogLine]) -> None:
    """A line that has an id was inserted before, in a transaction that may or may not have committed."""
    if lines:
        with transaction.atomic(savepoint=False):
            LogLine.objects.bulk_create([line for line in lines if line.pk], batch_size=1000, ignore_conflicts=True)
            LogLine.objects.bulk_create([line for line in lines if not line.pk], batch_size=1000)
