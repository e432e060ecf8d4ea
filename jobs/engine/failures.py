"""Stores why a step or a flow failed."""

import hashlib
import traceback

from jobs.conflicts import Held
from jobs.definition.errors import BadFile, BadRecord
from jobs.engine.errors import StepError, describe
from jobs.models import Failure, JobExecution, StepExecution
from jobs.models.failures import OVER_LIMIT
from jobs.parameters.secrets import Redactor

LONGEST_MESSAGE = 4_000


class FailedInSubprocess(Exception):
    """The process that met the error has already put it into words."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def failure_of(problem: StepError, redact: Redactor, job_name: str, step_name: str = "") -> Failure:
    """Put an error into words. The row is not saved."""
    error = problem.error
    if isinstance(error, FailedInSubprocess):
        return error.failure
    description = describe(error)
    source, line = (error.file, error.line) if isinstance(error, BadFile) else (problem.source, problem.line)
    error_class, cause = type(error).__name__, redact(description.cause)
    if problem.is_over_limit:
        error_class, cause = OVER_LIMIT, "More bad records than the skip limit"
    if problem.is_over_limit or description.is_vague:
        cause += f" in the step {step_name} of {job_name}" if step_name else f" in {job_name}"
    conflict = error.conflict if isinstance(error, Held) else None
    return Failure(
        phase=problem.phase,
        error_class=error_class,
        cause=cause,
        fingerprint=hashlib.sha256(ascii((error_class, cause)).encode()).hexdigest()[:16],
        message=redact(description.message)[:LONGEST_MESSAGE],
        conflict=conflict.code if conflict else "",
        advice=conflict.advice if conflict else problem.advice,
        traceback=redact("".join(traceback.format_exception(error))) if error.__traceback__ and not conflict else "",
        source=source,
        line=line,
        field=description.field,
        read_option=error.read_option if isinstance(error, BadFile | BadRecord) else "",
        fields=None if problem.fields is None else redact.fields(problem.fields),
    )


def store_failure(failure: Failure, execution: JobExecution, step: StepExecution | None = None) -> None:
    failure.pk = None
    failure.execution, failure.step = execution, step
    failure.save()
