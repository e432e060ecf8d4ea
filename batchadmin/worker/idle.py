"""Keeps a slot's database connections from one step to the next, and closes them once no step comes."""

import threading
import time

from django.db import close_old_connections

from jobs.engine.claims import sessions

IDLE_SECONDS = 10


class IdleConnections:
    """Where connections are scarce, those that an idle slot holds are the ones that another is waiting for."""

    def __init__(self) -> None:
        self._databases = sessions.keep_between_steps()
        self._lock = threading.Lock()
        self._idle_since: float | None = None
        threading.Thread(target=self._watch, name="batchadmin idle connections", daemon=True).start()

    def resume(self) -> None:
        with self._lock:
            self._idle_since = None
        close_old_connections()  # One that was kept may not have outlived a restart of the database.

    def rest(self) -> None:
        self._idle_since = time.monotonic()

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                if self._idle_since is not None and time.monotonic() - self._idle_since > IDLE_SECONDS:
                    self._idle_since = None
                    for database in self._databases:
                        database.close()
