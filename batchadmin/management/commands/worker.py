import os
import secrets
import socket
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.core.management import BaseCommand
from django.db import connection

from batchadmin.celery import load_transport
from batchadmin.checks import require_broker, require_bucket, require_safe_settings
from batchadmin.local import lifeline
from batchadmin.management import arguments
from batchadmin.worker.slots import Slots


class Command(BaseCommand):
    help = "Run steps as they are queued. On SIGTERM or Ctrl-C, each ends its chunk and is queued for another worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_concurrency(parser)
        arguments.add_queues(parser)

    def handle(self, *, concurrency: int, queues: list[str], **_: Any) -> None:
        require_safe_settings()
        require_broker()
        load_transport()
        require_bucket()
        connection.ensure_connection()
        connection.close()
        # Containers share host names and process ids, and a step is drained by its worker's name.
        name = f"worker-{os.getpid()}-{secrets.token_hex(2)}@{socket.gethostname()}"

        def announce() -> None:
            if not lifeline.report_ready():
                self.stdout.write(f"{name} is ready: {concurrency} at a time, from {','.join(queues)}")
                self.stdout.flush()

        Slots(name, concurrency, queues, partial(self.stderr.write, style_func=str)).run(announce)
