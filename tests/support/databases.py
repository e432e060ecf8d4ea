"""MariaDB and MySQL for tests. Debian has no MySQL, so `python -m tests.support.databases` fetches conda-forge's."""

import getpass
import secrets
import shutil
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import environ
import pytest
from django.db import connections

from tests.support.processes import Background, free_port
from tests.support.servers import program, require, serving

MYSQL = Path(sys.prefix) / "mysql"
MYSQLD = MYSQL / "bin" / "mysqld"
SERVERS = ["mariadb", "mysql"]


@contextmanager
def _server(folder, create, serve):
    require(find_spec("MySQLdb"), "batchadmin's [mysql] extra")
    options = ["--no-defaults", f"--datadir={folder / 'data'}", "--innodb-flush-log-at-trx-commit=0"]
    installer = Background([create[0], *options, *create[1:]])
    code, output = installer.wait(), installer.end()
    assert code == 0, output
    port = free_port()
    options += [f"--user={getpass.getuser()}", "--bind-address=127.0.0.1", f"--port={port}", "--socket=server.sock"]
    with serving([serve[0], *options, *serve[1:]], port):
        yield port
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def mariadb_port(tmp_path_factory):
    small_log = "--innodb-log-file-size=8M"
    create = [program("mariadb-install-db"), small_log, "--auth-root-authentication-method=normal"]
    with _server(tmp_path_factory.mktemp("mariadb"), create, [program("mariadbd"), small_log]) as port:
        yield port


@pytest.fixture(scope="session")
def mysql_port(tmp_path_factory):
    mysqld = require(shutil.which(MYSQLD), "MySQL: python -m tests.support.databases")
    quick = ["--innodb-redo-log-capacity=32M", "--skip-log-bin", "--innodb-doublewrite=off"]
    create, serve = [mysqld, *quick, "--initialize-insecure"], [mysqld, *quick, "--mysqlx=off", "--sort-buffer-size=4M"]
    with _server(tmp_path_factory.mktemp("mysql"), create, serve) as port:
        yield port


def _new_database(port):
    import MySQLdb

    name = f"test_{secrets.token_hex(4)}"
    with MySQLdb.connect(host="127.0.0.1", port=port, user="root") as connection:
        connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    return f"mysql://root@127.0.0.1:{port}/{name}"


@pytest.fixture
def mariadb_url(mariadb_port):
    """The URL of a new, empty database. For real processes, pass it to `install` as DATABASE_URL_MARIADB."""
    return _new_database(mariadb_port)


@contextmanager
def _alias(request, name):
    config = environ.Env.db_url_config(_new_database(request.getfixturevalue(f"{name}_port")))
    request.getfixturevalue("transactional_db")
    connections.settings[name] = connections.configure_settings({"default": config})["default"]
    # Django's test case refuses aliases that it was not told of beforehand.
    with request.getfixturevalue("django_db_blocker").unblock():
        yield name
        connections[name].close()
    del connections[name]
    del connections.settings[name]


@pytest.fixture(params=SERVERS)
def other_database(request, django_db_setup):
    """The alias of a new, empty database, once on MariaDB and once on MySQL. It brings `transactional_db` with it."""
    with _alias(request, request.param) as alias:
        yield alias


@pytest.fixture(params=["default", *SERVERS])
def database(request, django_db_setup):
    """As `other_database`, and also once on PostgreSQL."""
    if request.param == "default":
        request.getfixturevalue("db")
        yield "default"
        return
    with _alias(request, request.param) as alias:
        yield alias


def create_tables(using, *models):
    """The default database has the test app's tables already."""
    if using != "default":
        with connections[using].schema_editor() as editor:
            for model in models:
                editor.create_model(model)


if __name__ == "__main__" and not MYSQLD.exists():
    from tests.support.conda import install_and_exit

    install_and_exit(MYSQL, "mysql-server")
