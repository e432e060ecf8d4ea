import os
import secrets
import socket
import sys
import warnings
from argparse import ArgumentParser
from typing import Any

from celery import signals
from celery.apps.worker import install_worker_term_handler
from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand
from django.db import connection

from batchadmin.celery import app
from batchadmin.checks import require_broker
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
        require_broker()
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
            install_worker_term_handler(sender.controller, verbose=False)  # Celery's own, less its banner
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
