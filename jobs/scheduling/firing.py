"""What firing a schedule and firing a trigger have in common."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import QuerySet

from jobs.definition import placeholders
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import JobError
from jobs.models import Firing
from jobs.models.schedules import Launcher
from jobs.operations.refusals import BadParameters, NotFound, Refusal
from jobs.parameters import secrets

L = TypeVar("L", bound=Launcher)

logger = logging.getLogger(__name__)


@contextmanager
def holding(rows: QuerySet[L]) -> Iterator[L | None]:
    """A transaction with the row locked, so that a launch and its record commit together. None if it is taken."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            # Long enough to copy a large file. After that, a frozen scheduler loses the lock.
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '15min'")
        yield rows.select_for_update(no_key=True, skip_locked=True).first()


@contextmanager
def by_itself(name: str) -> Iterator[None]:
    """One schedule's or trigger's fault must not keep those after it from firing."""
    try:
        yield
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        logger.exception("%s could not be dealt with. It will be tried again.", name)


@contextmanager
def recording_refusal(firing: Firing) -> Iterator[None]:
    """Note on the firing why the block could not launch. Only a lost database is worth trying again unasked."""
    try:
        with transaction.atomic():
            yield
    except (OperationalError, InterfaceError):
        raise
    except Exception as error:
        firing.outcome, firing.needs_attention, firing.execution = Firing.Outcome.REFUSED, True, None
        if isinstance(error, BadParameters):
            is_unreadable = error.code == "bad_file"
            unusable = f"Its value for {' and '.join(error.errors)} cannot be used."
            firing.reason = "The file cannot be read." if is_unreadable else unusable
            firing.detail = str(error)
        elif isinstance(error, NotFound):  # Its message lists the jobs that the author sees, which others may not.
            firing.reason = f"{firing.job_name} is not installed, or the schedule's author may no longer see it."
        elif isinstance(error, Refusal):
            firing.reason = str(error)
        else:
            logger.exception("%s could not be launched.", firing.job_name)
            firing.reason = f"The launch failed with {type(error).__name__}. The scheduler's log has the traceback."


def values_at(job: Blueprint, values: Mapping[str, Any], at: datetime) -> dict[str, Any]:
    """What to launch with at a time, which is in the schedule's zone. A secret's text is taken as it is."""
    filled, errors = {}, {}
    for name, value in values.items():
        try:
            if secrets.is_sealed(value):
                filled[name] = secrets.unseal(name, value)
            else:
                filled[name] = value if is_secret(job, name) and not callable(value) else placeholders.fill(value, at)
        except ValueError as error:
            errors[name] = f"{name}: {error}"
        except JobError:
            errors[name] = f"{name} was stored under another SECRET_KEY. Edit the schedule, and enter it again."
    if errors:
        raise BadParameters(errors)
    return filled


def is_secret(job: Blueprint, name: str) -> bool:
    return name in job.parameters and job.parameters[name].secret
