"""One PostgreSQL data directory: creating it, and starting and stopping its server.

The server inherits a lock on the data directory. So the lock is held exactly as long as any of its processes lives,
which a recorded process id cannot tell after a crash or a reboot.
"""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchadmin.local import locks, programs
from batchadmin.local.programs import PostgresError

USER = DATABASE = "batchadmin"
PORT = 5432  # It only names the socket.
SOCKET = f".s.PGSQL.{PORT}"

TUNING = """
# batchadmin: sized for bulk loads. Commits stay durable.
max_connections = 320
shared_buffers = 256MB
wal_buffers = 32MB
work_mem = 16MB
maintenance_work_mem = 256MB
max_wal_size = 4GB
checkpoint_timeout = 15min
random_page_cost = 1.1
jit = off
# Refused rows are stored with their job. Logging them too would leak their values and fill the disk.
log_min_messages = log
log_min_error_statement = panic
log_checkpoints = off
"""


class Cluster:
    """The caller makes sure that only one process at a time changes it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.log = folder / "server.log"

    def is_running(self) -> bool:
        return self.data.exists() and locks.is_held(self.data)

    def launch(self) -> subprocess.Popen[bytes]:
        """Start the server without waiting for it, creating the data directory first if there is none."""
        if not self.data.exists():
            self._create()
        try:
            version = int((self.data / "PG_VERSION").read_text())
        except (OSError, ValueError) as error:
            raise PostgresError(f"{self.data} is damaged: its PG_VERSION is unreadable. Restore a backup.") from error
        self._remove_stale_lock_files()
        # A socket named relative to the data directory is private, and fits however long the path is.
        options = ["-c", "listen_addresses=", "-c", "unix_socket_directories=.", "-p", str(PORT)]
        server = self._spawn(self.data, version, "postgres", *options)
        threading.Thread(target=server.wait, name="postgres-reaper", daemon=True).start()
        return server

    def stop(self) -> None:
        if self.is_running():
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int(self._pid_file()[0]), signal.SIGINT)  # PostgreSQL's "fast" shutdown
            os.close(locks.acquire(self.data))

    def failure(self, what: str) -> PostgresError:
        last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return PostgresError(f"The private PostgreSQL {what}. The end of {self.log} says:\n{last_lines}")

    def _create(self) -> None:
        """Build under another name, so that an interruption never leaves half a database."""
        draft = self.folder / "draft"
        if draft.exists():
            with locks.holding(draft):  # An interrupted command's initdb may still be at work.
                shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        ctype = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"
        options = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", "--locale=C", f"--lc-ctype={ctype}"]
        if self._spawn(draft, None, "initdb", *options).wait():
            raise self.failure("could not be created")
        with (draft / "postgresql.conf").open("a") as conf:
            conf.write(TUNING)
        draft.rename(self.data)

    def _spawn(self, data: Path, version: int | None, program: str, *options: str) -> subprocess.Popen[bytes]:
        account = _account_for(data)
        folder = programs.find(version, self.folder, account)
        with locks.holding(data) as descriptor, self.log.open("ab") as log:
            # Through the open descriptor, root's unprivileged server reaches its directory whatever the parents allow.
            path = f"/proc/self/fd/{descriptor}" if account else data
            return subprocess.Popen(
                [folder / program, "-D", path, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name in {"PATH", "LD_LIBRARY_PATH"}},
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C is for the commands, which still need the database to wind up.
                **account,
            )

    def _pid_file(self) -> list[str]:
        return (self.data / "postmaster.pid").read_text().splitlines()

    def _remove_stale_lock_files(self) -> None:
        """PostgreSQL trusts the process id in them, which after a crash may be a zombie's or a stranger's."""
        with suppress(FileNotFoundError):
            if self._pid_file()[4:5] in (["."], []):  # Any other socket folder is that of a server started by hand.
                (self.data / "postmaster.pid").unlink()
                (self.data / f"{SOCKET}.lock").unlink()


def _account_for(data: Path) -> dict[str, Any]:
    """Popen's arguments for running as the directory's owner. PostgreSQL refuses root, so root gives it away."""
    if os.geteuid() != 0:
        return {}
    if sys.platform != "linux":
        raise PostgresError("PostgreSQL does not run as root. Run batchadmin as an ordinary user, or set DATABASE_URL.")
    if data.stat().st_uid == 0:
        try:
            owner = pwd.getpwnam("postgres")
        except KeyError:
            owner = pwd.getpwnam("nobody")
        for path in (*data.rglob("*"), data):
            os.chown(path, owner.pw_uid, owner.pw_gid, follow_symlinks=False)
    status = data.stat()
    return {"user": status.st_uid, "group": status.st_gid, "extra_groups": []}
