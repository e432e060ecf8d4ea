"""The worker's side of a command's process: it starts the process, logs its output, and ends it."""

import json
import logging
import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any, cast

from jobs.commands.output import LineLogger
from jobs.engine.claims.claim import LostClaim
from jobs.engine.commands import main

START = (
    f"import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); import {main.__name__} as command; command.main()"
)
PIPE_CAPACITY = 2**20
POLL_SECONDS = 0.1
CLEAN_UP_SECONDS = 3


class CommandSubprocess:
    def __init__(self, name: str, request: main.Request, log: logging.Logger) -> None:
        self._request = request
        self._stdout = _StandardOutput(log, request.marker)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", START, name],  # The name is only for `ps` to show.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[request.heartbeat_descriptor],
            start_new_session=True,  # It can be ended with all that it starts, and Ctrl-C does not reach it.
        )
        self._pipes = selectors.DefaultSelector()
        for pipe, lines in (
            (self._process.stdout, self._stdout),
            (self._process.stderr, LineLogger(log, logging.WARNING)),
        ):
            self._pipes.register(cast(IO[bytes], pipe), selectors.EVENT_READ, lines)

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and negative if a signal ended it."""
        return self._process.poll()

    @property
    def failure(self) -> dict[str, Any] | None:
        """The fields of the `Failure` that it has reported."""
        return self._stdout.failure

    def send_request(self) -> None:
        """After this, a command that asks a question meets the end of its input, and does not hang."""
        with suppress(BrokenPipeError), cast(IO[bytes], self._process.stdin) as stdin:
            stdin.write(pickle.dumps(sys.path) + pickle.dumps(self._request))

    def log_output(self, timeout: float = POLL_SECONDS) -> None:
        for key, _ in self._pipes.select(timeout):
            if data := os.read(key.fd, PIPE_CAPACITY):
                key.data.add(data)
            else:
                key.data.end()
                self._close_pipe(key)

    def close(self) -> None:
        """If it still runs, interrupt it as Ctrl-C would, and kill it once it has had time to clean up."""
        if self.exit_code is None:
            try:
                self._signal_all(signal.SIGINT)
                deadline = time.monotonic() + CLEAN_UP_SECONDS
                while self.exit_code is None and time.monotonic() < deadline:
                    with suppress(LostClaim):  # The lease's thread raises it again and again.
                        self.log_output()
            finally:
                self._signal_all(signal.SIGKILL)
        elif self.exit_code < 0:
            self._signal_all(signal.SIGKILL)
        self._process.wait()
        self.log_output(timeout=0)
        for key in self._pipes.get_map().values():
            key.data.end()
        threading.Thread(target=self._discard_output, name="batchadmin command output", daemon=True).start()

    def _discard_output(self) -> None:
        """A process that the command has left running would die if it wrote to a closed pipe."""
        with self._pipes:
            while self._pipes.get_map():
                for key, _ in self._pipes.select():
                    if not os.read(key.fd, PIPE_CAPACITY):
                        self._close_pipe(key)

    def _close_pipe(self, key: selectors.SelectorKey) -> None:
        self._pipes.unregister(key.fileobj)
        cast(IO[bytes], key.fileobj).close()

    def _signal_all(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


class _StandardOutput(LineLogger):
    """Takes the process's messages out of what it prints."""

    def __init__(self, log: logging.Logger, marker: bytes) -> None:
        super().__init__(log, logging.INFO)
        self.failure: dict[str, Any] | None = None
        self._marker = marker

    def _is_too_long(self, unended: bytes) -> bool:
        return super()._is_too_long(unended) and self._marker not in unended

    def _emit(self, line: bytes) -> None:
        printed, is_message, text = line.partition(self._marker)
        super()._emit(printed)
        if is_message:
            try:
                message = json.loads(text)
            except ValueError:  # Another process wrote into the middle of it.
                super()._emit(text)
            else:
                self._receive(message)

    def _receive(self, message: dict[str, Any]) -> None:
        if "failure" in message:
            self.failure = message["failure"]
            return
        record = logging.makeLogRecord(message["record"])
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)
