"""The rejects as an Excel workbook. Every cell is text, which a spreadsheet leaves alone."""

import re
import tempfile
from contextlib import ExitStack
from itertools import chain
from typing import IO

from django.conf import settings

from jobs.connectors.excel.writer import LONGEST_TEXT
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Refusal
from jobs.records import limits
from jobs.repair.rejects import EXPLANATION, Rejects
from jobs.repair.selection import Selection
from jobs.repair.visible import shown

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
NOT_SHOWN = "(a cell cannot hold this value; it stays as it is unless you replace this text)"
TEXT_FORMAT = 49

# A workbook is read whole when it comes back. These keep that small, and the sheet well within Excel's rows.
MOST_CELLS = 1_000_000
MOST_TEXT = 40 * limits.MB

# XlsxWriter takes text in <r> for its own markup. Both it and LibreOffice spoil _x0041_x0042_, though not _x0041_.
LIKE_MARKUP = re.compile(r"\A<r>.*</r>\Z|(?:_x[0-9A-Fa-f]{1,4}){2}_", re.DOTALL)


def rejects_workbook(actor: Actor, selection: Selection) -> IO[bytes]:
    """A temporary file, for the caller to close."""
    actor.require(Permission.VIEW_RECORDS)
    execution = actor.execution(selection.execution.pk)
    count = selection.count()
    _check_cells(count, len(EXPLANATION))  # Before the records are searched for their fields.
    rejects = Rejects(selection)
    _check_cells(count, len(rejects.headings))
    if len(rejects.headings) > limits.COLUMNS or NOT_SHOWN in map(cell_text, rejects.headings):
        raise _too_large(
            f"have more fields than a sheet's {limits.COLUMNS:,} columns, or one whose name a cell cannot hold"
        )
    with ExitStack() as unless_done:
        file = unless_done.enter_context(tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))
        _write(rejects, file)
        file.seek(0)
        actor.audit("download rejects", execution)
        unless_done.pop_all()
    return file


def cell_text(value: str) -> str:
    text = shown(value)
    is_too_long = len(text) > LONGEST_TEXT // 2 and len(text.encode("utf-16-le")) // 2 > LONGEST_TEXT
    return NOT_SHOWN if is_too_long or LIKE_MARKUP.search(text) else text


def _write(rejects: Rejects, file: IO[bytes]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": settings.FILE_UPLOAD_TEMP_DIR}) as workbook:
        text, bold = (workbook.add_format({"num_format": TEXT_FORMAT, "bold": is_bold}) for is_bold in (False, True))
        sheet, last = workbook.add_worksheet("Rejects"), len(rejects.headings) - 1
        # With the format on whole columns, what is typed into an empty cell is text too.
        sheet.set_column(0, last - 1, 18, text)
        sheet.set_column(last, last, 80, text)
        sheet.freeze_panes(1, 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})  # Excel would offer to convert them.
        size = 0
        for number, row in enumerate(chain([rejects.headings], chain.from_iterable(rejects.pages()))):
            cells = list(map(cell_text, row))
            if (size := size + len("".join(cells).encode())) > MOST_TEXT:
                raise _too_large(f"hold more than the {MOST_TEXT // limits.MB} MB of text that a workbook may")
            for column, cell in enumerate(cells):
                if cell:
                    sheet.write_string(number, column, cell, text if number else bold)


def _check_cells(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise _too_large(f"would fill more than the {MOST_CELLS:,} cells that a workbook may have")


def _too_large(how: str) -> Refusal:
    return Refusal(f"These records {how}. Download them as CSV, or choose fewer.", code="too_many_records")
