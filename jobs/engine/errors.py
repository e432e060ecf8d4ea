"""What kind an error is, and where in a step it struck."""

import errno
import signal
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb

import psycopg
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import DatabaseError, Error, OperationalError

from jobs.db.errors import explain, is_row_fault
from jobs.definition.errors import BadFile, BadRecord, JobError
from jobs.definition.job import declared
from jobs.models import Phase

THIS_APP = f"{Path(__file__).parent.parent}/"
OUR_PROJECT = "batchadmin"
EXAMPLES = f"{OUR_PROJECT}.examples."
STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"
DEADLOCKS = ("40001", "40P01")
CONNECTION_FAULTS = ("08", "57P", "53300")


@dataclass(eq=False)
class StepError(Exception):
    """An error on its way to failing the step, with the record's place and content where they are known."""

    error: BaseException
    phase: Phase
    source: str = ""
    line: int | None = None
    fields: Mapping[str, str] | None = None
    advice: str = ""
    final: bool = False
    """The record is at fault, so trying again is of no use."""
    is_over_limit: bool = False
    """The record is only the one that came after the last that may be skipped."""


class Unwind(BaseException):
    """The engine's own way out of a job's code. It is no `Exception`, so no skip rule or handler swallows it."""


def is_unwinding(error: BaseException) -> bool:
    """False for whatever a job raises, even `SystemExit` or `CancelledError`: those fail its step like any error."""
    if isinstance(error, KeyboardInterrupt):
        return signal.getsignal(signal.SIGINT) != signal.SIG_IGN  # A worker's slot ignores Ctrl-C.
    return isinstance(error, Unwind)


@contextmanager
def during(phase: Phase) -> Iterator[None]:
    try:
        yield
    except StepError:
        raise
    except BaseException as error:
        if is_unwinding(error):
            raise
        raise StepError(error, phase) from None


def is_bad_data(error: BaseException) -> bool:
    """True for the fault of a record, as opposed to a bug or an outage."""
    return isinstance(error, BadRecord | ValidationError) or is_row_fault(error)


def is_transient(error: BaseException) -> bool:
    """True for a deadlock or a dropped connection, after which the same transaction may well succeed."""
    driver_error = error.__cause__ if isinstance(error, DatabaseError) else error
    if not isinstance(driver_error, psycopg.OperationalError):
        return False
    return driver_error.sqlstate is None or driver_error.sqlstate.startswith((*DEADLOCKS, *CONNECTION_FAULTS))


def is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error.__cause__ or error, psycopg.errors.LockNotAvailable)


@dataclass(frozen=True, slots=True)
class Description:
    """An error in words. Only `message` may hold a record's values."""

    message: str
    cause: str
    field: str = ""
    is_vague: bool = False
    """Its cause names no place and no outage, so it says nothing about other jobs' errors that have the same."""


def describe(error: BaseException) -> Description:
    if is_row_fault(error):
        error = explain(error)
    place = _raised_in(error)
    if isinstance(error, BadRecord):
        cause = error.cause or (f"{error.field} was refused" if error.field else f"Refused{place}")
        return Description(
            _sentence(str(error) or cause), cause, error.field, not (error.cause or error.field or place)
        )
    if isinstance(error, ValidationError):
        return _describe_invalid(error)
    if isinstance(error, BadFile):
        return Description(error.problem, error.cause)
    if isinstance(error, JobError):
        cause = getattr(error, "cause", "")
        return Description(_sentence(str(error)), cause or f"Failed{place}", is_vague=not (cause or place))
    name = type(error).__name__
    message, kind, is_outage = _sentence(f"{name}: {error}" if str(error) else name), *_kind_of(error)
    return Description(message, f"{kind}{place}", is_vague=not (is_outage or place))


class EngineError(JobError):
    """A failure that the engine itself decides on."""

    def __init__(self, message: str, *, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


def _describe_invalid(error: ValidationError) -> Description:
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    field = next((name for name in by_field if name != NON_FIELD_ERRORS), "")
    messages = (
        _sentence(message if name == NON_FIELD_ERRORS else f"{name}: {message}")
        for name, texts in by_field.items()
        for message in texts
    )
    return Description(" ".join(messages), f"{field or 'The record'} is not valid", field)


def _kind_of(error: BaseException) -> tuple[str, bool]:
    """Its class, as finely as the database or the system tells it, and whether it is an outage."""
    name = type(error).__name__
    if isinstance(error, Error | psycopg.Error):
        driver_error = (error.__cause__ or error) if isinstance(error, Error) else error
        number = driver_error.args[0] if driver_error.args else None
        kind = f"{name} {number}" if isinstance(number, int) else type(driver_error).__name__
        return f"Database error {kind}", isinstance(error, OperationalError | psycopg.OperationalError)
    if type(error) is OSError and error.errno and error.errno in errno.errorcode:
        return f"{name} {errno.errorcode[error.errno]}", True
    return name, False


def _raised_in(error: BaseException) -> str:
    """Name the innermost function that the project itself wrote, if there is one. It may be installed as a library."""
    packages = {job.__module__.partition(".")[0] for job in declared}
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        path, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        is_ours = path.startswith(THIS_APP) or (package == OUR_PROJECT and not module.startswith(EXAMPLES))
        is_library = path.startswith((STANDARD_LIBRARY, "<")) or "site-packages" in path
        if not is_ours and (package in packages or not is_library):
            return f" in {frame.f_code.co_name} ({Path(path).name})"
    return ""


def _sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."
