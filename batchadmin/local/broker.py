"""Celery's queue in the private PostgreSQL: kombu's pgmq transport, which here also sets itself up and heals.

Only this file uses kombu's private methods. tests/test_celery_internals.py notices if they change.
"""

import warnings
from typing import Any

import psycopg
from kombu.transport import pgmq
from pgmq.install import get_embedded_install_sql

from batchadmin.checks import require_broker
from batchadmin.local.postgres import private_postgres

DATABASE = "postgres"  # Apart from the repository, so that a backup holds no messages.
POLL_SECONDS = 0.25
SETUP_LOCK = "SELECT pg_advisory_xact_lock(hashtext('batchadmin.queue'))"
SESSION_SETTINGS = {
    "synchronous_commit": "off",  # The scheduler sends again what a crash loses, so no message need wait for the disk.
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "10s",  # A frozen process must not keep the queue locked.
}

# kombu hides it with `catch_warnings`, which lets it through when two threads connect at once.
warnings.filterwarnings("ignore", r"list_queues\(\) now returns", UserWarning)


class Channel(pgmq.Channel):  # type: ignore[misc]
    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        # kombu would have each sender replace the queue's trigger and listen too.
        self.pgmq.create_queue(self._queue_name(queue))

    def _get_message_estimate(self, max_if_unlimited: int = 1) -> int:
        return 1

    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        # kombu would have each consumer replace the trigger, which fails when two do so at once.
        name = self._queue_name(queue)
        with self.pgmq.pool.connection() as connection:
            connection.execute(SETUP_LOCK)
            if not connection.execute("SELECT FROM pgmq.notify_insert_throttle WHERE queue_name = %s", [name]).rowcount:
                self.pgmq.enable_notify(name, throttle_interval_ms=0, conn=connection)
        self.connection._register_notify_queue(name)


class Transport(pgmq.Transport):  # type: ignore[misc]
    Channel = Channel
    # Connecting again also cures a missing table or schema.
    connection_errors = (*pgmq.Transport.connection_errors, psycopg.Error)

    def establish_connection(self) -> Any:
        require_broker()
        private_postgres().use()
        conninfo = private_postgres().conninfo(DATABASE)
        _set_up(conninfo)
        self.client.transport_options.update(
            conn_string=conninfo,
            init_extension=False,
            pool_timeout=15,  # The server is up by now, but on a busy machine it takes seconds to connect.
            use_notify=True,
            wait_time_seconds=0,
        )
        return super().establish_connection()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        # Celery looks for a shutdown only between these calls, and would wait for 2 seconds in each.
        super().drain_events(connection, min(timeout or POLL_SECONDS, POLL_SECONDS))


def _set_up(conninfo: str) -> None:
    with psycopg.connect(conninfo) as connection:
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        connection.execute(SETUP_LOCK)
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'pgmq'").rowcount:
            connection.execute(get_embedded_install_sql())
        for name, value in SESSION_SETTINGS.items():
            if connection.execute(f"SHOW {name}").fetchone() != (value,):
                connection.execute(f"ALTER ROLE CURRENT_USER IN DATABASE {DATABASE} SET {name} = '{value}'")
