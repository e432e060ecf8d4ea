"""Input past a limit is refused having read only a little of it, and in little memory."""

import gzip
import io
import tracemalloc
import zipfile
from dataclasses import replace
from functools import partial

import pytest

from jobs import InputFile
from jobs.connectors.xml import parser as xml_parser
from jobs.definition.errors import BadFile
from jobs.readers import CsvReader, ExcelReader, JsonLinesReader, JsonReader, RegexReader, XmlReader
from jobs.records import limits
from tests.support.reading import ANN, Bad, Person, batches, file_of, records, refusal, workbook_of

HEADER = "first_name,age,email\n"
ANN_JSON = '{"first_name": "Ann", "age": 31, "email": "a@x.org"}'


class Endless(io.RawIOBase):
    """`start`, then `filler` for ever. Reading far past the record size fails the test."""

    def __init__(self, start, filler):
        self.start, self.filler, self.at = start.encode(), filler.encode(), 0

    def readable(self):
        return True

    seekable = readable

    def seek(self, offset, whence=0):
        self.at = offset + (self.at if whence else 0)
        return self.at

    def readinto(self, buffer):
        assert self.at < 2 * limits.RECORD_SIZE
        turn = max(self.at - len(self.start), 0) % len(self.filler)
        buffer[:] = (self.start[self.at :] + self.filler[turn:] + self.filler * (len(buffer) // len(self.filler) + 1))[
            : len(buffer)
        ]
        self.at += len(buffer)
        return len(buffer)


@pytest.fixture(autouse=True)
def memory_cap():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * limits.MB


@pytest.mark.parametrize(
    ("kind", "start", "filler"),
    [
        (CsvReader, HEADER, "x"),
        (CsvReader, "", ","),
        (JsonLinesReader, '{"a": "', "x"),
        (JsonReader, '[{"a": "', "x"),
        (XmlReader, "<all><p><a>", "x"),
        (XmlReader, "<all><!--", "x"),
        (partial(RegexReader, pattern="(.)(.)(.*)", starts="!"), "!", "x" * 999 + "\n"),
    ],
    ids=["csv", "csv header", "json lines", "json", "xml", "xml comment", "continued lines"],
)
def test_a_record_past_the_size_limit_is_refused(kind, start, filler):
    file = InputFile("big", 10**12, lambda: io.BufferedReader(Endless(start, filler)))
    assert "larger than the limit of 16 MB" in refusal(kind(file, Person))


def test_a_field_of_megabytes_is_read_and_large_records_make_short_batches():
    file = file_of(HEADER + f'"{"x" * limits.MB}",1,y\n' * 20)
    sizes = [len(batch.records) for batch in batches(CsvReader(file, Person))]
    assert sum(sizes) == 20
    assert max(sizes) <= 10


def test_a_line_of_a_million_fields_is_one_bad_record():
    file = file_of(HEADER + "ab," * 1_000_000 + "\nAnn,31,a@x.org\n")
    assert records(CsvReader(file, Person)) == [Bad("Too many fields"), ANN]


def test_a_record_of_countless_tiny_values_is_refused(monkeypatch):
    text = '{"a": [' + "0," * 4_000_000 + "0]}"
    assert records(JsonLinesReader(file_of(text), Person)) == [Bad("The record holds more than 1,000,000 values")]
    assert "1,000,000 values" in refusal(JsonReader(file_of(f"[{text}]"), Person))
    monkeypatch.setattr(xml_parser, "MAX_VALUES", 1000)
    assert "A record is larger" in refusal(XmlReader(file_of("<all><p>" + "<a/>" * 1000), Person))


def test_too_many_columns_are_refused():
    assert "limit of 16,384 columns" in refusal(CsvReader(file_of(HEADER.strip() + ",x" * 100_000), Person))


@pytest.mark.parametrize("depth", [101, 100_000])
def test_a_json_line_that_is_nested_too_deeply_is_a_bad_record(depth):
    file = file_of(f'{ANN_JSON}\n{{"a": {"[" * depth}{"]" * depth}}}\n')
    assert records(JsonLinesReader(file, Person)) == [ANN, Bad("The record is nested more than 100 deep")]


def test_an_item_of_a_json_array_that_is_nested_too_deeply_is_a_bad_record():
    file = file_of(f'[{{"a": {"[" * 101}{"]" * 101}}}, {ANN_JSON}]')
    assert records(JsonReader(file, Person)) == [Bad("The record is nested more than 100 deep"), ANN]


@pytest.mark.parametrize(
    ("kind", "opening"), [(JsonReader, "["), (XmlReader, "<a>"), (partial(XmlReader, tag="p"), "<a>")]
)
def test_a_document_that_is_nested_too_deeply_is_refused(kind, opening):
    assert "deeper than the limit of 100" in refusal(kind(file_of(opening * 100_000), Person))


def test_an_xml_record_may_be_as_deep_as_the_limit_and_no_deeper():
    def nested(depth):
        return XmlReader(file_of(f"<all>{'<a>' * depth}{'</a>' * depth}</all>"))

    assert len(records(nested(100))) == 1
    assert "deeper than the limit of 100" in refusal(nested(101))


def test_a_gzip_file_that_unpacks_without_bound_gives_no_record():
    packed = gzip.compress(f"{HEADER}Ann,31,a@x.org\n".encode()) + gzip.compress(b"\n" * 10 * limits.MB) * 1000
    with pytest.raises(BadFile, match="limit of 300 times its size"):
        next(batches(CsvReader(file_of(packed), Person), 1))


def with_sheet(content, repeat=1):
    data = io.BytesIO()
    with zipfile.ZipFile(workbook_of({"a": []}).open()) as plain, zipfile.ZipFile(data, "w", 8, compresslevel=1) as new:
        for name in plain.namelist():
            with new.open(name, "w") as part:
                for _ in range(repeat if "sheet1" in name else 1):
                    part.write(content if "sheet1" in name else plain.read(name))
    return file_of(data.getvalue())


def test_a_workbook_past_its_size_limits_is_refused(monkeypatch):
    large = replace(workbook_of({"a": []}), size=limits.WORKBOOK_SIZE + 1)
    assert "larger than the limit of 50 MB" in refusal(ExcelReader(large, Person))
    monkeypatch.setattr(limits, "WORKBOOK_UNPACKED_SIZE", 10 * limits.MB)
    assert "unpacks to more than the limit" in refusal(ExcelReader(with_sheet(b" " * limits.MB, 11), Person))


@pytest.mark.parametrize(
    "rows",
    [
        '<row r="1"><c r="A1"><v>1</v></c></row><row r="100000"><c r="KZ100000"><v>1</v></c></row>',
        "<row>" + "<c><v>1</v></c>" * 300 + '</row><row r="100000"><c><v>1</v></c></row>',
        '<x:row><x:c t="n" r="A1"><x:v>1</x:v></x:c><x:c s="1" r="KZ100000"><x:v>1</x:v></x:c></x:row>',
    ],
    ids=["by reference", "by position", "with prefixes"],
)
def test_a_value_in_a_far_corner_of_a_sheet_is_refused(rows):
    file = with_sheet(f"<worksheet><sheetData>{rows}</sheetData></worksheet>".encode())
    assert "20,000,000 cells" in refusal(ExcelReader(file, Person))
