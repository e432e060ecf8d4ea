"""Throw-away RabbitMQ and PgBouncer on 127.0.0.1, from Debian's rabbitmq-server and pgbouncer."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

import kombu

from tests.support.processes import free_port
from tests.support.servers import serving

RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"  # The one on PATH is a wrapper that starts the system's node.
PGBOUNCER = "/usr/sbin/pgbouncer"

POOL = """
[databases]
* = host=127.0.0.1 port={server_port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
; A session is wiped after each transaction, so whatever relies on one fails every time and not by chance.
server_reset_query_always = 1
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def rabbitmq():
    """Yields its URL."""
    port, directory_port, password = free_port(), free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="batchadmin-rabbitmq-") as folder:
        config = Path(folder, "rabbitmq.conf")
        config.write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\ndefault_user = batch\ndefault_pass = {password}\n")
        env = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(directory_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "batchadmin@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(config),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/env.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
        }
        # Left to itself, Erlang would start its port mapper as a daemon that outlives the node.
        with serving(["epmd"], directory_port, env=env), serving([RABBITMQ], port, env=env, cwd=folder):
            yield f"amqp://batch:{password}@127.0.0.1:{port}//"


def purge(url):
    with kombu.Connection(url) as broker:
        assert broker.default_channel.queue_purge("celery")


@contextmanager
def pgbouncer(database):
    """In transaction mode, before an `OutsidePostgres`. Yields the URL that leads through it."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="batchadmin-pgbouncer-") as folder:
        users, config = Path(folder, "users.txt"), Path(folder, "pgbouncer.ini")
        users.write_text(f'"batch" "{database.password}"\n')
        config.write_text(POOL.format(server_port=database.port, port=port, users=users))
        account = {}
        if os.geteuid() == 0:  # It refuses to run as root.
            account = {"user": database.data.stat().st_uid, "group": database.data.stat().st_gid, "extra_groups": []}
            os.chown(folder, account["user"], account["group"])
        with serving([PGBOUNCER, config], port, **account):
            yield database.url.replace(f":{database.port}/", f":{port}/")
