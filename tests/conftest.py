"""Fixtures for all tests. pytest-django's `db` and `transactional_db` use the PostgreSQL of tests/settings.py."""
