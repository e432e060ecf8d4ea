"""Starting, watching and ending real processes. Only processes that a test started are ever signalled."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil


def wait_for(condition, what=None, timeout=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what or condition}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(process):
    """For a `psutil.Process`. A zombie is dead."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Background(subprocess.Popen):
    """A process that leads its own group, as a shell's job does. `output` has its stdout and stderr so far."""

    def __init__(self, command, **options):
        self._log = tempfile.TemporaryFile("ab+")  # noqa: SIM115 - closed by `end`
        self._seen = set()
        super().__init__(
            command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log, start_new_session=True, **options
        )

    @property
    def output(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode(errors="replace")

    def wait_for_output(self, text, timeout=90):
        def printed():
            exited = self.poll() is not None
            found = text in self.output
            assert found or not exited, f"Exited with {self.returncode} before printing {text!r}:\n{self.output}"
            return found

        wait_for(printed, repr(text), timeout)
        self.descendants()

    def descendants(self, containing=""):
        """The `psutil.Process`es below this one whose command line contains that text, PostgreSQL's apart."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.pid).children(recursive=True) if self.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    if process.name() != "postgres" and containing in " ".join(process.cmdline()):
                        found.append(process)
        self._seen.update(found)
        return found

    def pool_children(self):
        """The processes in which a worker runs its steps."""
        return self.descendants(" slot worker-")

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def kill(self):
        self.descendants()  # Remembered for `end`, since they are about to lose their parent.
        super().kill()

    def end(self):
        """Kill it and all that it started. Return its output."""
        self.kill()
        self.wait()
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: not any(map(is_alive, self._seen)), "killed processes to go")
        with self._log:
            return self.output
