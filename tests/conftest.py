"""Fixtures for all tests. pytest-django's `db` and `transactional_db` use the PostgreSQL of tests/settings.py.

- `browser`, `page`: Chromium, driven by Playwright (tests/support/browser.py).
- `mariadb`, `mariadb_url`, `redis_url`: throw-away servers (tests/support/servers.py).
- `install`: makes installations, to run real batchadmin processes in (tests/support/installation.py).
"""

pytest_plugins = ["tests.support.browser", "tests.support.installation", "tests.support.servers"]
