"""A workbook's sheets and their rows. It is opened only once it is known to fit in memory."""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from jobs.connectors.excel.sheet_parts import HiddenFacts, Place, SheetTooLarge, inspect
from jobs.definition.errors import BadFile
from jobs.files.reading.header import TopRow
from jobs.files.reading.source import Source, wrong_format
from jobs.records import limits

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

CURE = "Save the sheet as CSV, or split the workbook."
NO_RESULT = "#NO-RESULT!"
"""Stands in the cell of a formula whose result was never saved."""


class Workbook:
    """Keeps the sheet that was last asked for."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._book, self._hidden = _open(source)
        self.sheet_names = self._book.sheet_names
        self.tops: dict[str, list[TopRow]] = {}
        """The first rows of each sheet that has been searched for a header."""
        self._loaded: dict[str, CalamineSheet] = {}

    def visible_sheets(self) -> list[str]:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [each.name for each in self._book.sheets_metadata if (each.typ, each.visible) == shown]
        if not names:
            raise self.source.empty("a sheet that is not hidden")
        return names

    def rows(self, name: str) -> Iterator[list[Any]]:
        sheet = self._sheet(name)
        if not (sheet.start and sheet.end):
            return iter(())
        merged = self._hidden.merged[name] if self._hidden.is_ods else sheet.merged_cell_ranges
        rows: Iterator[list[Any]] = iter(sheet.iter_rows(preserve_errors=True))
        first_column = sheet.start[1]
        if places := self._hidden.without_result[name]:
            first_column = min(first_column, *(column for _, column in places))
            rows = _with_no_results(rows, places, first_column, sheet.start[1], sheet.end[1])
        return _filled_down(rows, merged, first_column) if merged else rows

    def height(self, name: str) -> int:
        return (self._sheet(name).end or (0, 0))[0] + 1

    def _sheet(self, name: str) -> "CalamineSheet":
        from python_calamine import CalamineError

        if name not in self._loaded:
            self._loaded.clear()
            try:
                self._loaded[name] = self._book.get_sheet_by_name(name, load_merged_cells=not self._hidden.is_ods)
            except CalamineError as error:
                raise _unreadable(self.source) from error
        return self._loaded[name]


def _with_no_results(
    rows: Iterator[list[Any]], places: list[Place], first: int, first_filled: int, last_filled: int
) -> Iterator[list[Any]]:
    """Such a cell counts as empty, so it may lie outside the rows and columns that have values."""
    by_line = defaultdict(list)
    for line, column in places:
        by_line[line].append(column - first)
    width = max(last_filled, *(column for _, column in places)) + 1 - first
    for line, filled in zip_longest(range(max(by_line) + 1), rows):
        row = [""] * (first_filled - first) + (filled or [])
        row += [""] * (width - len(row))
        for column in by_line.get(line, ()):
            row[column] = NO_RESULT
        yield row


def _filled_down(rows: Iterator[list[Any]], merged: Iterable[tuple[Place, Place]], first: int) -> Iterator[list[Any]]:
    """A merged cell gives its value to each row that it spans, unless that row has nothing of its own."""
    starting = defaultdict(list)
    for (top, column), (bottom, _) in merged:
        starting[top].append((column - first, bottom))
    spanning: dict[int, tuple[int, Any]] = {}
    for line, row in enumerate(rows):
        spanning = {column: span for column, span in spanning.items() if span[0] >= line}
        if spanning and any(cell != "" for column, cell in enumerate(row) if column not in spanning):
            row[:] = [spanning[column][1] if column in spanning else cell for column, cell in enumerate(row)]
        spanning |= {column: (end, row[column]) for column, end in starting.get(line, ()) if 0 <= column < len(row)}
        yield row


def _open(source: Source) -> tuple["CalamineWorkbook", HiddenFacts]:
    from python_calamine import CalamineError, CalamineWorkbook

    data = source.bytes.read(limits.WORKBOOK_SIZE + 1) if source.size <= limits.WORKBOOK_SIZE else None
    if data is None or len(data) > limits.WORKBOOK_SIZE:
        raise _too_large(source, f"is larger than the limit of {limits.WORKBOOK_SIZE // limits.MB} MB")
    if not data:
        raise source.empty("a sheet with a header")
    if not data.startswith((b"PK", b"\xd0\xcf\x11\xe0")):
        raise wrong_format(source.name, "not a workbook", "an Excel workbook")
    try:
        hidden = _inspect(source, zipfile.ZipFile(io.BytesIO(data))) if data.startswith(b"PK") else HiddenFacts()
        return CalamineWorkbook.from_filelike(io.BytesIO(data)), hidden
    except SheetTooLarge:
        how = f"has a sheet whose values span more than the limit of {limits.SHEET_CELLS:,} cells"
        raise _too_large(source, how) from None
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise _unreadable(source) from error


def _unreadable(source: Source) -> BadFile:
    problem = "The workbook is cut short, damaged or has a password. Open it in Excel and save it again, with none."
    return BadFile(source.name, problem, cause="Truncated or damaged file")


def _too_large(source: Source, how: str) -> BadFile:
    return BadFile(source.name, f"The workbook {how}. {CURE}", cause="Workbook too large")


def _inspect(source: Source, archive: zipfile.ZipFile) -> HiddenFacts:
    if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_UNPACKED_SIZE:
        raise _too_large(source, f"unpacks to more than the limit of {limits.WORKBOOK_UNPACKED_SIZE // limits.MB} MB")
    if (hidden := inspect(archive)) is None:
        raise wrong_format(
            source.name, "another kind of document or archive", "a workbook (.xlsx, .xlsb, .xls or .ods)"
        )
    return hidden
