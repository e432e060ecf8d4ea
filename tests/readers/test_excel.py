from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest

from jobs.readers import ExcelReader
from jobs.readers.workbook import Workbook
from tests.readers.support import ANN, BO, Bad, Person, entries, file_of, numbered, records, refusal, workbook_of

XLS = Path(__file__).with_name("generated.xls").read_bytes()
HEADER = ["First Name", "Age", "Email"]
NORTH, SOUTH = [HEADER, ["Ann", 31, "a@x.org"]], [HEADER[::-1], ["b@x.org", 42, "Bo"]]


@dataclass
class Row:
    code: str
    count: int | None
    note: str | None
    day: date
    at: datetime
    price: Decimal


def test_cells_keep_their_values_and_their_positions():
    rows = [
        ["code", "count", "note", "day", "at", "price"],
        [4711, 0, None, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), 1.1 * 3],
        ["007", None, "x", "31.01.2024", date(2024, 2, 1), 1.234],
        [0.5, 1, None, "01.02.2024", date(2024, 2, 1), "1.234,56"],
    ]
    midnight = datetime(2024, 2, 1, tzinfo=UTC)
    assert records(ExcelReader(workbook_of({"a": rows}), Row)) == [
        Row("4711", 0, None, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30, tzinfo=UTC), Decimal("3.3")),
        Row("007", None, "x", date(2024, 1, 31), midnight, Decimal("1.234")),
        Row("0.5", 1, None, date(2024, 2, 1), midnight, Decimal("1234.56")),
    ]


def test_an_xls_workbook_reads_like_any_other():
    """The file was generated with xlwt. It has a hidden sheet, a merged title and an error cell, and starts at B2."""
    midnight = datetime(2024, 2, 1, tzinfo=UTC)
    assert numbered(ExcelReader(file_of(XLS), Row)) == [
        (5, Row("4711", 0, None, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30, tzinfo=UTC), Decimal("3.3"))),
        (6, Row("007", None, "Zoë 名", date(2024, 1, 31), midnight, Decimal("1.234"))),
        (7, Bad("count is not a whole number")),
    ]


def test_each_of_several_workbooks_is_opened_once_even_for_a_look_ahead():
    record = make_dataclass("Row", [("day", date)])
    files = [workbook_of({"a": [["day"], ["01/02/2024"], [proof]]}) for proof in ("31/01/2024", "01/31/2024")]
    with patch("jobs.readers.excel.Workbook", wraps=Workbook) as opened:
        assert records(ExcelReader(files, record))[::2] == [record(date(2024, 2, 1)), record(date(2024, 1, 2))]
    assert opened.call_count == 2


def test_lines_are_the_sheets_row_numbers_and_padding_is_ignored():
    def fill(sheet, workbook):
        sheet.write("C3", "Report")
        sheet.write_row("C5", HEADER)
        sheet.write_row("C7", NORTH[1])
        sheet.write("C8", " ")
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))

    assert numbered(ExcelReader(workbook_of({"a": fill}), Person)) == [(7, ANN)]


def test_an_error_cell_is_not_taken_for_an_empty_one():
    def fill(sheet, workbook):
        sheet.write_column("A1", ["count"])
        sheet.write_formula("A2", "=1/0", None, "#DIV/0!")

    @dataclass
    class Row:
        count: int | None

    assert records(ExcelReader(workbook_of({"a": fill}), Row)) == [Bad("count is not a whole number")]


def test_the_one_sheet_that_has_the_columns_is_read():
    file = workbook_of({"Cover": [["Report"]], "Empty": [], "North": NORTH})
    assert records(ExcelReader(file, Person)) == [ANN]


def test_several_sheets_that_fit_need_a_choice():
    sheets = {"North": NORTH, "South": SOUTH}
    assert "Set the file's sheet option" in refusal(ExcelReader(workbook_of(sheets), Person))
    assert records(ExcelReader(workbook_of(sheets, sheet="south"), Person, sheet="North")) == [BO]
    assert 'one of "North", "South"' in refusal(ExcelReader(workbook_of(sheets, sheet="West"), Person))


@pytest.mark.parametrize("sheet", ["*", ["Empty", "North", "Bare", "South"]])
def test_sheets_after_an_empty_one_are_still_read(sheet):
    file = workbook_of({"Empty": [], "North": NORTH, "Bare": [HEADER], "South": SOUTH})
    assert [(each.source, each.record) for each in entries(ExcelReader(file, Person, sheet=sheet))] == [
        ('people.xlsx, sheet "North"', ANN),
        ('people.xlsx, sheet "South"', BO),
    ]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (workbook_of({"a": [HEADER[:2]]}), 'The column "email" is missing'),
        (workbook_of({"a": []}), "empty"),
        (workbook_of({"a": []}, sheet="a"), "empty"),
        (file_of("first_name,age,email\n"), "not a workbook"),
        (file_of(workbook_of({"a": NORTH}).open().read()[:-100]), "cut short"),
        (file_of(XLS[:3000]), "cut short"),
    ],
)
def test_a_fault_of_the_workbook_is_named(file, message):
    assert message in refusal(ExcelReader(file, Person))
