"""Keeps a few batchadmin commands running as child processes, and stops them in good order."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from django.core.management import CommandError

from batchadmin.local import lifeline

TICK_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 30


class Child:
    def __init__(self, *arguments: str, reports_ready: bool = True, pass_fds: Sequence[int] = ()) -> None:
        self.name = arguments[0]
        # The interpreter and script that started this process: `batchadmin`, manage.py or `-m batchadmin`.
        launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        self.command = [sys.executable, *launcher, *arguments]
        self._reports_ready = reports_ready
        self._pass_fds = pass_fds
        self._pause = 0.0
        self.restart_at: float | None = None
        self.report = ""
        """The last that was read. It is empty until the process is ready."""

    def start(self) -> None:
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                env={**os.environ, lifeline.VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno(), *self._pass_fds],
                start_new_session=True,  # Ctrl-C then reaches the supervisor alone.
            )
        self._lifeline.setblocking(False)
        self._started_at = self.reported_at = time.monotonic()
        self._unread = b""
        self.restart_at, self.report = None, ""

    def read_reports(self) -> None:
        with suppress(OSError):
            while received := self._lifeline.recv(65_536):
                *lines, self._unread = (self._unread + received).split(b"\n")
                if lines:
                    self.report, self.reported_at = lines[-1].decode(), time.monotonic()

    def is_ready(self) -> bool:
        self.read_reports()
        return bool(self.report) or not self._reports_ready

    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def describe_exit(self) -> str:
        code = self.process.returncode
        return f"`{self.name}` " + (f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")

    def schedule_restart(self) -> None:
        """At once after a long run, and after ever longer pauses while it keeps dying."""
        self.kill()
        now = time.monotonic()
        if now - self._started_at > LONGEST_PAUSE_SECONDS:
            self._pause = 0
        self.restart_at = now + self._pause
        self._pause = min(self._pause * 2 + 1, LONGEST_PAUSE_SECONDS)

    def terminate(self) -> None:
        self.process.terminate()  # The main process only: it knows how to wind up its own children.
        self.process.send_signal(signal.SIGCONT)  # A suspended process would not hear of it.

    def kill(self) -> None:
        """End the process and whatever it started."""
        if self._lifeline.fileno() != -1:  # Otherwise it is long gone, and its id may be someone else's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._lifeline.close()


class SupervisingChild(Child):
    """It has a `Supervisor` of its own, whose children are out of reach from here."""

    def kill(self) -> None:
        self.process.send_signal(signal.SIGINT)  # It is stopping already, so this makes it kill them.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=2)
        super().kill()


class Supervisor:
    """A context manager: leaving it stops the children."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._children: list[Child] = []
        self._say = say
        self._stopping = False
        self._hurrying = False

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
                signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        for child in self._children:
            child.terminate()
        if not lifeline.is_held():  # Otherwise this process's own supervisor has said it.
            self.tell("Stopping. Running steps finish their chunk first; Ctrl-C again cuts them short.")
        while not self._hurrying and not all(child.has_exited() for child in self._children):
            self.tend()
            time.sleep(TICK_SECONDS)
        for child in self._children:
            child.kill()

    def start(self, child: Child) -> None:
        child.start()
        self._children.append(child)

    def wait_until_ready(self) -> bool:
        """False if asked to stop first."""
        while not self._stopping:
            for child in self._children:
                if child.has_exited():
                    raise CommandError(f"{child.describe_exit()} while starting. Its own message is above.")
            if all(child.is_ready() for child in self._children):
                return True
            time.sleep(TICK_SECONDS)
        return False

    def keep_running(self) -> None:
        while not self._stopping:
            self.tend()
            for child in self._children:
                if child.restart_at is None and child.has_exited():
                    self.tell(f"{child.describe_exit()}. Starting it again.")
                    child.schedule_restart()
                if child.restart_at is not None and child.restart_at <= time.monotonic():
                    child.start()
            time.sleep(TICK_SECONDS)

    def tend(self) -> None:
        """Called again and again while the children run, and while they stop."""

    def _on_signal(self, number: int, _frame: object) -> None:
        # A wrapper such as make may pass on a SIGTERM that came here too, so only Ctrl-C hurries.
        self._hurrying |= self._stopping and number == signal.SIGINT
        self._stopping = True

    def tell(self, message: str) -> None:
        with suppress(OSError):  # The terminal may have been closed.
            self._say(message)
