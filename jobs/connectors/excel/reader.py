"""Excel workbooks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Unpack

from jobs.connectors.excel.workbook import NO_RESULT, Workbook
from jobs.definition.errors import BadFile, BadRecord
from jobs.files.reading.cursor import Cursor, FileRows, LineTally, Row
from jobs.files.reading.header import Header, TopRow, fit, wanted_header
from jobs.files.reading.header_search import SEARCH, best_fitting, find_header
from jobs.files.reading.layouts import pick
from jobs.files.reading.reader import FileReader, Files, Options, fixed_options
from jobs.files.reading.source import Source
from jobs.records.fields import Field
from jobs.records.kinds import TextKind
from jobs.records.numbers import Whole
from jobs.records.report import FileReport
from jobs.records.schema import Schema
from jobs.records.text import listing, quoted, text_of

ALL = "*"
LARGEST_EXACT = 2**53
ROUNDED = "#ROUNDED! "
FAULTS = {
    NO_RESULT: ("is a formula with no saved result", "Open the workbook in a spreadsheet, and save it."),
    ROUNDED: ("has more digits than a number cell keeps", "Enter it as text."),
}
"""How the text of a cell whose value is not known starts. It stays so in a skipped record until that is corrected."""


class ExcelReader(FileReader):
    """`sheet` is a name, several names, or "*" for all. Without it, the one sheet that has the columns is read."""

    def __init__(
        self,
        file: Files,
        record: type = dict,
        *,
        sheet: str | Sequence[str] = (),
        header_line: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(file, record, fixed_options(options, header_line=header_line))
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

    has_typed_numbers = True

    def __init__(self, source: Source, workbook: Workbook, schema: Schema | None, chosen: Sequence[str]) -> None:
        super().__init__(source, schema)
        self.workbook = workbook
        self.sheets = self._named(chosen) if chosen else [self._the_only_one()]
        self.has_header = False
        self.accounts = []
        self._enter(0)

    def take(self, size: int) -> FileRows:
        while True:
            rows = super().take(size)
            more_sheets = self.sheet + 1 < len(self.sheets)
            self.finished = self.finished and not more_sheets
            if rows.lines or not more_sheets:
                break
            self.close_account()
            self._enter(self.sheet + 1)
        if not self.has_header:
            raise self.source.empty(wanted_header(self.schema))
        return rows

    def frame(self) -> tuple[int, list[Any], int] | None:
        for row in self.rows:
            self.line += 1
            texts = [cell for cell in row if type(cell) is str]
            self.text = " ".join(texts)
            if len(texts) < len(row) or self.text.strip():
                return self.line, row, len(self.text) + 8 * len(row)
            self.account.passed["blank"] += 1
        return None

    def split(self, raw: list[Any]) -> Row:
        if self.header.may_recur_in(self.text):
            self.header.refuse_header(_texts(raw), self.line)
        if self.header.vacant:
            self.header.refuse_stray_value(_texts(raw))
        row = self._row(raw)
        if NO_RESULT in self.text or self._has_rounded:
            _refuse_unknown_values(row)
        return row

    def fields_of_unsplit(self, raw: list[Any]) -> Mapping[str, str]:
        stray = {f"column_{at + 1}": text for at in self.header.vacant if (text := _texts(raw)[at]).strip()}
        return self.fields_of(self._row(raw)) | stray

    def row_of(self, fields: Mapping[str, str]) -> Row:
        """What made a row bad does so again until it is corrected."""
        _refuse_unknown_values(row := super().row_of(fields))
        if len(fields) > 1 and self.account.report.columns == {name: text.strip() for name, text in fields.items()}:
            raise BadRecord("The line repeats the header.", cause="Repeated header")
        return row

    def close_account(self) -> None:
        self.account.close(self.line)

    def all_columns(self) -> Iterator[FileReport]:
        yield self.account.report
        for index in range(1, len(self.sheets)):
            self._enter(index)
            yield self.account.report

    def position(self) -> Any:
        return [self.sheet, self.line]

    def seek(self, position: Any) -> None:
        sheet, line = position
        self.accounts = []
        self._enter(sheet)
        self._skip_to(line)

    def progress(self) -> float:
        return (self.sheet + self.line / max(self.height, self.line, 1)) / len(self.sheets)

    def _enter(self, index: int) -> None:
        self.sheet, name = index, self.sheets[index]
        self.name = f"{self.source.name}, sheet {quoted(name)}" if len(self.sheets) > 1 else self.source.name
        self.accounts.append(LineTally(FileReport(self.source.name, sheet=name)))
        self.rows, self.line = self.workbook.rows(name), 0
        self.height = self.workbook.height(name)
        if not (top := self._top_rows(name)):
            return
        option = "sheet" if len(self.workbook.sheet_names) > 1 else ""
        self.header: Header = find_header(
            self.name, self.schema, top, self.source.options.header_line, lambda _: option
        )
        self.header.describe(self.account.report)
        self.has_header = True
        self._skip_to(self.header.row.line)
        titles = [row for row in top if row.line < self.line]
        for title in titles:
            self.account.add_title(title.line, ", ".join(title.filled))
        self.account.passed.update(header=1, blank=self.line - 1 - len(titles))

    def _row(self, raw: list[Any]) -> Row:
        schema, self._has_rounded = self.header.schema, False
        return schema, [
            value if value is None or (type(value) is str and not field.kind.is_json) else self._cell(field, value)
            for field, value in zip(schema.fields, pick(self.header.places, raw), strict=True)
        ]

    def _cell(self, field: Field, value: Any) -> str | None:
        if type(value) is float and abs(value) >= LARGEST_EXACT and isinstance(field.kind, TextKind | Whole):
            self._has_rounded = True
            return f"{ROUNDED}{value:.0f}"
        return value if value == NO_RESULT else field.cell(_as_shown(value))

    def _skip_to(self, line: int) -> None:
        for _ in islice(self.rows, line - self.line):
            self.line += 1

    def _top_rows(self, name: str) -> list[TopRow]:
        if name not in self.workbook.tops:
            rows = (TopRow(line, _texts(row)) for line, row in enumerate(self.workbook.rows(name), 1))
            self.workbook.tops[name] = list(islice((row for row in rows if row.filled), SEARCH))
        return self.workbook.tops[name]

    def _named(self, chosen: Sequence[str]) -> list[str]:
        if list(chosen) == [ALL]:
            return self.workbook.visible_sheets()
        names = {name.strip().casefold(): name for name in self.workbook.sheet_names}
        for name in chosen:
            if name.strip().casefold() not in names:
                problem = (
                    f"It has no sheet {quoted(name)}. Set the file's sheet option to one of {listing(names.values())}."
                )
                raise BadFile(self.name, problem, cause="Missing sheet", read_option="sheet")
        return [names[name.strip().casefold()] for name in chosen]

    def _the_only_one(self) -> str:
        schema, tops = self.schema, {name: self._top_rows(name) for name in self.workbook.visible_sheets()}
        fits = {
            name: fit(schema, top[best_fitting(schema, top)].cells) if schema else (True, 0)
            for name, top in tops.items()
            if top
        }
        if not fits:
            raise self.source.empty(wanted_header(schema))
        if len(fitting := [name for name, (whole, _) in fits.items() if whole]) > 1:
            problem = (
                f"The sheets {listing(fitting)} all have the columns. "
                f"Set the file's sheet option to one of them, or to {ALL} to read every sheet."
            )
            raise BadFile(self.name, problem, cause="Several sheets fit", read_option="sheet")
        return max(fits, key=fits.__getitem__)


def _refuse_unknown_values(row: Row) -> None:
    for field, cell in zip(row[0].fields, row[1], strict=True):
        for start, (problem, cure) in FAULTS.items():
            if cell and cell.startswith(start):
                raise BadRecord(f"{field.name} {problem}. {cure}", field=field.name, cause=f"{field.name} {problem}")


def _texts(row: list[Any]) -> list[str]:
    return [cell if type(cell) is str else text_of(_as_shown(cell)) for cell in row]


def _as_shown(cell: Any) -> Any:
    """Every number is stored as a float. Past 15 digits, a fraction has only the noise of arithmetic.

    An error is its text, such as #N/A.
    """
    if type(cell) is not float:
        return cell if type(cell) is str else getattr(cell, "value", cell)
    if abs(cell) < 1e13 and not cell.is_integer():
        cell = float(f"{cell:.15g}")
    return int(cell) if cell.is_integer() and abs(cell) < LARGEST_EXACT else cell
