"""Fixtures for all tests. pytest-django's `db` and `transactional_db` use the PostgreSQL of tests/settings.py.

- `browser`, `page`: Chromium, driven by Playwright (tests/support/browser.py).
- `mariadb`, `mariadb_url`, `redis_url`: throw-away servers (tests/support/servers.py).
- `install`: makes installations, to run real batchadmin processes in (tests/support/installation.py).
"""

import pytest

from jobs.definition.job import declared

pytest_plugins = [
    "tests.support.browser",
    "tests.support.installation",
    "tests.support.servers",
]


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
