"""Any function of a list of records, as a writer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jobs.definition.errors import DefinitionError, refuse_unrun
from jobs.records.writer import Chunk, Refusals, Writer, as_chunk


class FunctionWriter(Writer):
    """The function may name the records that it refused, by returning a dict of errors by index."""

    def __init__(self, function: Callable[[Chunk], Any], *, transactional: bool = False) -> None:
        self._function = function
        self.transactional = transactional

    def describe(self) -> dict[str, Any]:
        return {"writer": "a function"}

    def write(self, chunk: Sequence[Any]) -> Refusals | None:
        answer = self._function(as_chunk(chunk))
        refuse_unrun(answer, "The writer")
        if isinstance(answer, Mapping) and any(isinstance(error, Exception) for error in answer.values()):
            return answer
        return None


def as_writer(writer: Any, *, transactional: bool = False) -> Writer:
    if isinstance(writer, Writer):
        return writer
    if isinstance(writer, type) or not callable(writer):
        raise DefinitionError(
            f"{writer!r:.80} is not a writer. Give one such as ModelWriter(Person), or a function of a list."
        )
    return FunctionWriter(writer, transactional=transactional)
