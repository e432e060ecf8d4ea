import socket
import time
from argparse import SUPPRESS, ArgumentParser
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import connection

from batchadmin import web
from batchadmin.celery import load_transport
from batchadmin.checks import require_bucket, require_safe_settings
from batchadmin.local import lifeline
from batchadmin.management import arguments


class Command(BaseCommand):
    help = "Serve the console. It refuses to start with settings that are unsafe for where it can be reached from."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_port(parser)
        parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
        parser.add_argument("--processes", type=arguments.count, default=2, help="Each has 8 threads. Default: 2.")
        parser.add_argument("--fd", type=int, help=SUPPRESS)  # the socket that `up` has bound

    def handle(self, *, host: str, port: int, processes: int, fd: int | None, **_: Any) -> None:
        listener = web.listen(host, port) if fd is None else socket.socket(fileno=fd)
        if not ip_address(listener.getsockname()[0]).is_loopback:
            require_https()
        require_safe_settings()
        load_transport()
        require_bucket()
        connection.ensure_connection()
        remove_abandoned_uploads()
        address = web.address(listener)

        def announce() -> None:
            if not lifeline.report_ready():
                self.stdout.write(f"The console is listening on {address}")
                self.stdout.flush()

        web.Server(listener, processes=processes, on_ready=announce).run()


def require_https() -> None:
    if not settings.SECURE_SSL_REDIRECT:
        raise CommandError(
            "On this address, passwords would cross the network unencrypted. "
            "Set ALLOWED_HOSTS to the console's public name, and put an HTTPS proxy in front."
        )


def remove_abandoned_uploads() -> None:
    """A killed process leaves behind the upload that it was receiving."""
    for upload in settings.FILE_UPLOAD_TEMP_DIR.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - upload.stat().st_mtime > 24 * 3600:
                upload.unlink()
