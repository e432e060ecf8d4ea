"""Throw-away Redis and MariaDB servers, from the machine's programs. A test is skipped without them, but not in CI."""

import getpass
import os
import secrets
import shutil
import socket
from contextlib import contextmanager
from importlib.util import find_spec

import environ
import pytest
from django.db import connections

from tests.support.processes import Background, free_port, wait_for


def require(found, what):
    """Return `found`. If it is missing, skip the test, or in CI fail it."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"This test needs {what}.")
    return found


def program(name):
    return require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), name)


@contextmanager
def serving(command, port):
    server = Background(command)

    def accepts_connections():
        assert server.poll() is None, server.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(accepts_connections, command[0])
        yield server
    finally:
        server.end()


def redis_on(port):
    """A context manager, for a test that has to stop and start a Redis of its own."""
    return serving([program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port)


@pytest.fixture(scope="session")
def redis_port():
    with redis_on(port := free_port()):
        yield port


@pytest.fixture
def redis_url(redis_port):
    """The URL of an empty Redis."""
    import redis

    with redis.Redis("127.0.0.1", redis_port) as client:
        client.flushall()
    return f"redis://127.0.0.1:{redis_port}/0"


@pytest.fixture(scope="session")
def mariadb_port(tmp_path_factory):
    require(find_spec("MySQLdb"), "batchadmin's [mysql] extra")
    folder = tmp_path_factory.mktemp("mariadb")
    options = ["--no-defaults", f"--datadir={folder / 'data'}", "--innodb-log-file-size=8M"]
    installer = Background([program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal"])
    code, output = installer.wait(), installer.end()
    assert code == 0, output
    port = free_port()
    options += [f"--user={getpass.getuser()}", "--bind-address=127.0.0.1", f"--port={port}", "--socket=mariadb.sock"]
    with serving([program("mariadbd"), *options], port):
        yield port
    shutil.rmtree(folder)


@pytest.fixture
def mariadb_url(mariadb_port):
    """The URL of a new, empty database. For real processes, pass it to `install` as DATABASE_URL_MARIADB."""
    import MySQLdb

    name = f"test_{secrets.token_hex(4)}"
    with MySQLdb.connect(host="127.0.0.1", port=mariadb_port, user="root") as connection:
        connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    return f"mysql://root@127.0.0.1:{mariadb_port}/{name}"


@pytest.fixture
def mariadb(mariadb_url, transactional_db, django_db_blocker):
    """The alias, "mariadb", of a new, empty database. Make tables with SQL or `connections[mariadb].schema_editor()`.

    It brings `transactional_db` with it.
    """
    alias = "mariadb"
    config = environ.Env.db_url_config(mariadb_url)
    connections.settings[alias] = connections.configure_settings({"default": config})["default"]
    with django_db_blocker.unblock():  # Django's test case refuses aliases that it was not told of beforehand.
        yield alias
        connections[alias].close()
    del connections[alias]
    del connections.settings[alias]
