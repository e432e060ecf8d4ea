"""Runs a command job's step in a subprocess, with the worker's settings and databases."""

import logging
import os
import socket
import threading
import uuid
from contextlib import closing, suppress
from typing import Any

from django.core import mail
from django.db import connection, connections

from jobs import conf
from jobs.commands.wrapping import CommandFailed, CommandJob
from jobs.engine.attempt import Attempt
from jobs.engine.claims.claim import LostClaim
from jobs.engine.commands.main import Request
from jobs.engine.commands.process import CommandSubprocess
from jobs.engine.errors import EngineError
from jobs.engine.failures import FailedInSubprocess
from jobs.models import Failure
from jobs.parameters import arguments

DATABASE_ADDRESS = ("NAME", "HOST", "PORT", "USER", "PASSWORD")


def can_use_subprocess() -> bool:
    """A new process would not have a test's transaction, mocks and settings, nor settings that are in no module."""
    is_test = hasattr(mail, "outbox") or connection.in_atomic_block  # Django's test environment makes the outbox.
    return not is_test and "DJANGO_SETTINGS_MODULE" in os.environ


def run_in_subprocess(job: CommandJob, attempt: Attempt, claim_lost: threading.Event) -> None:
    name = job.command.name
    heartbeat, its_end = socket.socketpair()
    with heartbeat, its_end, job.values_with_paths() as values:
        request = _request(attempt, values, its_end.fileno())
        connection.close()  # The command's connection takes its place.
        with closing(CommandSubprocess(name, request, job.log)) as process:
            process.send_request()
            while (code := process.exit_code) is None:
                if claim_lost.is_set():
                    raise LostClaim
                with suppress(BlockingIOError):
                    heartbeat.send(b".", socket.MSG_DONTWAIT)
                process.log_output()
    if process.failure:
        raise FailedInSubprocess(Failure(**process.failure))
    if code < 0:
        cause = f"{name} was killed by signal {-code}"
        raise EngineError(f"{cause}. It may have run out of memory, or its worker was suspended.", cause=cause)
    if code:
        raise CommandFailed(name, code)


def _request(attempt: Attempt, values: dict[str, Any], heartbeat_descriptor: int) -> Request:
    row = attempt.row
    with connection.cursor() as cursor:
        cursor.execute("SHOW application_name")
        (session_name,) = cursor.fetchone()
    return Request(
        job_name=row.execution.job_name,
        step_name=row.name,
        values=values,
        secrets=arguments.secrets_in(row.execution.parameters, attempt.blueprint),
        databases={
            alias: {name: database[name] for name in DATABASE_ADDRESS}
            for alias, database in connections.settings.items()
        },
        session_name=session_name,
        log_level=logging.getLogger().level,
        marker=uuid.uuid4().hex.encode(),
        heartbeat_descriptor=heartbeat_descriptor,
        lease_seconds=conf.lease().total_seconds(),
    )
