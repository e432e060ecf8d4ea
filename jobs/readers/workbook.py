"""A workbook's sheets and their rows. It is opened only once it is known to fit in memory."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from jobs.definition.errors import BadFile
from jobs.readers import limits
from jobs.readers.source import Source, wrong_format

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

CURE = "Save the sheet as CSV, or split the workbook."
PREFIX = re.compile(rb"<\w+:")
# A cell that is only formatted closes itself, and takes no room.
FILLED_CELL = re.compile(rb"""<c\s(?:[^<>]*?\s)??r\s*+=\s*+["']([A-Za-z]++)(\d{1,10}+)["'][^<>]*+(?<!/)>(?!</)""")
UNPLACED_CELL = re.compile(rb"<c(?! r=)(?:>|\s(?![^<>]*\br\s*=)[^<>]*>)")
CELL = re.compile(rb"<c[\s/>]")
ROW = re.compile(rb"""<row\b(?:[^<>]*?\br\s*=\s*["'](\d{1,10}))?""")


class Workbook:
    """Keeps the sheet that was last asked for."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._book = _open(source)
        self.sheet_names = self._book.sheet_names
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
        return iter(sheet.iter_rows(preserve_errors=True) if sheet.start else ())

    def height(self, name: str) -> int:
        return (self._sheet(name).end or (0, 0))[0] + 1

    def _sheet(self, name: str) -> "CalamineSheet":
        from python_calamine import CalamineError

        if name not in self._loaded:
            self._loaded.clear()
            try:
                self._loaded[name] = self._book.get_sheet_by_name(name, load_merged_cells=False)
            except CalamineError as error:
                raise _unreadable(self.source) from error
        return self._loaded[name]


def _open(source: Source) -> "CalamineWorkbook":
    from python_calamine import CalamineError, CalamineWorkbook

    data = source.bytes.read(limits.WORKBOOK_SIZE + 1) if source.size <= limits.WORKBOOK_SIZE else None
    if data is None or len(data) > limits.WORKBOOK_SIZE:
        raise _too_large(source, f"is larger than the limit of {limits.WORKBOOK_SIZE // limits.MB} MB")
    if not data:
        raise source.empty("a sheet with a header")
    if not data.startswith((b"PK", b"\xd0\xcf\x11\xe0")):
        raise wrong_format(source.name, "not a workbook", "an Excel workbook")
    try:
        if data.startswith(b"PK"):
            _check_size(source, zipfile.ZipFile(io.BytesIO(data)))
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise _unreadable(source) from error


def _unreadable(source: Source) -> BadFile:
    problem = "The workbook is cut short, damaged or has a password. Open it in Excel and save it again, with none."
    return BadFile(source.name, problem, cause="Truncated or damaged file")


def _too_large(source: Source, how: str) -> BadFile:
    return BadFile(source.name, f"The workbook {how}. {CURE}", cause="Workbook too large")


def _check_size(source: Source, archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_UNPACKED_SIZE:
        raise _too_large(source, f"unpacks to more than the limit of {limits.WORKBOOK_UNPACKED_SIZE // limits.MB} MB")
    if "xl/workbook.xml" not in map(str.lower, archive.namelist()):
        raise wrong_format(source.name, "another kind of document or archive", "an Excel workbook (.xlsx or .xls)")
    for member in archive.infolist():
        with archive.open(member) as part:
            # A sheet is held as a full rectangle, so one value in a far corner would take gigabytes.
            if any(area > limits.SHEET_CELLS for area in _areas(part)):
                limit = f"{limits.SHEET_CELLS:,} cells"
                raise _too_large(source, f"has a sheet whose values span more than the limit of {limit}")


def _areas(part: IO[bytes]) -> Iterator[int]:
    """The rectangle that a sheet's values span, as it grows."""
    rows = columns = row = 0
    for block in _blocks(part):
        if cells := FILLED_CELL.findall(block):
            letters, numbers = zip(*cells, strict=True)
            rows = max(rows, *map(int, set(numbers)))
            columns = max(columns, *map(_column_number, set(letters)))
        for number in ROW.findall(block):
            row = int(number) if number else row + 1
        # Some programs give a cell no reference, and it then follows the one before.
        if UNPLACED_CELL.search(block):
            rows = max(rows, row)
            columns = max(columns, *(len(CELL.findall(each)) for each in ROW.split(block)[::2]))
        yield rows * columns


def _blocks(part: IO[bytes]) -> Iterator[bytes]:
    """They overlap, so that no tag is missed. Tags lose any prefix, since a pattern with a fixed start is quicker."""
    tail = b""
    while data := part.read(limits.MB):
        block, tail = tail + data, data[-500:]
        yield PREFIX.sub(b"<", block) if b":c" in block or b":row" in block else block


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:8].upper())))
