"""The main program of the process in which a management command runs.

It sends the worker its log records and its failure as messages on standard output, so that they stay in order with
what it prints. A message is a marker, JSON, and a line break.
"""

import io
import json
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import django
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from jobs.commands.wrapping import CommandJob
from jobs.db.unpooled import unpooled
from jobs.definition import registry
from jobs.definition.errors import DefinitionError

FAILURE_FIELDS = ("phase", "error_class", "cause", "fingerprint", "message", "traceback", "source", "line", "field")


@dataclass(frozen=True)
class Request:
    """What the worker sends on standard input, where no other process can see the secrets."""

    job_name: str
    step_name: str
    values: dict[str, Any]
    secrets: list[str]
    databases: dict[str, dict[str, Any]]
    """For each alias, the settings that say which database the worker uses."""
    session_name: str
    """The claim's, by which a forced stop or a takeover ends the command's database session."""
    log_level: int
    marker: bytes
    heartbeat_descriptor: int
    lease_seconds: float


def main() -> None:
    # A service manager may signal every process of a worker. A tasklet then runs to its end.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    request: Request = pickle.load(sys.stdin.buffer)  # noqa: S301 - from the parent process
    threading.Thread(target=_die_with_the_worker, args=[request], name="batchadmin heartbeat", daemon=True).start()
    sender = _Sender(request.marker)
    _set_up_django(request, sender)
    sys.exit(_run(request, sender))


def _die_with_the_worker(request: Request) -> None:
    """Once the worker is gone, or frozen for so long that it has lost the step, end all that the command started."""
    heartbeat = socket.socket(fileno=request.heartbeat_descriptor)
    heartbeat.set_inheritable(False)
    heartbeat.settimeout(request.lease_seconds)
    with suppress(OSError):
        while heartbeat.recv(4096):
            pass
    os.killpg(os.getpgrp(), signal.SIGKILL)


class _Sender(logging.Handler):
    def __init__(self, marker: bytes) -> None:
        super().__init__()
        self._marker = marker
        self._descriptor = os.dup(sys.stdout.fileno())  # The command may close its own.

    def emit(self, record: logging.LogRecord) -> None:
        try:
            formatted = {"msg": self.format(record), **dict.fromkeys(["args", "exc_info", "exc_text", "stack_info"])}
            fields = vars(record) | formatted
            plain = {name: each if isinstance(each, int | float | None) else str(each) for name, each in fields.items()}
            self.send({"record": plain})
        except Exception:  # noqa: BLE001 - a handler must not raise
            self.handleError(record)

    def send(self, message: dict[str, Any]) -> None:
        with open(self._descriptor, "wb", closefd=False) as stream:
            stream.write(self._marker + json.dumps(message).encode() + b"\n")


def _set_up_django(request: Request, sender: _Sender) -> None:
    for alias, address in request.databases.items():
        settings.DATABASES.get(alias, {}).update(address)
    settings.DATABASES[DEFAULT_DB_ALIAS].setdefault("OPTIONS", {})["application_name"] = request.session_name

    settings.LOGGING_CONFIG = None  # The project's handlers get the records in the worker.
    loggers: Any = settings.LOGGING.get("loggers", {}) if isinstance(settings.LOGGING, dict) else {}
    for name, options in loggers.items():
        logging.getLogger(name).setLevel(options.get("level") or logging.NOTSET)
    django.setup()
    logging.basicConfig(level=request.log_level, format="%(message)s", handlers=[sender], force=True)


def _run(request: Request, sender: _Sender) -> int:
    # These need the models, which are loaded by now.
    from jobs.engine.errors import StepError
    from jobs.engine.failures import failure_of
    from jobs.models import Phase
    from jobs.parameters.secrets import Redactor, blanking_logs

    redact = Redactor(request.secrets)
    try:
        with blanking_logs(redact), unpooled():
            job = registry.find(request.job_name)
            if job is None or not issubclass(job.job_class, CommandJob):
                raise DefinitionError(f"No installed app's batch module has the command job {request.job_name}.")
            job.job_class.command.execute(request.values)
    except BaseException as error:  # noqa: BLE001 - whatever a job raises fails its step
        failure = failure_of(StepError(error, Phase.TASKLET), redact, request.job_name, request.step_name)
        sender.send({"failure": {name: getattr(failure, name) for name in FAILURE_FIELDS}})
        return 1
    return 0
