"""Any records, written by the standard library, are read back as they were."""

import csv
import io
import json
from dataclasses import astuple, dataclass
from datetime import date
from decimal import Decimal
from unittest.mock import patch
from xml.sax.saxutils import escape

from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobs.connectors.csv.reader import CsvCursor
from jobs.connectors.lines.reader import LayoutCursor
from jobs.files.reading import lines
from jobs.files.reading.cursor import Cursor
from jobs.readers import CsvReader, FixedWidthReader, JsonLinesReader, JsonReader, RegexReader, XmlReader
from jobs.records import fields_of
from tests.support.reading import Person, comparable, entries, file_of, restarting

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@dataclass
class Row:
    id: int
    text: str
    day: date | None
    price: Decimal


def rows(text):
    prices = st.decimals(-(10**9), 10**9, places=2)
    return st.lists(st.builds(Row, st.integers(-(10**18), 10**18), text, st.none() | st.dates(), prices), max_size=8)


AWKWARD = st.text(st.sampled_from(list('ab ,;|\t"\r\n#\\<&]é名😀\x85\u2028\ufeff')), max_size=8)
SIZES = st.integers(1, 5)


def read_back(kind, content, size, **more):
    with patch.object(lines, "BLOCK", 16):
        return [each.record for each in restarting(lambda: kind(file_of(content), Row, **more), size)]


@seeded
@given(rows(AWKWARD), SIZES, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_csv(written, size, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([Row.__annotations__, *map(astuple, written)])
    assert read_back(CsvReader, text.getvalue(), size) == written


@seeded
@given(rows(AWKWARD), SIZES, st.booleans())
def test_json(written, size, escaped):
    objects = [json.dumps(fields_of(row), ensure_ascii=escaped) for row in written]
    assert read_back(JsonLinesReader, "\n".join(objects), size) == written
    assert read_back(JsonReader, f"[{','.join(objects)}]", size) == written


@seeded
@given(rows(AWKWARD), SIZES)
def test_xml(written, size):
    def element(row):
        return "".join(f"<{k}>{escape(v, {chr(13): '&#13;'})}</{k}>" for k, v in fields_of(row).items())

    assert read_back(XmlReader, f"<all>{''.join(f'<r>{element(row)}</r>' for row in written)}</all>", size) == written


@seeded
@given(rows(st.text('ab,"é名😀', max_size=8)), SIZES)
def test_fixed_width_in_bytes(written, size):
    widths = [20, 32, 10, 14]
    padded = [b"".join(map(bytes.ljust, map(str.encode, fields_of(row).values()), widths)) for row in written]
    assert read_back(FixedWidthReader, b"\n".join(padded), size, widths=widths, unit="bytes") == written


@settings(seeded, max_examples=400)
@given(
    st.lists(st.sampled_from(["a,1,b\n", "a", "1", ",", ",", '"', '""', " ", "\n", "\r\n", "\r"]), max_size=25), SIZES
)
@example([",,\n", "a,1,b\n"], 2)
def test_any_csv_reads_the_same_at_once_line_by_line_and_across_restarts(pieces, size):
    def make():
        return CsvReader(file_of("first_name,age,email\n" + "".join(pieces)), Person)

    with patch.object(CsvCursor, "take", Cursor.take):
        carefully = comparable(entries(make()))
    with patch("jobs.files.reading.text.FEW", 1):
        assert comparable(entries(make())) == comparable(restarting(make, size)) == carefully


@settings(seeded, max_examples=150)
@given(st.lists(st.sampled_from(["Al 12 b", "Al 12 ", "Al 12", "Al  1", "Al", "Al 12 bc ", "  ", ""]), max_size=3))
def test_laid_out_lines_read_the_same_at_once_and_line_by_line(texts):
    file = file_of("Al 12 b\n" + "\r\n".join(texts))
    for reader in FixedWidthReader(file, Person, [3, 3, 2]), RegexReader(file, Person, r"(\w*) *(\d*) ?(\w)?"):
        with patch.object(LayoutCursor, "split_plain", return_value=None):
            carefully = comparable(entries(reader))
        assert comparable(entries(reader)) == carefully
