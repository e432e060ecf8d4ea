"""A supervised process's end of its socket to the supervisor. Without a supervisor, these do nothing."""

import os
import signal
import threading
from contextlib import suppress

VARIABLE = "BATCHADMIN_LIFELINE"

_descriptor: int | None = None


def hold() -> None:
    """Shut down as on SIGTERM when the supervisor is gone, even if it was killed and could tell nobody."""
    global _descriptor  # noqa: PLW0603 - a process has one supervisor
    if VARIABLE in os.environ:
        _descriptor = int(os.environ.pop(VARIABLE))
        os.set_inheritable(_descriptor, False)
        threading.Thread(target=_watch, args=[_descriptor], name="lifeline", daemon=True).start()


def report_ready() -> bool:
    """Whether there is a supervisor to tell."""
    if _descriptor is not None:
        with suppress(OSError):
            os.write(_descriptor, b".")
    return _descriptor is not None


def _watch(descriptor: int) -> None:
    with suppress(OSError):
        os.read(descriptor, 1)  # Nothing is ever sent: this returns when the other end closes.
    os.kill(os.getpid(), signal.SIGTERM)
