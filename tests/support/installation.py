"""Real batchadmin processes, in a BATCHADMIN_HOME of their own.

def test_a_worker_runs_it(install):
    site = install(apps=["tests.testapp"], BATCHADMIN_LEASE_SECONDS=2)
    site.start("worker")
    site.run("job", "run", "my_job", "--queue")
    assert site.sql("SELECT count(*) FROM testapp_row") == [(10,)]
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from batchadmin.local import locks
from batchadmin.local.postgres import PrivatePostgres
from tests.support.processes import Background

CHECKOUT = Path(__file__).resolve().parents[2]
READY = {"worker": "is ready", "serve": "is listening", "up": "Ready."}


@dataclass
class Console:
    url: str
    """With no slash at its end."""
    password: str | None
    """That of `admin`. Only the first `up` prints one."""
    process: Background


class Installation:
    """`env` may be changed between commands. `cwd` is where they run, and packages in it can be named in `apps`."""

    def __init__(self, home, cwd, *, apps=(), command=None, popen=None, **env):
        self.home, self.cwd = Path(home), Path(cwd)
        self.command = command or [sys.executable, str(CHECKOUT / "manage.py")]
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "CELERY_"))},
            "BATCHADMIN_HOME": str(home),
            "BATCHADMIN_APPS": ",".join(["batchadmin.examples", *apps]),
            **{name: str(value) for name, value in env.items()},
        }
        self.postgres = PrivatePostgres(self.home.resolve())
        self._popen = popen or {}
        self._started = []

    def run(self, *arguments, expect=0, timeout=120, input=""):  # noqa: A002 - as in subprocess
        """Run a command to its end, and return its `CompletedProcess`. `expect=None` accepts any exit code."""
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, input=input, timeout=timeout, check=False, **self._options()
        )
        assert expect in (None, done.returncode), f"Exit code {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *arguments, wait=True):
        """Start a command and return its `Background`. For `worker`, `serve` and `up`, wait until it is ready."""
        process = Background([*self.command, *map(str, arguments)], **self._options())
        self._started.append(process)
        if wait and arguments[0] in READY:
            process.wait_for_output(READY[arguments[0]])
        return process

    def up(self, *arguments):
        """Run `up` on a free port, and return its `Console`."""
        process = self.start("up", "--port=0", "--concurrency=2", *arguments)
        password = re.search(r"Password: +(\S+)", process.output)
        return Console(re.search(r"Console: +(\S+)/", process.output)[1], password and password[1], process)

    def connect(self, database="batchadmin"):
        """A psycopg connection in autocommit. From then on the server stays up, until `postgres.leave()`."""
        self.postgres.use()
        return psycopg.connect(self.postgres.conninfo(database), autocommit=True)

    def sql(self, statement, parameters=None, database="batchadmin"):
        """The rows, as tuples. The built-in queue is the schema `pgmq` of the database `postgres`."""
        with self.connect(database) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    def restart_postgres(self):
        """Cut every connection, stop the server, and return when it is up again."""
        self._stop_postgres()
        self.postgres.use()

    def close(self):
        """Kill what is still running. Its output is printed, so that pytest shows it beside a failure."""
        while self._started:
            process = self._started.pop()
            sys.stdout.write(f"--- {' '.join(process.args[len(self.command) :])}\n{process.end()}")
        self.postgres.leave()
        if self.postgres.cluster.data.exists():
            self._stop_postgres()
            if self.postgres.host.is_symlink():
                self.postgres.host.unlink()
            shutil.rmtree(self.postgres.cluster.folder)

    def _stop_postgres(self):
        with locks.holding(self.postgres.control_lock):
            self.postgres.cluster.stop()

    def _options(self):
        return {"env": self.env, "cwd": self.cwd, **self._popen}


@pytest.fixture(scope="session")
def migrated_cluster(tmp_path_factory):
    """A stopped, migrated database. Copying it takes a fraction of the time of making one."""
    folder = tmp_path_factory.mktemp("template")
    template = Installation(folder / "home", folder)
    template.run("migrate")
    yield template.postgres.cluster.data
    template.close()


@pytest.fixture
def install(request, tmp_path_factory):
    """Makes `Installation`s, and cleans up after them.

    `install(apps=[...], NAME=value, ...)` has the examples and those apps, with those environment variables, and an
    empty, migrated database. With `fresh=True` it has nothing at all, as on a first run. `home=` chooses the folder.
    """
    made = []

    def make(*, fresh=False, home=None, **options):
        folder = tmp_path_factory.mktemp("installation")
        made.append(site := Installation(home or folder / "home", folder, **options))
        if not fresh:
            shutil.copytree(request.getfixturevalue("migrated_cluster"), site.postgres.cluster.data)
        return site

    yield make
    for site in reversed(made):
        site.close()
