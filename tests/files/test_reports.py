"""A reader says how it read each file, and what became of each line."""

from dataclasses import dataclass, make_dataclass
from datetime import date
from decimal import Decimal

import pytest

from jobs.readers import Control, CsvReader, Delimited, ExcelReader, JsonReader, LineReader, XmlReader
from tests.support.reading import batches, file_of, reports, workbook_of


@dataclass
class Sale:
    day: date
    price: Decimal
    active: bool = True


SIZES = pytest.mark.parametrize("size", [1, 2, 1000])


@SIZES
def test_every_line_of_a_csv_file_is_accounted_for_across_restarts(size):
    text = 'Sales\n\n# made by cron\nDay;"Is\nActive";Price\n31/01/2024;"a\nb";1,5\n;;\n# x\nbad\n'
    text += "\n" * 2500 + "2024-01-01;y;2\n\n"
    [report] = reports(CsvReader(file_of(text), Sale, comment="#"), size)
    assert report.lines == {"record": 4, "title": 1, "header": 2, "comment": 2, "blank": 2503}
    assert (report.records, report.header_line, report.titles) == (3, 4, [(1, "Sales")])
    assert report.options == {"encoding": "utf-8", "delimiter": ";"}
    assert report.inferred == {"date_order": {"day": "DMY"}, "decimal_mark": {"price": ","}}
    assert (report.columns, report.unused, report.absent) == (
        {"day": "Day", "price": "Price"},
        ["Is\nActive"],
        ["active"],
    )


@SIZES
def test_skipped_lines_and_controls_are_accounted_for(size):
    control = Delimited(make_dataclass("End", [("mark", str)]))
    file = file_of("Report\n\nH\n2024-01-31,1,y\n\n2024-01-31,2,y\nT\n\n")
    reader = LineReader(
        file, Delimited(Sale), skip_lines=1, header=Control("H", control), trailer=Control("T", control)
    )
    [report] = reports(reader, size)
    assert report.lines == {"record": 2, "title": 1, "header": 1, "trailer": 1, "blank": 3}


@SIZES
def test_each_sheet_has_its_own_report(size):
    row = [date(2024, 1, 31), 1.5]
    sheets = {"North": [[], ["Sales"], ["day", "price", "note"], row, [], row], "Bare": [["day", "price", "active"]]}
    north, bare, south = reports(
        ExcelReader(workbook_of(sheets | {"South": [["day", "price"], row]}), Sale, sheet="*"), size
    )
    assert (north.sheet, north.titles, north.unused) == ("North", [(2, "Sales")], ["note"])
    assert north.lines == {"record": 2, "header": 1, "title": 1, "blank": 2}
    assert (bare.records, bare.absent, south.records, south.absent) == (0, [], 1, ["active"])


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (JsonReader, '[{"Day": "2024-01-31", "price": 1, "on": 1}, {"Day": "2024-01-31", "price": 2}]'),
        (XmlReader, '<a><s Day="2024-01-31" price="1" on="1"/><s Day="2024-01-31" price="2"/></a>'),
    ],
)
def test_the_columns_of_json_and_xml_are_the_names_in_their_records(kind, text):
    [report] = reports(kind(file_of(text), Sale), 1)
    assert (report.columns, report.unused, report.absent) == ({"day": "Day", "price": "price"}, ["on"], ["active"])
    assert report.records == 2


def test_a_file_with_no_records_has_a_report_too():
    files = [file_of("day,price\n", "a"), file_of("day,price\n2024-01-31,1\n", "b"), file_of("day,price\n\n", "c")]
    assert [(each.name, each.records) for each in reports(CsvReader(files, Sale))] == [("a", 0), ("b", 1), ("c", 0)]


@pytest.mark.parametrize(("last", "expected"), [("2024-01-31,1\n", False), ("", True)])
def test_only_the_first_batch_of_a_file_with_no_good_record_says_so(last, expected):
    reader = CsvReader(file_of("day,price\n" + "x,1\n2024-01-31,x\n" * 150 + last), Sale)
    assert [batch.all_bad for batch in batches(reader, 160)] == [expected, False]
