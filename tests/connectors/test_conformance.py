"""What the engine relies on, checked for every file reader."""

import gzip
import json
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import cycle

import pytest

from jobs import BadRecord
from jobs.connectors.json import scanner as json_scanner
from jobs.connectors.xml import transcoding as xml_bytes
from jobs.definition.runtime import OpenContext
from jobs.files.reading import lines
from jobs.readers import (
    CsvReader,
    Delimited,
    ExcelReader,
    FixedWidthReader,
    FormatReader,
    JsonLinesReader,
    JsonReader,
    LineReader,
    RegexReader,
    XmlReader,
)
from tests.support.reading import comparable, entries, entries_of, file_of, restarting, revived, workbook_of


@dataclass
class Sale:
    id: int
    name: str
    day: date
    price: Decimal


@dataclass
class Basket:
    sale: Sale


class StanzaReader(FormatReader):
    def starts_record(self, line):
        return line.startswith("id=")

    def parse(self, text):
        return dict(line.split("=") for line in text.split("\n"))


NAMES = ["id", "name", "day", "price"]
COUNT = 40
# Only the last rows show the date order and the decimal mark, and every seventh is bad.
ROWS = [
    ["x" if n % 7 == 3 else str(n), f"Zoë 名{n}", f"{max(n - 24, 1):02}/02/2024", "1,234" if n < 38 else "4,5"]
    for n in range(COUNT)
]
OBJECTS = [json.dumps(dict(zip(NAMES, row, strict=True)), ensure_ascii=False) for row in ROWS]
LINES = [";".join(row) for row in ROWS]
ELEMENTS = ["<s>" + "".join(f"<{k}>{v}</{k}>" for k, v in zip(NAMES, row, strict=True)) + "</s>" for row in ROWS]
CSV = "\ufeffTitle\r\n" + ";".join(NAMES) + "\r\n" + "\r\n".join(LINES)
PATTERN = r"(\w+);\s*([^;]+);([^;]+);([^;]+)"
PREFIXED = {"S": Delimited(Sale, ";", columns=["_", *NAMES]), "T": Delimited(Sale, ";", columns=["_", *NAMES[::-1]])}

FORMATS = {
    "csv": (partial(CsvReader, record=Sale), CSV),
    "csv, quoted line breaks": (partial(CsvReader, record=Sale), CSV.replace("Zoë 名1;", '"Zoë\r\n名1";')),
    "csv, no header": (partial(CsvReader, record=Sale, header=False, delimiter=";"), "\n\n".join(LINES)),
    "csv, utf-16": (partial(CsvReader, record=Sale, encoding="utf-16"), CSV.encode("utf-16-be")),
    "fixed width": (
        partial(FixedWidthReader, record=Sale, widths=[3, 9, 10, 6]),
        "\r".join("".join(map(str.ljust, row, [3, 9, 10, 6])) for row in ROWS),
    ),
    "regex": (partial(RegexReader, record=Sale, pattern=PATTERN), "\n".join(LINES)),
    "continued lines": (
        partial(RegexReader, record=Sale, pattern=PATTERN, starts=r"\w"),
        "\n".join(line.replace(";", ";\n ", 1) for line in LINES),
    ),
    "prefixes": (
        partial(LineReader, layout=PREFIXED),
        "\n".join(";".join(["S", *row] if n % 2 else ["T", *row[::-1]]) for n, row in enumerate(ROWS)),
    ),
    "groups": (partial(LineReader, layout={"S": PREFIXED["S"]}, group=Basket), "\n".join(f"S;{x}" for x in LINES)),
    "a format of one's own": (
        partial(StanzaReader, record=Sale),
        "\r\n".join(f"{name}={value}" for row in ROWS for name, value in zip(NAMES, row, strict=True)),
    ),
    "json lines": (partial(JsonLinesReader, record=Sale), "\n".join(OBJECTS)),
    "json": (partial(JsonReader, record=Sale, path="a"), '\ufeff{"a": [\r\n' + ",\r\n".join(OBJECTS) + '], "b": 1}'),
    "xml": (partial(XmlReader, record=Sale), "<all>\r\n" + "\r\n".join(ELEMENTS) + "</all>"),
    "excel": (partial(ExcelReader, record=Sale), workbook_of({"a": [NAMES, *ROWS]}).open().read()),
}


@pytest.fixture
def small_blocks(monkeypatch):
    """So that block edges fall within records, characters and line ends."""
    for module in (lines, json_scanner, xml_bytes):
        monkeypatch.setattr(module, "BLOCK", 53)


@pytest.fixture(params=["plain", "gzip", "two files"])
def packing(request):
    return request.param


@pytest.fixture(params=FORMATS)
def make(request, packing):
    reader, content = FORMATS[request.param]
    data = content.encode() if isinstance(content, str) else content
    if packing == "two files":
        return partial(reader, [file_of(data, "b"), file_of(data, "a")])
    return partial(reader, file_of(gzip.compress(data) if packing == "gzip" else data, "a"))


def test_every_format_gives_the_same_values(make, packing):
    sales = [getattr(each.record, "sale", each.record) for each in entries(make())]
    expected = [
        None if n % 7 == 3 else (n, date(2024, 2, max(n - 24, 1)), Decimal("1.234" if n < 38 else "4.5"))
        for n in range(COUNT)
    ]
    found = [None if isinstance(sale, BadRecord) else (sale.id, sale.day, sale.price) for sale in sales]
    assert found == expected * (2 if packing == "two files" else 1)


@pytest.mark.parametrize("size", [1, 7, COUNT])
@pytest.mark.usefixtures("small_blocks")
def test_a_new_reader_goes_on_from_every_checkpoint(make, size):
    assert comparable(restarting(make, size)) == comparable(entries(make()))


def test_batches_have_the_size_asked_for_and_progress_only_rises(make):
    found, progress = [], [0.0]
    with closing(make()) as reader:
        reader.open(None, OpenContext())
        for size in cycle([3, 1, 9]):
            if not (batch := reader.read(size)):
                break
            assert len(batch.records) == min(size, COUNT - len(found) % COUNT)
            assert batch.next_line > batch.lines[-1]
            assert len(json.dumps(batch.checkpoint)) < 300
            found += entries_of(batch)
            progress.append(batch.progress)
        assert reader.read(1) is None
    assert comparable(found) == comparable(entries(make()))
    assert progress == sorted(progress)
    assert 0 < progress[1] < 0.5
    assert 0.9 < progress[-1] <= 1


def test_unedited_fields_replay_to_the_same_record_or_the_same_error(make):
    found = entries(make())
    assert list(map(repr, revived(make(), found))) == [repr(each.record) for each in found]
