import csv
import io
import json
import zipfile
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from django.db.models import IntegerChoices
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from jobs import InputFile, readers
from jobs.connectors.excel import writer as excel
from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext
from jobs.files.writing.spreadsheet import protect, unprotect
from jobs.records import Column
from jobs.records.text import json_of, text_of
from jobs.writers import CsvWriter, ExcelWriter, FixedWidthWriter, JsonLinesWriter, JsonWriter, XmlWriter
from tests.support.writing import MemoryOutput, fields, file_of, messages, write
from tests.testapp.models.writers import Article

seeded = settings(derandomize=True, max_examples=40, deadline=None)


@dataclass
class Payment:
    id: int
    name: str
    amount: Decimal | None
    day: date
    settled: bool


def sheets(content):
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
    }


def payments(letters, *, padded=False):
    names = st.text(letters, max_size=8)
    return st.lists(
        st.builds(
            Payment,
            st.integers(-(2**63), 2**63),
            names.map(str.strip) if padded else names,
            st.none() | st.decimals(-(10**18), 10**18, places=2),
            st.dates(),
            st.booleans(),
        ),
        min_size=1,
        max_size=6,
    )


PLAIN = "aZ0 é語😀,;\"'<>&\\/_=-"
BREAKS = PLAIN + "\t\r\n"
WIDTHS = [21, 32, 23, 10, 5]
ROUND_TRIPS = {
    "csv": (CsvWriter, {"protect_formulas": False}, readers.CsvReader, {}, payments(BREAKS)),
    "utf-16": (
        CsvWriter,
        {"protect_formulas": False, "delimiter": ";", "line_end": "\n", "encoding": "utf-16"},
        readers.CsvReader,
        {"encoding": "utf-16"},
        payments(BREAKS),
    ),
    **{
        unit: (FixedWidthWriter, layout, readers.FixedWidthReader, layout, payments(PLAIN, padded=True))
        for unit in ("characters", "bytes")
        for layout in [{"widths": WIDTHS, "unit": unit}]
    },
    "jsonl": (JsonLinesWriter, {}, readers.JsonLinesReader, {}, payments(BREAKS + "\u2028\1")),
    "json": (JsonWriter, {}, readers.JsonReader, {}, payments(BREAKS + "\u2028\1")),
    "xml": (XmlWriter, {}, readers.XmlReader, {}, payments(BREAKS, padded=True)),
    "xlsx": (ExcelWriter, {}, readers.ExcelReader, {}, payments(BREAKS)),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
@seeded
@given(data=st.data())
def test_what_is_written_reads_back_the_same_whatever_the_chunk_size(name, data):
    writer, options, reader_class, read_options, strategy = ROUND_TRIPS[name]
    records = data.draw(strategy)

    content = file_of(writer, records, **options)

    assert file_of(writer, records, size=2, **options) == content
    reader = reader_class(InputFile(f"file.{name}", len(content), lambda: io.BytesIO(content)), Payment, **read_options)
    reader.open(None, OpenContext())
    assert reader.read(100).records == records
    reader.close()


@seeded
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.text(BREAKS), min_size=1), min_size=1), st.integers(1, 3))
def test_records_with_different_fields_share_one_set_of_columns(records, size):
    content = file_of(CsvWriter, records, size=size)

    names = list(dict.fromkeys(name for record in records for name in record))
    rows = [list(map(unprotect, row)) for row in csv.reader(io.StringIO(content.decode(), newline=""))]
    assert rows == [names, *([record.get(name, "") for name in names] for record in records)]
    assert content == file_of(CsvWriter, records)


@given(st.lists(st.text("'=+-@\t\r\n1.a", max_size=5)))
@settings(derandomize=True, max_examples=200, deadline=None)
def test_protection_from_formulas_has_an_exact_inverse(texts):
    content = file_of(CsvWriter, [{"text": text} for text in texts], header=False).decode()

    written = [text for (text,) in csv.reader(io.StringIO(content, newline=""))]
    assert written == list(map(protect, texts))
    assert list(map(unprotect, written)) == texts


def test_a_decimal_is_written_without_an_exponent_and_a_choice_as_its_value():
    size = IntegerChoices("Size", "SMALL")
    records = [{"amount": Decimal(text), "size": size.SMALL} for text in ("0E-8", "1E+2")]

    assert file_of(CsvWriter, records, header=False) == b"0.00000000,1\r\n100,1\r\n"
    assert file_of(JsonLinesWriter, records[1:]) == b'{"amount": 100, "size": 1}\n'


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers():
    values = ["=1+1", "+15550100", "-a", "@SUM(A1)", "-2+3", "-5.25", -5, -1e-9, Decimal("-1.50")]

    lines = file_of(CsvWriter, [{"=x": value} for value in values]).decode().split()

    assert lines == ["'=x", "'=1+1", "'+15550100", "'-a", "'@SUM(A1)", "'-2+3", "-5.25", "-5", "-1e-09", "-1.50"]


def test_formulas_and_markup_stay_text_in_excel():
    texts = ["=1+1", "+1", "@a", "{=A1}", "http://example.com", "<r><t>x</t></r>", "<r></is><f>1</f></r>", "_x0041_"]

    content = file_of(ExcelWriter, [{"text": text} for text in texts], header=False)

    assert sheets(content) == {"Sheet": [[text] for text in texts]}
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")


def test_excel_gets_typed_cells_and_as_text_what_it_would_change():
    output = MemoryOutput()
    values = [Decimal("1.50"), True, date(2024, 1, 31), datetime(2024, 1, 1, tzinfo=UTC), 2**53 + 1, date(1850, 1, 1)]

    write(ExcelWriter(output, header=False), [dict(zip("abcdef", values, strict=True))], time_zone=ZoneInfo("Japan"))

    assert sheets(output.content)["Sheet"] == [
        [1.5, True, date(2024, 1, 31), datetime(2024, 1, 1, 9), "9007199254740993", "1850-01-01"]
    ]


def test_rows_that_a_sheet_cannot_hold_go_on_the_next(monkeypatch):
    monkeypatch.setattr(excel, "ROWS_PER_SHEET", 3)

    content = file_of(ExcelWriter, [{"n": n} for n in range(5)], sheet="Data", size=3)

    assert sheets(content) == {"Data": [["n"], [0], [1]], "Data 2": [["n"], [2], [3]], "Data 3": [["n"], [4]]}


@pytest.mark.parametrize(
    ("writer", "options", "value", "problem"),
    [
        (CsvWriter, {"encoding": "cp1252"}, "語", "cannot be written in cp1252"),
        (CsvWriter, {}, "\ud800", "cannot be written in utf-8"),
        (CsvWriter, {"totals": "v"}, "x", "is not a number"),
        (FixedWidthWriter, {"widths": [3]}, 1234, "is wider than its column of 3 characters"),
        (FixedWidthWriter, {"widths": [3], "unit": "bytes"}, "éé", "is wider than its column of 3 bytes"),
        (FixedWidthWriter, {"widths": [3]}, "a\nb", "holds a line break"),
        (
            FixedWidthWriter,
            {"widths": [5], "columns": {"v": Column(implied_decimals=2)}},
            Decimal("1.005"),
            "has more than 2 decimal places",
        ),
        (JsonLinesWriter, {}, float("nan"), "JSON cannot hold"),
        (JsonWriter, {}, [Decimal("Infinity")], "JSON cannot hold"),
        (JsonWriter, {}, "\ud800", "cannot be written in utf-8"),
        (XmlWriter, {}, "a\0", "XML cannot hold"),
        (XmlWriter, {}, {"a b": 1}, "XML cannot hold"),
        (ExcelWriter, {}, "x" * 32768, "is longer than the 32,767 characters that a cell holds"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_value_that_the_format_cannot_hold_costs_only_its_record(writer, options, value, problem):
    output = MemoryOutput()

    refusals = write(writer(output, **options), [{"v": 1}, {"v": value}, {"v": 2}])

    assert fields(refusals) == {1: "v"}
    assert messages(refusals)[1].endswith(f", which {problem}.")
    assert output.content == file_of(writer, [{"v": 1}, {"v": 2}], **options)


SUMS = [{"id": 1, "sum": Decimal("0.10")}, {"id": 2, "sum": None}, {"id": 3, "sum": 0.2}]


def test_a_delimited_file_has_one_mark_one_header_and_one_footer():
    content = file_of(
        CsvWriter,
        SUMS,
        size=1,
        encoding="utf-8-sig",
        totals="sum",
        header=lambda summary: [f"{summary.count} payments", summary.fields],
        footer=lambda summary: ["Total, all", summary.totals["sum"]],
    )

    assert content.decode() == '\ufeff3 payments\r\nid,sum\r\n1,0.10\r\n2,\r\n3,0.2\r\n"Total, all",0.30\r\n'


def test_json_and_xml_carry_their_header_and_footer_as_data():
    options = {"size": 2, "totals": "sum", "header": {"to": "<bank>"}, "footer": lambda summary: summary.totals}

    document = json.loads(file_of(JsonWriter, SUMS, **options))
    lines = file_of(JsonLinesWriter, SUMS, **options).splitlines()
    tree = ElementTree.fromstring(file_of(XmlWriter, SUMS, **options))

    assert (document["header"], len(document["records"]), document["footer"]) == ({"to": "<bank>"}, 3, {"sum": 0.3})
    assert (len(lines), lines[-1]) == (5, b'{"sum": 0.30}')
    assert [tree.findtext("header/to"), tree.findtext("footer/sum"), len(tree)] == ["<bank>", "0.30", 5]


def test_a_fixed_layout_takes_formats_from_the_record_and_leaves_gaps_blank():
    @dataclass
    class Order:
        name: str
        day: Annotated[date, Column(format="%d%m%y")]
        price: Annotated[Decimal, Column(implied_decimals=2)]
        count: int

    order = Order("é", date(2024, 1, 31), Decimal("-1.5"), 7)
    layout = {"name": (1, 3), "day": (5, 10), "price": (11, 16), "count": (17, 19)}

    content = file_of(FixedWidthWriter, [order], layout, footer=lambda summary: f"T{summary.count:04}")

    assert content.decode() == "é   310124-00150  7\nT0001\n"


@pytest.mark.parametrize(
    ("records", "options", "words"),
    [
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}], {}, "Give the widths by field"),
        ([{"a": 1, "b": 2}], {"columns": {"c": Column(implied_decimals=2)}}, "columns names c"),
        ([make_dataclass("Pair", [("a", int), ("b", "Unknown")])(1, 2)], {}, "Pair: name 'Unknown' is not defined"),
    ],
)
def test_a_fixed_layout_that_could_misplace_a_value_is_a_mistake_in_the_job(records, options, words):
    with pytest.raises(DefinitionError, match=words):
        file_of(FixedWidthWriter, records, [5, 5], size=1, **options)


def test_the_last_moment_is_text_in_excel_and_a_bad_record_in_a_fixed_format():
    records, output, japan = [{"until": datetime.max.replace(tzinfo=UTC)}], MemoryOutput(), ZoneInfo("Japan")
    fixed = FixedWidthWriter(MemoryOutput(), [8], columns={"until": Column(format="%Y%m%d")})

    write(ExcelWriter(output, header=False), records, time_zone=japan)

    assert sheets(output.content)["Sheet"] == [["9999-12-31T23:59:59.999999+00:00"]]
    assert fields(write(fixed, records, time_zone=japan)) == {0: "until"}


VALUES = [st.text(BREAKS), st.integers(), st.booleans(), st.dates(), st.datetimes(), st.times(), st.uuids()]
VALUES += [st.floats(allow_nan=False, allow_infinity=False), st.decimals(-100, 100, places=2), st.timedeltas()]


@seeded
@given(st.lists(st.sampled_from(VALUES), min_size=1, max_size=2).flatmap(lambda k: st.lists(st.one_of(st.none(), *k))))
def test_a_value_is_written_the_same_whatever_else_is_in_its_column(values):
    lines = file_of(JsonLinesWriter, [{"5%s": value} for value in values]).decode().splitlines()
    tree = ElementTree.fromstring(file_of(XmlWriter, [{"v": value} for value in values]))

    assert lines == [json_of({"5%s": value}) for value in values]
    assert [record.findtext("v") for record in tree] == [None if value is None else text_of(value) for value in values]


def test_no_records_make_a_valid_file():
    assert file_of(CsvWriter, [], fields=["a", "b"]) == b"a,b\r\n"
    assert file_of(CsvWriter, []) == file_of(JsonLinesWriter, []) == b""
    assert json.loads(file_of(JsonWriter, [])) == []
    assert len(ElementTree.fromstring(file_of(XmlWriter, []))) == 0
    assert sheets(file_of(ExcelWriter, [], fields=["a"])) == {"Sheet": [["a"]]}


def test_fields_choose_from_an_instance_and_name_the_values_of_a_tuple():
    assert file_of(CsvWriter, [Article(code="a", vendor_id=3), ("b", 4)], fields=["code", "vendor"]).split() == [
        b"code,vendor",
        b"a,3",
        b"b,4",
    ]


@pytest.mark.parametrize(
    ("record", "options", "words"),
    [
        ((1, 2), {}, "has no field names"),
        (Article(), {"fields": ["cdoe"]}, "has no field cdoe"),
        ({"a": 1}, {"fields": ["b", "c"]}, "none of the fields b, c"),
        ({"a": 1}, {"totals": "b"}, "no field b to total"),
    ],
    ids=["tuple", "instance", "dict", "total"],
)
def test_a_field_that_the_records_lack_is_a_mistake_in_the_job(record, options, words):
    with pytest.raises(DefinitionError, match=words):
        file_of(CsvWriter, [record], **options)


@pytest.mark.parametrize("writer", [CsvWriter, ExcelWriter, JsonLinesWriter, JsonWriter, XmlWriter])
def test_a_field_that_no_record_has_is_an_error_and_one_that_some_have_is_not(writer):
    records = [{"id": 1}, {"id": 2, "email": "b@x.org"}]
    assert file_of(writer, records, size=1, fields=["id", "email"])
    assert file_of(writer, [], fields=["id", "email"]) is not None
    with pytest.raises(DefinitionError, match="No record of out has the field emial"):
        file_of(writer, records, size=1, fields=["id", "emial"])
