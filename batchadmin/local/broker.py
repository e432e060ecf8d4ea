"""Celery's queue in the private PostgreSQL: kombu's pgmq transport, which here also sets itself up and heals."""

import time
import warnings
from typing import Any

import psycopg
from kombu.transport import pgmq
from pgmq.install import get_embedded_install_sql

from batchadmin.checks import require_broker
from batchadmin.local.postgres import private_postgres

DATABASE = "postgres"  # Apart from the repository, so that a backup holds no messages.
POLL_SECONDS = 0.25
LONGEST_NAP_SECONDS = 0.02

# kombu hides it with `catch_warnings`, which lets it through when two threads connect at once.
warnings.filterwarnings("ignore", r"list_queues\(\) now returns", UserWarning)


class Channel(pgmq.Channel):  # type: ignore[misc]
    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        # kombu would have each sender replace the queue's trigger and listen too. Consumers still do.
        self.pgmq.create_queue(self._queue_name(queue))

    def _get_message_estimate(self, *args: Any) -> int:
        return 1

    def is_busy(self) -> bool:
        from celery.worker.state import reserved_requests

        return bool(self._consumers) and len(reserved_requests) >= self.qos.prefetch_count


class Transport(pgmq.Transport):  # type: ignore[misc]
    Channel = Channel
    # Connecting again also cures a missing table or schema.
    connection_errors = (*pgmq.Transport.connection_errors, psycopg.Error)
    _last_free_at = 0.0

    def establish_connection(self) -> Any:
        require_broker()
        private_postgres().use()
        conninfo = private_postgres().conninfo(DATABASE)
        with psycopg.connect(conninfo) as connection:
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('batchadmin.queue'))")
            if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'pgmq'").rowcount:
                connection.execute(get_embedded_install_sql())
                # The scheduler sends again what a crash loses, so no message need wait for the disk.
                connection.execute(f"ALTER DATABASE {DATABASE} SET synchronous_commit = off")
        self.client.transport_options.update(
            conn_string=conninfo,
            init_extension=False,
            notify_throttle_interval_ms=0,
            pool_timeout=15,  # The server is up by now, but on a busy machine it takes seconds to connect.
            use_notify=True,
            wait_time_seconds=0,
        )
        return super().establish_connection()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        if any(channel.is_busy() for channel in self.channels):
            # A message taken now would wait here while another worker idles. Short steps soon free a slot.
            time.sleep(min(0.001 + (time.monotonic() - self._last_free_at) / 10, LONGEST_NAP_SECONDS))
            raise TimeoutError
        # Celery looks for a shutdown only between these calls, and would wait for 2 seconds in each.
        super().drain_events(connection, min(timeout or POLL_SECONDS, POLL_SECONDS))
        self._last_free_at = time.monotonic()
