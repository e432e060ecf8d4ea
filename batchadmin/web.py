"""The console's web server: gunicorn, on a socket that is already bound."""

import errno
import socket
import time
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import connections
from gunicorn.app.base import BaseApplication


def listen(host: str, port: int) -> socket.socket:
    """Bind before anything else starts, so that a taken port is the first thing said."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + 2  # The console of a killed `up` takes a moment to let go.
    while True:
        try:
            return socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise CommandError(f"Cannot listen on {host}, port {port}: {error}.") from error
            if time.monotonic() > deadline:
                raise CommandError(f"Port {port} is already in use. Choose another with --port.") from error
        time.sleep(0.1)


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: socket.socket, *, processes: int, on_ready: Callable[[], None]) -> None:
        self._options = {
            "bind": f"fd://{listener.detach()}",
            "workers": processes,
            # With threads, gunicorn's timeout watches the process and not the request, so a long upload is safe.
            "worker_class": "gthread",
            "threads": 8,
            "graceful_timeout": 10,
            "preload_app": True,
            "control_socket_disable": True,
            "loglevel": settings.BATCHADMIN_LOG_LEVEL,
            "accesslog": "-" if settings.BATCHADMIN_LOG_LEVEL == "INFO" else None,
            "when_ready": lambda _arbiter: on_ready(),
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from batchadmin.wsgi import application

        connections.close_all()  # The processes forked from this one must not share a connection.
        return application
