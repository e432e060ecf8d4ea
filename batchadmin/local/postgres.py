"""The private PostgreSQL as its users see it: the first to need it starts it, and the last to exit stops it."""

import atexit
import hashlib
import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg
from django.conf import settings
from psycopg.pq import PGconn, Ping

from batchadmin.local import locks
from batchadmin.local.cluster import DATABASE, PORT, USER, Cluster
from batchadmin.local.programs import PostgresError

START_SECONDS = 600  # Recovery after a crash may replay gigabytes.


class PrivatePostgres:
    def __init__(self, home: Path) -> None:
        self.cluster = Cluster(home / "postgres")
        self.control_lock = self.cluster.folder / "control.lock"
        self.users_lock = self.cluster.folder / "users.lock"
        self.host = _socket_folder(self.cluster.data)
        self._membership: int | None = None
        self._has_database = False

    def conninfo(self, database: str = DATABASE) -> str:
        return f"host={self.host} port={PORT} user={USER} dbname={database}"

    def use(self) -> None:
        """Return once the server accepts connections. It then stays up until `leave`, which runs at exit."""
        if self._membership is not None and self._has_database and self._answers():
            return  # Without the lock, which a suspended process would keep from all the others.
        try:
            self.cluster.folder.mkdir(mode=0o700, exist_ok=True)
            with locks.holding(self.control_lock):
                if self._membership is None:
                    self._membership = locks.acquire(self.users_lock, shared=True)
                    atexit.register(self.leave)
                self._link_socket_folder()
                self._start()
                self._create_database()
        except (PostgresError, OSError) as error:
            # As the driver's own error, so that callers treat it like any outage.
            raise psycopg.OperationalError(str(error)) from error

    def leave(self) -> None:
        if self._membership is None:
            return
        with suppress(FileNotFoundError), locks.holding(self.control_lock):  # The home may have been deleted.
            os.close(self._membership)
            self._membership = None
            if not locks.is_held(self.users_lock):
                self.cluster.stop()
                if self.host != self.cluster.data:
                    self.host.unlink()

    def _answers(self) -> bool:
        return PGconn.ping(self.conninfo().encode()) == Ping.OK

    def _start(self) -> None:
        server = None
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if server and server.poll() is not None:
                raise self.cluster.failure("did not start")
            if time.monotonic() > deadline:
                raise self.cluster.failure("does not answer")
            if not server and not self.cluster.is_running():
                server = self.cluster.launch()
            time.sleep(0.01)

    def _create_database(self) -> None:
        if self._has_database:
            return
        with psycopg.connect(self.conninfo("postgres"), autocommit=True) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [DATABASE]).rowcount:
                connection.execute(f"CREATE DATABASE {DATABASE}")
        self._has_database = True

    def _link_socket_folder(self) -> None:
        if self.host == self.cluster.data:
            return
        with suppress(FileExistsError):
            self.host.symlink_to(self.cluster.data)
        if self.host.lstat().st_uid != os.geteuid() or self.host.resolve() != self.cluster.data.resolve():
            raise PostgresError(f"{self.host} is in the way of the database's socket. Have it removed.")


def _socket_folder(data: Path) -> Path:
    """A socket's path holds about 100 bytes, and the queue's client cannot quote one. Others get a short link."""
    if re.fullmatch(r"[\w./-]{1,85}", str(data), re.ASCII):
        return data
    return Path("/tmp") / f"batchadmin-{os.geteuid()}-{hashlib.sha256(bytes(data)).hexdigest()[:16]}"  # noqa: S108


@cache
def private_postgres() -> PrivatePostgres:
    return PrivatePostgres(settings.BATCHADMIN_HOME)
