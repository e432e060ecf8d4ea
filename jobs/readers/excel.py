"""Excel workbooks."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Unpack

from jobs.definition.errors import BadFile
from jobs.definition.files import ReadOptions
from jobs.readers.cursor import Cursor, Row, Rows
from jobs.readers.files import FileReader, Files, Options
from jobs.readers.header import SEARCH, Heading, choose_header, fit, listing, match_header, wanted_header
from jobs.readers.layouts import pick
from jobs.readers.source import Source
from jobs.readers.workbook import Workbook
from jobs.records.schema import Schema
from jobs.records.text import quoted, text_of

ALL = "*"


class ExcelReader(FileReader):
    """`sheet` is a name, several names, or "*" for all. Without it, the one sheet that has the columns is read."""

    def __init__(
        self, file: Files, record: type = dict, *, sheet: str | Sequence[str] = (), **options: Unpack[Options]
    ) -> None:
        super().__init__(file, record, ReadOptions(**options))
        self.sheets = [sheet] if isinstance(sheet, str) else list(sheet)
        self._workbook: Workbook | None = None

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "sheet": self.sheets}

    def cursor(self, source: Source) -> "ExcelCursor":
        # A look ahead takes a cursor of its own, which must not load the workbook again.
        if self._workbook is None or self._workbook.source.file is not source.file:
            self._workbook = Workbook(source)
        chosen = [source.options.sheet] if source.options.sheet else self.sheets
        return ExcelCursor(source, self._workbook, self.schema, chosen)

    def close(self) -> None:
        super().close()
        self._workbook = None


class ExcelCursor(Cursor[list[Any]]):
    """A row's line is its number in the sheet. Where several sheets are read, a batch is from one and names it."""

    mixed = True

    def __init__(self, source: Source, workbook: Workbook, schema: Schema | None, chosen: Sequence[str]) -> None:
        super().__init__(source, schema)
        self.workbook = workbook
        self.sheets = self._named(chosen) if chosen else [self._the_only_one()]
        self.has_header = False
        self._enter(0)

    def take(self, size: int) -> Rows:
        while True:
            rows = super().take(size)
            more_sheets = self.sheet + 1 < len(self.sheets)
            self.finished = self.finished and not more_sheets
            if rows.lines or not more_sheets:
                break
            self._enter(self.sheet + 1)
        if not self.has_header:
            raise self.source.empty(wanted_header(self.schema))
        return rows

    def frame(self) -> tuple[int, list[Any], int] | None:
        for row in self.rows:
            self.line += 1
            texts = [cell for cell in row if type(cell) is str]
            if len(texts) < len(row) or "".join(texts).strip():
                return self.line, row, sum(map(len, texts)) + 8 * len(row)
        return None

    def split(self, raw: list[Any]) -> Row:
        return self.sheet_schema, [
            value if value is None or (type(value) is str and not field.kind.is_json) else field.cell(_as_shown(value))
            for field, value in zip(self.sheet_schema.fields, pick(self.places, raw), strict=True)
        ]

    def position(self) -> Any:
        return [self.sheet, self.line]

    def seek(self, position: Any) -> None:
        sheet, line = position
        self._enter(sheet)
        self._skip_to(line)

    def progress(self) -> float:
        return (self.sheet + self.line / max(self.height, self.line, 1)) / len(self.sheets)

    def _enter(self, index: int) -> None:
        self.sheet, name = index, self.sheets[index]
        self.name = f"{self.source.name}, sheet {quoted(name)}" if len(self.sheets) > 1 else self.source.name
        heading = self._heading(name)
        self.rows, self.line = self.workbook.rows(name), 0
        self.height = self.workbook.height(name)
        if heading:
            cure = ", or set the file's sheet option" if len(self.workbook.sheet_names) > 1 else ""
            self.sheet_schema, self.places = match_header(self.name, self.schema, heading, cure)
            self.has_header = True
            self._skip_to(heading.line)

    def _skip_to(self, line: int) -> None:
        for _ in islice(self.rows, line - self.line):
            self.line += 1

    def _heading(self, name: str) -> Heading | None:
        rows = enumerate(self.workbook.rows(name), 1)
        headings = (Heading(line, [text_of(_as_shown(cell)) for cell in row]) for line, row in rows)
        return choose_header(self.schema, islice((each for each in headings if each.filled), SEARCH))

    def _named(self, chosen: Sequence[str]) -> list[str]:
        if list(chosen) == [ALL]:
            return self.workbook.visible_sheets()
        names = {name.strip().casefold(): name for name in self.workbook.sheet_names}
        for name in chosen:
            if name.strip().casefold() not in names:
                problem = (
                    f"It has no sheet {quoted(name)}. Set the file's sheet option to one of {listing(names.values())}."
                )
                raise BadFile(self.name, problem, cause="Missing sheet")
        return [names[name.strip().casefold()] for name in chosen]

    def _the_only_one(self) -> str:
        headings = {name: heading for name in self.workbook.visible_sheets() if (heading := self._heading(name))}
        if not headings:
            raise self.source.empty(wanted_header(self.schema))
        fits = {name: fit(self.schema, heading) if self.schema else (True, 0) for name, heading in headings.items()}
        if len(fitting := [name for name, (whole, _) in fits.items() if whole]) > 1:
            problem = (
                f"The sheets {listing(fitting)} all have the columns. "
                f"Set the file's sheet option to one of them, or to {ALL} to read every sheet."
            )
            raise BadFile(self.name, problem, cause="Several sheets fit")
        return max(fits, key=fits.__getitem__)


def _as_shown(cell: Any) -> Any:
    """Excel stores every number as a float, and shows 15 digits of it. An error is its text, such as #N/A."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else float(f"{cell:.15g}")
    return cell if type(cell) is str else getattr(cell, "value", cell)
