"""A supervised process's end of its socket to the supervisor. Without a supervisor, these do nothing."""

import os
import signal
import threading
from contextlib import suppress

VARIABLE = "BATCHADMIN_LIFELINE"

_descriptor: int | None = None
_abruptly = False


def hold(*, abruptly: bool = False) -> None:
    """Shut down when the supervisor is gone, even if it was killed and could tell nobody.

    That is as on SIGTERM, or else `abruptly`, together with whatever this process has started.
    """
    global _descriptor, _abruptly  # noqa: PLW0603 - a process has one supervisor
    _abruptly = abruptly
    if VARIABLE in os.environ:
        _descriptor = int(os.environ.pop(VARIABLE))
        os.set_inheritable(_descriptor, False)
        threading.Thread(target=_watch, args=[_descriptor], name="lifeline", daemon=True).start()


def report(word: str) -> None:
    """Say what this process is doing. Its first report also means that it is ready."""
    if _descriptor is not None:
        with suppress(OSError):
            os.write(_descriptor, f"{word}\n".encode())


def report_ready() -> bool:
    """Whether there is a supervisor to tell."""
    report("ready")
    return is_held()


def is_held() -> bool:
    return _descriptor is not None


def _watch(descriptor: int) -> None:
    with suppress(OSError):
        os.read(descriptor, 1)  # Nothing is ever sent: this returns when the other end closes.
    if _abruptly:
        os.killpg(os.getpid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGTERM)
