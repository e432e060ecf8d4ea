"""The row that names a table's columns, matched to a record's fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jobs.definition.errors import BadFile, BadRecord
from jobs.records import limits
from jobs.records.fields import positions
from jobs.records.report import FileReport
from jobs.records.schema import Schema, schema_of_names
from jobs.records.text import listing, quoted

FIGURES = b"0123456789 +-.,/:"


@dataclass(frozen=True)
class TopRow:
    """A row near the top of a table, which may be a title, the header or a record."""

    line: int
    cells: Sequence[str]
    height: int = 1

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    def has_value(self, place: int) -> bool:
        return place < len(self.cells) and bool(self.cells[place].strip())


def wanted_header(schema: Schema | None) -> str:
    return f"a header with the columns {listing(field.column for field in schema.fields)}" if schema else "a header"


def fit(schema: Schema, cells: Sequence[str]) -> tuple[bool, int]:
    """Whether the row names every field that has no default, and how many fields it names."""
    found = positions(schema.fields, cells[: limits.COLUMNS])
    count = sum(map(bool, found))
    return bool(count) and all(at or field.default for field, at in zip(schema.fields, found, strict=True)), count


class Header:
    """`below` are the rows that follow it at the top. `read_option` may help if a column is missing."""

    def __init__(
        self, file: str, schema: Schema | None, row: TopRow, below: Sequence[TopRow], read_option: str
    ) -> None:
        self.file, self.row, self._is_typed = file, row, schema is not None
        if len(row.cells) > limits.COLUMNS:
            problem = f"It has more than the limit of {limits.COLUMNS:,} columns. Export only those that the job needs."
            raise BadFile(file, problem, line=row.line, cause="Too many columns")
        self._headings = [cell.strip() for cell in row.cells]
        self.names = {
            place: heading or f"column_{place + 1}"
            for place, heading in enumerate(self._headings)
            if heading or any(each.has_value(place) for each in below)
        }
        """The columns by position. One with no heading counts if it has values."""
        self.schema = schema or schema_of_names(tuple(self.names.values()))
        self.places = self._match(read_option)
        self.vacant = [] if schema else [place for place in range(len(row.cells)) if place not in self.names]
        """The columns in which a value would be lost."""
        used = [(field, at) for field, at in zip(self.schema.fields, self.places, strict=True) if at is not None]
        needed = [at for field, at in used if not field.default] or [at for _, at in used]
        self._needed = {self._headings[at].casefold() for at in needed} - {""}
        words = sorted({word for heading in self._needed for word in re.findall(r"\w+", heading)}, key=len)[-3:]
        self._longest = words[-1] if words else ""
        self._words = [re.compile(rf"{word}(?<!\w{word})(?!\w)") for word in words]
        self._has_figures = any(_is_figures([heading]) for heading in row.filled)
        for each in below:
            self._refuse_another(each.cells, each.line)

    def describe(self, report: FileReport) -> None:
        pairs = list(zip(self.schema.fields, self.places, strict=True))
        used = set(self.places)
        report.header_line, report.takes_all = self.row.line, not self._is_typed
        report.columns = {field.name: self.names[at] for field, at in pairs if at is not None}
        report.absent = [field.name for field, at in pairs if at is None]
        report.unused = [name for place, name in self.names.items() if place not in used]

    def may_recur_in(self, text: str) -> bool:
        """A quick test, before `refuse_header`."""
        text = text.casefold()
        return self._longest in text and all(word.search(text) for word in self._words)

    def may_recur_among(self, lines: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
        """The same for many rows. A column of nothing but numbers or dates shows at once that none is a header."""
        if not self._has_figures and any(map(_is_figures, columns)):
            return False
        return self.may_recur_in("".join(lines)) and any(map(self.may_recur_in, lines))

    def refuse_header(self, cells: Sequence[str], line: int) -> None:
        """Raise if a row is this header again, or another one."""
        if len(self.row.filled) > 1 and self._is_repeated_by(cells):
            raise BadRecord("The line repeats the header.", cause="Repeated header")
        self._refuse_another(cells, line)

    def refuse_stray_value(self, cells: Sequence[str]) -> None:
        for place in self.vacant:
            if place < len(cells) and cells[place].strip():
                message = f"It has a value in column {place + 1:,}, which has no heading."
                raise BadRecord(message, cause="Too many fields")

    def _is_repeated_by(self, cells: Sequence[str]) -> bool:
        return _without_padding(cells) == _without_padding(self._headings)

    def _refuse_another(self, cells: Sequence[str], line: int) -> None:
        """The rows below it would be read by the wrong columns. A row of mere numbers is no header."""
        if not self._needed <= set(map(str.casefold, map(str.strip, cells))) or self._is_repeated_by(cells):
            return
        if any(map(str.isalpha, "".join(self._needed))) and fit(self.schema, cells)[1] > 1:
            problem = (
                f"This is a second header, with other columns than the one on line {self.row.line:,}. Split the file "
                "here. If all that stands above it is titles, set the file's header_line option to this line."
            )
            raise BadFile(self.file, problem, line=line, cause="Two headers", read_option="header_line")

    def _match(self, read_option: str) -> list[int | None]:
        fields, places, names = self.schema.fields, list(self.names), list(self.names.values())
        found = list(zip(fields, positions(fields, names), strict=True))
        missing = [field.column for field, at in found if not at and not field.default]
        if missing := missing or ([] if any(at for _, at in found) else [fields[0].column]):
            which = f"The column {listing(missing)} is" if len(missing) == 1 else f"The columns {listing(missing)} are"
            cure = f", or set the file's {read_option} option" if read_option else ""
            problem = f"{which} missing. The file has {listing(self.row.filled)}. Add or rename what is missing{cure}."
            raise BadFile(self.file, problem, line=self.row.line, cause="Missing column", read_option=read_option)
        for field, at in found:
            if len(at) > 1:
                problem = (
                    f"The columns {listing(names[each] for each in at)} all stand for {quoted(field.name)}. "
                    "Keep one, and rename or remove the rest."
                )
                raise BadFile(self.file, problem, line=self.row.line, cause="Two columns for one field")
        return [places[at[0]] if at else None for _, at in found]


def _is_figures(cells: Sequence[str]) -> bool:
    return cells[0][:1].isdigit() and all(cells) and not "".join(cells).encode().translate(None, FIGURES)


def _without_padding(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
