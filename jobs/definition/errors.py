"""The errors whose message is written for an operator."""

from collections.abc import AsyncGenerator, Coroutine, Generator


class JobError(Exception):
    """Fails the step with a message that says what happened and what to do next."""


class BadFile(JobError):
    """A fault of a whole file, such as a missing column. It is never skipped.

    `problem` is a sentence or two that end with the cure. `cause` names the fault without quoting the file.
    `read_option` is the read option that may cure it, if there is one.
    """

    def __init__(
        self, file: str, problem: str, *, line: int | None = None, cause: str = "Unreadable file", read_option: str = ""
    ) -> None:
        super().__init__(f"{place(file, line)}: {problem}")
        self.file = file
        self.problem = problem
        self.line = line
        self.cause = cause
        self.read_option = read_option


class BadRecord(Exception):
    """One record cannot be used. A step with `Skip` sets it aside; any other step fails.

    `message` may quote the record's values. `cause` must not: it groups like errors, and is shown to people who
    may not see records. `read_option` is the read option that may cure it, if there is one.
    """

    def __init__(self, message: str, *, field: str = "", cause: str = "", read_option: str = "") -> None:
        super().__init__(message)
        self.field = field
        self.cause = cause
        self.read_option = read_option


class CannotBeTried(JobError):
    """Only a real run can do this step's work."""


class DefinitionError(JobError):
    """A mistake in a job's code, which a developer has to correct."""


def place(source: str, line: int | None) -> str:
    """Say where a record is: a line of a file, or else its number in the input."""
    if line is None:
        return source
    return f"{source}, line {line:,}" if source else f"record {line:,}"


def refuse_unrun(answer: object, function: str) -> None:
    """A coroutine or a generator does nothing until it is driven, so its work would only seem to be done."""
    if isinstance(answer, Coroutine | Generator | AsyncGenerator):
        if isinstance(answer, Coroutine):
            answer.close()
        raise DefinitionError(
            f"{function} returned a {type(answer).__name__}, which nothing would run. Make it a plain function, "
            "with no yield; wrap an async one in asgiref's async_to_sync."
        )
