"""Turns what a management command prints into log lines."""

import io
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from typing import IO, Any

LONGEST_UNENDED_LINE = 2**16

_is_logging = ContextVar("is_logging", default=False)


class LineLogger:
    """Takes output in pieces of any size, and logs it line by line."""

    def __init__(self, log: logging.Logger, level: int) -> None:
        self._log = log
        self._level = level
        self._unended = b""

    def add(self, data: bytes) -> None:
        *lines, self._unended = (self._unended + data).split(b"\n")
        for line in lines:
            self._emit(line)
        if self._is_too_long(self._unended):
            self.end()

    def end(self) -> None:
        line, self._unended = self._unended, b""
        self._emit(line)

    def _is_too_long(self, unended: bytes) -> bool:
        return len(unended) > LONGEST_UNENDED_LINE

    def _emit(self, line: bytes) -> None:
        # A progress bar redraws itself after each carriage return. Its last state is enough.
        if text := line.decode(errors="replace").rstrip().rpartition("\r")[2]:
            self._log.log(self._level, "%s", text)


@contextmanager
def printing_to(log: logging.Logger) -> Iterator[None]:
    """For a command that runs in a test's own process."""
    with (
        _text_stream(LineLogger(log, logging.INFO)) as out,
        _text_stream(LineLogger(log, logging.WARNING)) as err,
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        yield


@contextmanager
def _text_stream(lines: LineLogger) -> Iterator[IO[str]]:
    with tempfile.TemporaryFile() as file:
        stream = _LogStream(lines, file.fileno())
        try:
            yield io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        finally:
            stream.write(b"\n")


class _LogStream(io.RawIOBase):
    """A subprocess that is given this stream writes to a file, which is read before each write."""

    def __init__(self, lines: LineLogger, descriptor: int) -> None:
        self._lines = lines
        self._descriptor = descriptor
        self._position = 0

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        # A command may point a logging handler at its own output, which then gets each line back.
        if not _is_logging.get():
            token = _is_logging.set(True)
            try:
                while earlier := os.pread(self._descriptor, LONGEST_UNENDED_LINE, self._position):
                    self._position += len(earlier)
                    self._lines.add(earlier)
                self._lines.add(bytes(data))
            finally:
                _is_logging.reset(token)
        return len(data)
