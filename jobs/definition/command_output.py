"""Turns what a management command and its subprocesses print into log lines."""

import io
import logging
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

LONGEST_UNENDED_LINE = 2**16
PIPE_CAPACITY = 2**20

_is_logging = ContextVar("is_logging", default=False)


@contextmanager
def output_to(log: logging.Logger) -> Iterator[None]:
    """Many commands use `print`. One that asks a question meets the end of its input, and does not hang."""
    before = sys.stdin, sys.stdout, sys.stderr
    with _LogStream(log, logging.INFO) as out, _LogStream(log, logging.WARNING) as err, _inherited(out, err):
        sys.stdin = io.TextIOWrapper(io.BytesIO())
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
            for stream in (out, err)
        )
        try:
            yield
        finally:
            sys.stdin, sys.stdout, sys.stderr = before


@contextmanager
def _inherited(out: io.RawIOBase, err: io.RawIOBase) -> Iterator[None]:
    """Make these the default streams of subprocesses.

    Redirecting descriptors 1 and 2 instead would feed the worker's own log, and the progress bar, back into the step's.
    """
    start: Any = subprocess.Popen.__init__

    def start_with_defaults(process: Any, /, *args: Any, **options: Any) -> None:
        for name, position, stream in (("stdin", 3, subprocess.DEVNULL), ("stdout", 4, out), ("stderr", 5, err)):
            if len(args) <= position and options.get(name) is None:
                options[name] = stream
        start(process, *args, **options)

    subprocess.Popen.__init__ = start_with_defaults  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        subprocess.Popen.__init__ = start  # type: ignore[method-assign]


class _LogStream(io.RawIOBase):
    def __init__(self, log: logging.Logger, level: int) -> None:
        self._log = partial(log.log, level, "%s")
        self._lines = _Lines(self._log)
        self._pipe: _Pipe | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # A command may point a logging handler at its own output, which then gets each line back.
        if not _is_logging.get():
            if self._pipe:
                self._pipe.catch_up()
            self._lines.add(bytes(data))
        return len(data)

    def fileno(self) -> int:
        self._pipe = self._pipe or _Pipe(_Lines(self._log))
        return self._pipe.inlet

    def __exit__(self, *_: object) -> None:
        if self._pipe:
            self._pipe.close()
            self._pipe = None
        self._lines.end()


class _Lines:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._unended = b""

    def add(self, data: bytes) -> None:
        *lines, self._unended = (self._unended + data).split(b"\n")
        for line in lines:
            self._emit(line)
        if len(self._unended) > LONGEST_UNENDED_LINE:
            self.end()

    def end(self) -> None:
        line, self._unended = self._unended, b""
        self._emit(line)

    def _emit(self, line: bytes) -> None:
        # A progress bar redraws itself after each carriage return. Its last state is enough.
        if text := line.decode(errors="replace").rstrip().rpartition("\r")[2]:
            token = _is_logging.set(True)
            try:
                self._log(text)
            finally:
                _is_logging.reset(token)


class _Pipe:
    """It is read until its last writer has gone, so a process that outlives the command is not killed by SIGPIPE."""

    def __init__(self, lines: _Lines) -> None:
        self._lines: _Lines | None = lines
        self._outlet, self.inlet = os.pipe()
        os.set_blocking(self._outlet, False)
        self._reading = threading.Lock()
        threading.Thread(target=copy_context().run, args=[self._follow], daemon=True).start()

    def catch_up(self) -> None:
        """Keep the lines in order. The wait is short, since the caller may hold a handler that the reader needs."""
        if self._reading.acquire(timeout=1):
            try:
                self._read()
            finally:
                self._reading.release()

    def close(self) -> None:
        with self._reading:
            self._read()
            if self._lines:
                self._lines.end()
            self._lines = None
        os.close(self.inlet)

    def _follow(self) -> None:
        waiting = select.poll()
        waiting.register(self._outlet, select.POLLIN)
        is_open = True
        while is_open:
            waiting.poll()
            with self._reading:
                is_open = self._read()
        os.close(self._outlet)

    def _read(self) -> bool:
        """False once every writer has gone."""
        with suppress(BlockingIOError):
            data = os.read(self._outlet, PIPE_CAPACITY)
            if self._lines:
                self._lines.add(data)
            return bool(data)
        return True
