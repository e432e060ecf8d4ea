"""Why an operation was not carried out. A refused operation has changed nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from jobs.conflicts import Conflict
from jobs.models import JobExecution


class Refusal(Exception):
    """`code` is for programs, and the message for people. `execution` is the one that stands in the way, if any."""

    conflicts: Sequence[Conflict] = ()

    def __init__(self, message: str, *, code: str = "refused", execution: JobExecution | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.execution = execution

    def document(self) -> dict[str, Any]:
        return {"error": self.code, "message": str(self), "execution": self.execution.pk if self.execution else None}


class Conflicting(Refusal):
    """A launch, a restart or a replay has met these conflicts. Its code is the first one's."""

    def __init__(self, *conflicts: Conflict) -> None:
        first = conflicts[0]
        super().__init__("\n".join(map(str, conflicts)), code=first.code.value, execution=first.execution)
        self.conflicts = conflicts

    def document(self) -> dict[str, Any]:
        return {**super().document(), "conflicts": [conflict.document() for conflict in self.conflicts]}


class BadParameters(Refusal):
    """`errors` holds a message for each parameter at fault. A read option is named like `source.encoding`.

    `read_options` holds, for a parameter whose file cannot be read, the read option that may help.
    """

    def __init__(
        self,
        errors: Mapping[str, str],
        *,
        code: str = "bad_parameters",
        execution: JobExecution | None = None,
        read_options: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__("\n".join(errors.values()), code=code, execution=execution)
        self.errors = dict(errors)
        self.read_options = dict(read_options or {})

    def document(self) -> dict[str, Any]:
        return {**super().document(), "parameters": self.errors}


class Forbidden(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="forbidden")


class NotFound(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="not_found")
