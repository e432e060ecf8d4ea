from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest

from jobs.connectors.excel.workbook import Workbook
from jobs.readers import ExcelReader
from tests.connectors.workbooks import ods_of, ods_text, parts_of, xlsb_of, zipped
from tests.support.reading import (
    ANN,
    BO,
    Bad,
    Person,
    entries,
    file_of,
    numbered,
    records,
    refusal,
    revived,
    values,
    workbook_of,
)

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
    with patch("jobs.connectors.excel.reader.Workbook", wraps=Workbook) as opened:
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


def cells(kind, *stored, **options):
    sheet = [["value"], *([each] for each in stored)]
    return ExcelReader(workbook_of({"a": sheet}, **options), make_dataclass("Row", [("value", kind)]))


@pytest.mark.parametrize("kind", [str, int, Decimal])
def test_a_whole_number_keeps_every_digit_that_its_cell_holds(kind):
    stored = [4000123412341230, 4111111111111111, 4111111111111112]
    assert list(map(str, values(cells(kind, *stored)))) == list(map(str, stored))


def test_a_large_amount_keeps_its_cents():
    assert values(cells(Decimal, 12345678901234.56)) == [Decimal("12345678901234.56")]


@pytest.mark.parametrize("kind", [str, int])
def test_a_number_too_long_for_its_cell_is_bad_until_it_is_corrected(kind):
    reader = cells(kind, 1234567890123456789)
    assert values(reader) == [Bad("value has more digits than a number cell keeps")]
    assert revived(reader, entries(reader))[0].cause == "value has more digits than a number cell keeps"
    assert revived(reader, entries(reader), {"value": "1234567890123456789"})[0].value == kind(1234567890123456789)


def test_a_number_cell_is_a_date_only_by_the_option():
    assert values(cells(date, 45376)) == [Bad("value is not a date")]
    assert values(cells(date, 45376, date_serials=1900)) == [date(2024, 3, 25)]


@pytest.mark.parametrize("saved", ["", 0], ids=["nothing", "a program's 0"])
def test_a_formula_with_no_saved_result_is_a_bad_record_if_its_column_is_used(saved):
    def fill(sheet, workbook):
        sheet.write_row("B2", ["id", "total", "unused"])
        sheet.write_column("B3", [1, 2, 3])
        for cell, result in (("C3", saved), ("C4", 10), ("D4", saved), ("C7", saved)):
            sheet.write_formula(cell, "=B3*5", None, result)

    record = make_dataclass("Row", [("id", int | None), ("total", str | None)])
    reader, bad = (
        ExcelReader(workbook_of({"Cover": [], "a": fill}), record),
        Bad("total is a formula with no saved result"),
    )
    assert numbered(reader) == [(3, bad), (4, record(2, "10")), (5, record(3, None)), (7, bad)]
    assert revived(reader, entries(reader)[:1], {"total": "5"}) == [record(1, "5")]


def test_a_result_of_zero_that_a_spreadsheet_saved_is_zero():
    parts = parts_of(workbook_of({"a": [["value"], ["=1-1"]]}))
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    assert records(ExcelReader(zipped(parts))) == [{"value": "0"}]


def test_a_merged_cell_gives_its_value_to_each_row_that_has_others():
    def fill(sheet, workbook):
        sheet.write_row("B1", ["region", "item", "note"])
        sheet.merge_range("B2:B5", "North")
        sheet.write("C2", "anvil")
        sheet.merge_range("C3:D4", "bucket")
        sheet.write_column("C5", ["saw", "file"])

    rows = [tuple(each.values()) for each in records(ExcelReader(workbook_of({"a": fill})))]
    assert rows == [("North", "anvil", ""), ("North", "bucket", ""), ("North", "saw", ""), ("", "file", "")]


def test_a_workbook_whose_parts_are_named_with_backslashes_is_read():
    parts = parts_of(workbook_of({"a": NORTH}))
    assert records(ExcelReader(zipped({name.replace("/", "\\"): part for name, part in parts.items()}), Person)) == [
        ANN
    ]


def test_an_ods_workbook_is_read_with_its_merged_cells_and_formulas():
    file = ods_of(
        ods_text("region") + ods_text("item"),
        ods_text("North", 'table:number-rows-spanned="2"') + ods_text("anvil"),
        "<table:covered-table-cell/>" + ods_text("saw"),
        ods_text("South") + '<table:table-cell table:formula="of:=1+1"/>',
        '<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>',
    )
    assert records(ExcelReader(file)) == [
        {"region": "North", "item": "anvil"},
        {"region": "North", "item": "saw"},
        Bad("item is a formula with no saved result"),
    ]


def test_an_xlsb_workbook_is_read():
    file = xlsb_of({(line, place): cell for line, row in enumerate(NORTH) for place, cell in enumerate(row)})
    assert records(ExcelReader(file, Person)) == [ANN]


def test_an_ods_or_xlsb_sheet_that_spans_too_much_is_refused():
    wide = ods_text("x", 'table:number-columns-repeated="1000"')
    ods = ods_of(f'<table:table-row table:number-rows-repeated="30000">{wide}</table:table-row>')
    for file in ods, xlsb_of({(0, 0): "a", (100_000, 300): 1}):
        assert "20,000,000 cells" in refusal(ExcelReader(file))
