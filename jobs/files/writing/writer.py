"""What all file writers share: a part for each chunk, and the joining of parts under one header and footer."""

import codecs
import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any, BinaryIO

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, OutputFile, Part
from jobs.records.faults import Faults, bad_value
from jobs.records.shapes import Names, ShapeGroup, as_names, by_shape, listed
from jobs.records.text import text_of
from jobs.records.values import EXACT, TEXT_OF, date_texts
from jobs.records.writer import Refusals, Writer

Columns = dict[str, list[Any]]


@dataclass(frozen=True, slots=True)
class Summary:
    """What a header or a footer may say about the whole file."""

    fields: Names
    count: int
    totals: Mapping[str, Decimal]


class FileWriter(Writer):
    """`header` and `footer` are each a value, or a function that makes one from the file's `Summary`."""

    transactional = True
    takes_columns = True
    may_update = False

    def __init__(
        self, output: OutputFile, fields: Sequence[str] | None, header: Any, footer: Any, totals: str | Sequence[str]
    ) -> None:
        if not hasattr(output, "publish"):
            raise DefinitionError(f'{type(self).__name__} needs an output of the job, such as self.output("name").')
        self.output = output
        self.output_names = [output.name]
        self.fields = as_names(fields)
        self.header = header
        self.footer = footer
        self.totals = as_names(totals) or ()

    def describe(self) -> dict[str, Any]:
        """A header, a footer and the encoding are applied as the parts are joined, so they may change."""
        return {**super().describe(), "fields": list(self.fields or ()), "totals": list(self.totals)}

    def records_held(self) -> int:
        return self.output.records_held()

    def open(self, context: OpenContext) -> None:
        self._time_zone = context.time_zone
        self._is_replay = context.is_replay

    def write(self, chunk: Sequence[Any]) -> Refusals:
        groups = by_shape(chunk, self.fields)
        faults: Faults = {}
        amounts = {name: self._amounts(name, groups, faults) for name in self.totals}
        data = self._encode(groups, faults)
        if faults:
            # Without them the chunk may have fewer columns, and a refused record leaves no trace in the file.
            kept = [index for index in range(len(chunk)) if index not in faults]
            later = self.write([chunk[index] for index in kept]) if kept else {}
            return {**faults, **{kept[index]: fault for index, fault in later.items()}}
        totals = {name: str(reduce(EXACT.add, values, Decimal())) for name, values in amounts.items()}
        note: dict[str, Any] = {
            "fields": list(self._names(groups)),
            "count": len(chunk),
            "totals": totals,
            "format": self._format(),
        }
        present = {name for group in groups for name in group.names}
        if lacking := [name for name in self.fields or () if name not in present]:
            note["lacking"] = lacking
        self.output.add_part(data, len(chunk), note)
        return {}

    def finish(self) -> None:
        self.output.publish(self._publish)

    @abstractmethod
    def _encode(self, groups: Sequence[ShapeGroup], faults: Faults) -> bytes:
        """A chunk's part. If this adds to `faults`, by index, its result is not used."""

    @abstractmethod
    def _assemble(self, parts: Sequence[Part], summary: Summary, file: BinaryIO) -> None: ...

    def _format(self) -> str:
        return hashlib.sha256(ascii(self.describe()).encode()).hexdigest()[:16]

    def _publish(self, parts: Sequence[Part], file: BinaryIO) -> None:
        notes = [part.summary for part in parts]
        if {note.get("format") for note in notes} - {None, self._format()}:
            raise DefinitionError(
                f"Parts of {self.output.name} were written in another format than its writer has now. "
                "Put the format back and restart, or abandon this run and launch it again."
            )
        self._refuse_unknown_fields(notes)
        summary = Summary(
            self.fields or tuple(dict.fromkeys(name for note in notes for name in note["fields"])),
            sum(note["count"] for note in notes),
            {
                name: reduce(EXACT.add, (Decimal(note["totals"][name]) for note in notes), Decimal())
                for name in self.totals
            },
        )
        if summary.fields and (missing := [name for name in self.totals if name not in summary.fields]):
            raise DefinitionError(f"There is no field {missing[0]} to total. The fields are {listed(summary.fields)}.")
        self._assemble(parts, summary, file)

    def _refuse_unknown_fields(self, notes: Sequence[Mapping[str, Any]]) -> None:
        """The few records of a replay may well lack a field that others had."""
        unknown = [name for name in self.fields or () if all(name in note.get("lacking", ()) for note in notes)]
        if unknown and notes and not self._is_replay:
            raise DefinitionError(
                f"No record of {self.output.name} has the field {listed(unknown)}. Correct the writer's fields, or "
                "give the records that key with None. Then abandon this run, and launch it again."
            )

    def _names(self, groups: Sequence[ShapeGroup]) -> Names:
        return self.fields or tuple(dict.fromkeys(name for group in groups for name in group.names))

    def _columns(self, groups: Sequence[ShapeGroup]) -> Columns:
        """The chunk as one table, with None where a record lacks a field."""
        names = self._names(groups)
        if not names:
            raise DefinitionError("The records have no fields, so they cannot be rows. Name some with fields=[…].")
        if len(groups) == 1 and groups[0].names == names:
            return {name: groups[0].column(name) for name in names}
        size = sum(len(group.records) for group in groups)
        columns: Columns = {name: [None] * size for name in names}
        for group in groups:
            for name in group.names:
                for index, value in zip(group.indexes, group.column(name), strict=True):
                    columns[name][index] = value
        return columns

    def _amounts(self, name: str, groups: Sequence[ShapeGroup], faults: Faults) -> list[Decimal]:
        amounts = []
        for group in groups:
            for index, value in zip(group.indexes, group.column_or_nulls(name), strict=True):
                if (amount := _amount(value)) is None:
                    faults.setdefault(index, bad_value(name, value, "is not a number"))
                else:
                    amounts.append(amount)
        return amounts


class TextFileWriter(FileWriter):
    """Parts are UTF-8. They are put in the file's encoding as they are joined, so a byte-order mark comes once."""

    encoding = "utf-8"

    @abstractmethod
    def _pieces(self, parts: Sequence[Part], summary: Summary) -> Iterator[str]:
        """The file's text, in order."""

    def _assemble(self, parts: Sequence[Part], summary: Summary, file: BinaryIO) -> None:
        file.writelines(codecs.iterencode(self._pieces(parts, summary), self.encoding))

    def _use_encoding(self, encoding: str) -> None:
        try:
            "".encode(encoding)
        except LookupError:
            raise DefinitionError(f'"{encoding}" is not an encoding. Try utf-8, utf-8-sig or cp1252.') from None
        self.encoding = encoding

    def _can_encode(self, text: str) -> bool:
        try:
            text.encode(self.encoding)
        except UnicodeEncodeError:
            return False
        return True

    def _encodable(self, name: str, texts: list[str], faults: Faults) -> list[str]:
        """The texts, with each that the encoding lacks a character for refused and left empty."""
        if self._can_encode("".join(texts)):
            return texts
        bad = {index for index, text in enumerate(texts) if not self._can_encode(text)}
        for index in bad:
            faults.setdefault(index, bad_value(name, texts[index], f"cannot be written in {self.encoding}"))
        return ["" if index in bad else text for index, text in enumerate(texts)]


class LineWriter(TextFileWriter):
    """For a format in which each record is written by itself, whatever fields the others have."""

    @abstractmethod
    def _lines(self, group: ShapeGroup, faults: Faults) -> list[str]:
        """The text of each record, with its line end. Faults are by position in the group."""

    def _encode(self, groups: Sequence[ShapeGroup], faults: Faults) -> bytes:
        lines: dict[int, str] = {}
        for group in groups:
            found: Faults = {}
            lines.update(zip(group.indexes, self._lines(group, found), strict=True))
            faults |= {group.indexes[position]: fault for position, fault in found.items()}
        return "".join(map(lines.__getitem__, range(len(lines)))).encode()


def texts_of(values: list[Any], kinds: set[type]) -> list[str]:
    """A column as text, given the types in it."""
    if kinds == {str}:
        return values
    present = kinds - {type(None)}
    if present == {date}:
        return [text or "" for text in date_texts(values)]
    text = TEXT_OF.get(present.pop(), text_of) if len(present) == 1 else text_of
    if len(kinds) == 1:
        return list(map(text, values))
    return ["" if value is None else text(value) for value in values]


def banner(given: Any, summary: Summary) -> Any:
    return given(summary) if callable(given) else given


def banner_rows(given: Any, summary: Summary) -> Iterable[Any]:
    """The lines of a header or footer. True is the row of field names; text or a row is one line."""
    value = banner(given, summary)
    if value is True:
        value = summary.fields
    if not value:
        return []
    several = not isinstance(value, str) and any(isinstance(line, list | tuple) for line in value)
    return value if several else [value]


def _amount(value: Any) -> Decimal | None:
    try:
        amount = Decimal(text_of(value) or 0)
    except ArithmeticError:
        return None
    return amount if amount.is_finite() and abs(amount.adjusted()) < 1000 else None
