"""Whatever a file writer writes, its reader reads back. What a format cannot hold, the writer refuses."""

from dataclasses import astuple, make_dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs import readers, writers
from tests.support.reading import file_of, plain, restarting
from tests.support.writing import MemoryOutput, messages, write

PIECES = [
    *"aZ0 é語😀,;|\t\"'<>&\\/#=-\r\n\x01\x1a\x85\xa0\u2028\ufeff\ufffe",
    *('""', ' "', '" ', "\r\n", "_x0041_", "_x005F", "x000D_", "<r>", "</r>", "]]>", "&amp;", "sep=;", "NULL", "1,234"),
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
VALUES = {
    str: TEXT,
    str | None: st.none() | TEXT.filter(bool),
    int | None: st.none() | st.integers(-(2**63), 2**63) | st.sampled_from([10**15 - 1, 10**15, 2**53 + 1]),
    Decimal | None: st.none() | st.decimals(-(10**18), 10**18, places=3) | st.decimals(-999, 999, places=3),
    date | None: st.none() | st.dates(),
    datetime | None: st.none() | st.datetimes(timezones=st.just(UTC)).map(lambda each: each.replace(microsecond=0)),
    bool | None: st.none() | st.booleans(),
}
# A reader asks about a lone 1.234, and doubts quotes that enclose what look like rows, unless it is told.
CSV = {"decimal_mark": ".", "quote": '"'}
FORMATS = {
    "csv": (writers.CsvWriter, {"protect_formulas": False}, readers.CsvReader, CSV),
    "tsv": (
        writers.CsvWriter,
        {"protect_formulas": False, "delimiter": "\t", "line_end": "\n", "encoding": "utf-16"},
        readers.CsvReader,
        CSV | {"encoding": "utf-16"},
    ),
    "fixed width": (writers.FixedWidthWriter, {}, readers.FixedWidthReader, {"decimal_mark": "."}),
    "json lines": (writers.JsonLinesWriter, {}, readers.JsonLinesReader, {}),
    "json": (writers.JsonWriter, {}, readers.JsonReader, {}),
    "xml": (writers.XmlWriter, {}, readers.XmlReader, {"decimal_mark": "."}),
    "excel": (writers.ExcelWriter, {}, readers.ExcelReader, {}),
}
REFUSED = {
    "fixed width": ("line break", "fields are empty", "byte-order mark"),
    "xml": ("XML cannot hold",),
    "excel": ("fields are empty", "control character"),
}


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from([str, str | None, *VALUES]), min_size=1, max_size=3))
    record = make_dataclass("Row", list(zip(("first", "second", "third"), kinds, strict=False)))
    return record, draw(st.lists(st.builds(record, *map(VALUES.get, kinds)), min_size=1, max_size=5))


def without_padding(record):
    texts = {name: value.strip() for name, value in vars(record).items() if isinstance(value, str)}
    return replace(
        record, **{name: text or ("" if record.__annotations__[name] is str else None) for name, text in texts.items()}
    )


@pytest.mark.parametrize("name", FORMATS)
@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(tables(), st.integers(1, 5))
def test_hostile_values_read_back_as_they_were_written(name, table, size):
    (writer, options, reader, read_options), (record, written) = FORMATS[name], table
    layout = {"widths": [30] * len(astuple(written[0]))} if name == "fixed width" else {}
    output = MemoryOutput()

    refused = messages(write(writer(output, **options, **layout), written, size))

    assert all(any(reason in message for reason in REFUSED[name]) for message in refused.values())
    kept = [without_padding(each) if layout else each for at, each in enumerate(written) if at not in refused]
    if kept:
        found = restarting(lambda: reader(file_of(output.content), record, **layout, **read_options), size)
        assert [plain(each.record) for each in found] == kept


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[TEXT] * width), min_size=1, max_size=4)))
def test_dicts_read_back_from_csv_with_no_separator_given(rows):
    written, output = [dict(zip(("first", "second", "third"), row, strict=False)) for row in rows], MemoryOutput()
    write(writers.CsvWriter(output, protect_formulas=False), written)

    found = restarting(lambda: readers.CsvReader(file_of(output.content), quote='"'), 2)

    assert [each.record for each in found] == written


@pytest.mark.parametrize("text", ["_x0041_", "_x005F_x0041_", "a_x0041_x0042_x0043_", "_x0041__x0042_\r"])
def test_text_that_looks_like_excels_escapes_reads_back(text):
    output = MemoryOutput()
    assert write(writers.ExcelWriter(output), [{"text": text}]) == {}
    assert [each.record for each in restarting(lambda: readers.ExcelReader(file_of(output.content)), 9)] == [
        {"text": text}
    ]
