import os
import secrets
import signal
import socket
import sys
import warnings
from argparse import ArgumentParser
from typing import Any

from celery import signals
from celery.apps.worker import install_worker_term_handler  # type: ignore[attr-defined]
from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand
from django.db import connection

from batchadmin.celery import app, load_transport
from batchadmin.checks import require_broker, require_bucket, require_safe_settings
from batchadmin.local import lifeline
from batchadmin.management import arguments


class Command(BaseCommand):
    help = "Run steps as they are queued. On SIGTERM or Ctrl-C, each ends its chunk and is queued for another worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_concurrency(parser)
        parser.add_argument(
            "--queues",
            default=app.conf.task_default_queue,
            help='Comma-separated queues to serve. Default: "%(default)s", which has the steps that name none.',
        )

    def handle(self, *, concurrency: int, queues: str, **_: Any) -> None:
        require_safe_settings()
        require_broker()
        load_transport()
        require_bucket()
        connection.ensure_connection()
        connection.close()
        # The system checks have run. Celery would repeat them here, and twice in each child.
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        warnings.simplefilter("ignore", SecurityWarning)  # It is about root and pickle; only JSON is accepted.
        # Containers share host names and process ids, and a step is drained by its worker's name.
        name = f"worker-{os.getpid()}-{secrets.token_hex(2)}@{socket.gethostname()}"

        def announce(_: object) -> None:
            if not lifeline.report_ready():
                self.stdout.write(f"{name} is ready: {concurrency} at a time, from {queues}")
                self.stdout.flush()

        @signals.worker_ready.connect
        def on_ready(sender: Any, **_: Any) -> None:
            drain_on_signals(sender.controller)
            sender.pool.apply_async(os.getpid, callback=announce)  # answered by the first child that is warm

        worker = app.Worker(
            hostname=name,
            concurrency=concurrency,
            queues=[queue.strip() for queue in queues.split(",") if queue.strip()],
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        worker.start()
        sys.exit(worker.exitcode)


def drain_on_signals(worker: object) -> None:
    """Celery counts Ctrl-C as a failure. Here the first is like SIGTERM, and the second ends the process at once."""

    def explain(_worker: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Not through sys.stderr, which the signal may have interrupted.
        os.write(2, b"Stopping. Running steps finish their chunk first; Ctrl-C again cuts them short.\n")

    install_worker_term_handler(worker, verbose=False)
    install_worker_term_handler(worker, verbose=False, sig="SIGINT", callback=explain)
