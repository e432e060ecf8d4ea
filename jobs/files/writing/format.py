"""The base class for a writer of a project's own text format."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jobs.definition.errors import BadRecord
from jobs.definition.runtime import OutputFile, Part
from jobs.files.writing.writer import LineWriter, Summary, banner
from jobs.records.faults import Faults
from jobs.records.shapes import ShapeGroup

Banner = str | Callable[[Summary], str] | None


class FormatWriter(LineWriter):
    """A subclass says how one record is written. A record, the header and the footer each bring their own line ends."""

    def __init__(
        self,
        output: OutputFile,
        *,
        fields: Sequence[str] | None = None,
        header: Banner = None,
        footer: Banner = None,
        totals: str | Sequence[str] = (),
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(output, fields, header, footer, totals)
        self._use_encoding(encoding)

    @abstractmethod
    def format(self, values: dict[str, Any]) -> str:
        """The text of the record with these values, or raise `BadRecord`. It may be called more than once for one."""

    def _lines(self, group: ShapeGroup, faults: Faults) -> list[str]:
        columns = {name: group.column_or_nulls(name) for name in self.fields or group.names}
        texts = []
        for position in range(len(group.records)):
            try:
                texts.append(self._text({name: column[position] for name, column in columns.items()}))
            except BadRecord as error:
                faults[position] = error
                texts.append("")
        return texts

    def _text(self, values: dict[str, Any]) -> str:
        text = self.format(values)
        if not self._can_encode(text):
            cause = f"The record cannot be written in {self.encoding}"
            raise BadRecord(f"{cause}. Change its text, or the writer's encoding.", cause=cause)
        return text

    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        yield banner(self.header, summary) or ""
        yield from (part.read().decode() for part in parts)
        yield banner(self.footer, summary) or ""
