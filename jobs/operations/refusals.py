"""Why an operation was not carried out. A refused operation has changed nothing."""

from collections.abc import Mapping
from typing import Any

from jobs.models import JobExecution


class Refusal(Exception):
    """`code` is for programs, and the message for people. `execution` is the one that stands in the way, if any."""

    def __init__(self, message: str, *, code: str = "refused", execution: JobExecution | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.execution = execution

    def document(self) -> dict[str, Any]:
        return {"error": self.code, "message": str(self), "execution": self.execution.pk if self.execution else None}


class BadParameters(Refusal):
    """`errors` holds a message for each parameter at fault. A read option is named like `source.encoding`."""

    def __init__(
        self, errors: Mapping[str, str], *, code: str = "bad_parameters", execution: JobExecution | None = None
    ) -> None:
        super().__init__("\n".join(errors.values()), code=code, execution=execution)
        self.errors = dict(errors)

    def document(self) -> dict[str, Any]:
        return {**super().document(), "parameters": self.errors}


class Forbidden(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="forbidden")


class NotFound(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="not_found")
