"""A file's header and trailer records, and the count and totals that they promise."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from decimal import MAX_PREC, Context, Decimal
from functools import partial, reduce
from typing import Any, Literal

from jobs.definition.errors import BadFile, BadRecord, DefinitionError
from jobs.definition.files import InputFile
from jobs.definition.read_options import ReadOptions
from jobs.definition.runtime import OpenContext
from jobs.files.reading.cursor import FileRows
from jobs.files.reading.layouts import Layout
from jobs.files.reading.open_file import CursorMaker, Reading
from jobs.files.reading.reader import FileReader, Files
from jobs.files.reading.text import LineCursor
from jobs.records.conversion import convert
from jobs.records.kinds import Custom
from jobs.records.numbers import Number, Scaled
from jobs.records.schema import Schema
from jobs.records.text import quoted

EXACT = Context(prec=MAX_PREC)
CURE = "Get a complete and correct copy of the file."


@dataclass(frozen=True, slots=True)
class Control:
    """A file's first or last line, which starts with `prefix`."""

    prefix: str
    layout: Layout
    _: KW_ONLY
    count: str | None = None
    """Its field that says how many there are of what `counts` names."""
    counts: Literal["records", "lines", "all lines"] = "records"
    totals: Mapping[str, str] = field(default_factory=dict)
    """For each of its fields that holds a sum, the records' field that is added up."""

    def __post_init__(self) -> None:
        names = {each.name for each in self.layout.schema.fields}
        for name in filter(None, [self.count, *self.totals]):
            if name not in names:
                raise DefinitionError(f"{self.layout.record.__name__} has no field {name} to check the file against.")


class ControlledReader(FileReader):
    """A reader of lines, of which the first and the last may be controls."""

    header: Any = None
    """The header record of the file at hand, for a processor to consult."""

    def __init__(self, files: Files, record: type, options: ReadOptions, **controls: Control | None) -> None:
        super().__init__(files, record, options)
        self.controls = {role: control for role, control in controls.items() if control}
        # Reading ahead into the next file would change the header under the processor.
        if "header" in self.controls or any(each.layout.schema.runs_job_code for each in self.controls.values()):
            self.reads_ahead = False

    def check_totals(self, schemas: Sequence[Schema]) -> None:
        numbers = {
            each.name for schema in schemas for each in schema.fields if isinstance(each.kind, Number | Scaled | Custom)
        }
        for control in self.controls.values():
            for name in control.totals.values():
                if name not in numbers:
                    raise DefinitionError(f"The records have no number field {name} to add up. Correct totals=.")

    def reading(self, index: int, saved: Any) -> Reading:
        if not self.controls:
            return super().reading(index, saved)
        reading = ControlledReading(self.cursor, self.input_files[index], self._context, saved, self.controls)
        try:
            self.header = reading.record("header") if "header" in self.controls else None
        except BaseException:
            reading.close()
            raise
        return reading


class ControlledReading(Reading):
    """Adds up the records, bad ones included, and fails at the end of the file if a control says otherwise."""

    cursor: LineCursor

    def __init__(
        self, cursor: CursorMaker, file: InputFile, context: OpenContext, saved: Any, controls: Mapping[str, Control]
    ) -> None:
        super().__init__(cursor, file, context, saved)
        self.controls = controls
        summed = {name: "0" for control in controls.values() for name in control.totals.values()}
        self.tally: dict[str, Any] = (
            saved["tally"] if saved else {"records": 0, "lines": 0, "sums": summed, "unread": 0}
        )

    def take(self, size: int) -> FileRows:
        rows = super().take(size)
        self._add(len(rows.lines), self.cursor.lines_of(rows))
        if self.cursor.finished:
            for role in self.controls:
                self._verify(role, rows)
        return rows

    def checkpoint(self) -> dict[str, Any]:
        return super().checkpoint() | {"tally": self.tally}

    def record(self, role: str) -> Any:
        """The header or the trailer."""
        control, (line, text) = self.controls[role], self.cursor.control_line(role)
        if not text or not text.startswith(control.prefix):
            where = "start" if role == "header" else "end"
            prefix = f", a line that starts with {quoted(control.prefix)}" if control.prefix else ""
            problem = f"The file does not {where} with its {role}{prefix}. It may be cut short. {CURE}"
            raise BadFile(self.cursor.name, problem, line=line, cause=f"Missing {role}")
        schema = control.layout.schema
        try:
            cells = control.layout.split(text, self.cursor.options)
        except BadRecord as error:
            record = error
        else:
            [record] = convert(
                schema, [[cell] for cell in cells], lambda each: replace(self.notation(schema, each), mixed=True)
            )
        if isinstance(record, BadRecord):
            problem = f"The {role} cannot be read: {record} {CURE}"
            raise BadFile(self.cursor.name, problem, line=line, cause=f"Unreadable {role}")
        return record

    def _add(self, records: int, lines: FileRows) -> None:
        sums, unread = dict(self.tally["sums"]), len(lines.unsplit)
        for schema, _, columns in lines.tables:
            for each, cells in zip(schema.fields, columns, strict=True):
                if each.name in sums:
                    alone = Schema((each,), lambda value: value, schema.name)
                    values = [
                        value for value in convert(alone, [cells], partial(self.notation, schema)) if value is not None
                    ]
                    amounts = [Decimal(str(value)) for value in values if not isinstance(value, BadRecord)]
                    sums[each.name] = str(reduce(EXACT.add, amounts, Decimal(sums[each.name])))
                    unread += len(values) - len(amounts)
        self.tally = {
            "records": self.tally["records"] + records,
            "lines": self.tally["lines"] + len(lines.lines),
            "sums": sums,
            "unread": self.tally["unread"] + unread,
        }

    def _verify(self, role: str, rows: FileRows) -> None:
        control, record, line = self.controls[role], self.record(role), self.cursor.control_line(role)[0]
        if control.count:
            found = self.tally["records" if control.counts == "records" else "lines"]
            found += len(self.controls) if control.counts == "all lines" else 0
            if (stated := getattr(record, control.count)) != found:
                what = control.counts.removeprefix("all ")
                problem = f"The {role} counts {stated} {what}, but the file has {found}. {self._cure(rows)}"
                raise BadFile(self.cursor.name, problem, line=line, cause="Control count does not match")
        for name, summed in control.totals.items():
            stated, total = getattr(record, name), Decimal(self.tally["sums"][summed])
            if stated is None or Decimal(str(stated)) != total:
                unread = f", leaving out {self.tally['unread']:,} that cannot be read" if self.tally["unread"] else ""
                problem = (
                    f"The {role}'s {name} is {stated}, but the values of {summed} add up to {total}{unread}. "
                    f"{self._cure(rows)}"
                )
                raise BadFile(self.cursor.name, problem, line=line, cause="Control total does not match")

    def _cure(self, rows: FileRows) -> str:
        """The last rows never reach the step, so a bad one among them, the likely cause, is named here."""
        for line, record in zip(rows.lines, self.convert(rows), strict=True):
            if isinstance(record, BadRecord):
                return f"Line {line:,} is bad: {record} {CURE}"
        return CURE
