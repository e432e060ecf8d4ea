"""Fixtures for all tests. pytest-django's `db` and `transactional_db` use the PostgreSQL of tests/settings.py.

- `browser`, `page`: Chromium, driven by Playwright (tests/support/browser.py).
- `database`, `other_database`: aliases on PostgreSQL, MariaDB and MySQL (tests/support/databases.py).
- `redis_url`, `s3`: throw-away servers (tests/support/servers.py).
- `install`: makes installations, to run real batchadmin processes in (tests/support/installation.py).
- `host`: another Django project, to add the app to (tests/support/host.py).
"""

import subprocess

import pytest
from django.db import connection

from jobs.definition.job import declared

pytest_plugins = [
    "tests.support.browser",
    "tests.support.installation",
    "tests.support.host",
    "tests.support.servers",
    "tests.support.databases",
]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings, django_db_blocker):
    """Only speed. The real processes of `install` have servers of their own, with every commit durable."""

    def delete_everything(style, tables, **_):
        # Between tests. TRUNCATE would make a new file for each table and index.
        deletions = "".join(f"DELETE FROM {connection.ops.quote_name(table)};" for table in tables)
        return [f"SET LOCAL session_replication_role = replica; {deletions}"]

    connection.ops.sql_flush = delete_everything
    with django_db_blocker.unblock(), connection._nodb_cursor() as cursor:
        cursor.execute("ALTER SYSTEM SET fsync = off")
        cursor.execute("SELECT pg_reload_conf()")


@pytest.fixture(autouse=True)
def _forget_jobs_defined_in_the_test():
    yield
    declared[:] = [job for job in declared if "<locals>" not in job.__qualname__]


@pytest.fixture
def csv_file(tmp_path):
    """Write a file of `number,text` lines. A bare number stands for a sound line."""

    def write(lines, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            "number,text\n" + "".join(f"{line},t\n" if isinstance(line, int) else f"{line}\n" for line in lines)
        )
        return path

    return write


@pytest.fixture
def small_disk(tmp_path):
    """A folder that holds 256 kB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder], check=False).returncode:
        pytest.skip("This user may not mount a file system.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
