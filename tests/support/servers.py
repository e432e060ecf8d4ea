"""Throw-away servers on 127.0.0.1. A test is skipped without their programs, but not in CI."""

import os
import secrets
import shutil
import socket
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import psycopg
import pytest
from psycopg.pq import PGconn, Ping

from batchadmin.local.cluster import Cluster
from tests.support.processes import Background, free_port, wait_for


def require(found, what):
    """Return `found`. If it is missing, skip the test, or in CI fail it."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"This test needs {what}.")
    return found


def program(name):
    return require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), name)


@contextmanager
def serving(command, port, **options):
    server = Background(command, **options)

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


class OutsidePostgres(Cluster):
    """Takes over an installation's server, and offers an empty database as a host would: by TCP, to no superuser."""

    def __init__(self, site):
        super().__init__(site.postgres.cluster.folder)
        self.port, self.password = free_port(), secrets.token_hex()
        self.url = f"postgres://batch:{self.password}@127.0.0.1:{self.port}/batch"
        site.sql(f"CREATE ROLE batch LOGIN PASSWORD '{self.password}'")
        site.sql("CREATE DATABASE batch OWNER batch")
        site.postgres.leave()
        (self.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        self.restart_postgres()

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, statement, parameters=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    def restart_postgres(self):
        self.stop()
        options = ["-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-p", str(self.port)]
        self._server = self._spawn(self.data, int((self.data / "PG_VERSION").read_text()), "postgres", *options)
        wait_for(lambda: PGconn.ping(self.url.encode()) == Ping.OK, "PostgreSQL to listen")


@pytest.fixture(scope="session")
def s3_port():
    require(find_spec("moto"), "moto")
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"], port):
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A new, empty bucket, as boto3's `Bucket`. This process and its children reach no other server or account."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    return boto3.Session().resource("s3").create_bucket(Bucket=f"test-{secrets.token_hex(4)}")
