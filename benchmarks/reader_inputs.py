"""Generated rows of many shapes, and each reader's file of them."""

import csv
import gzip
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, make_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated
from uuid import UUID

from batchadmin.examples.batch.import_customers import CustomerRow
from jobs import readers
from jobs.readers import Column

DAYS = [date(1940, 1, 1) + timedelta(days) for days in range(25_000)]
ISO_DAYS = list(map(str, DAYS))
DAY_FIRST = [f"{day:%d/%m/%Y}" for day in DAYS]
CUSTOMER_TYPES = [field.type for field in fields(CustomerRow)]


@dataclass(frozen=True)
class Shape:
    record: type
    row: Callable[[int], list]
    """The values of the record with this number: text, whole numbers and None."""
    weight: int = 1
    """How many ordinary records one of these counts for."""
    only: tuple[str, ...] = ()
    """The formats that can have this shape, if not all can."""
    bad: float = 0
    """The share of its records that cannot be read."""
    quoting: int = csv.QUOTE_MINIMAL
    opener: Callable = open

    @property
    def names(self):
        return [field.name for field in fields(self.record)]


def record_of(*types):
    return make_dataclass("Row", [(f"column{number}", each) for number, each in enumerate(types)], slots=True)


def customer(n, first="First", days=ISO_DAYS):
    names = f"{first}{n % 997}", f"Last{n % 991}", f"user{n}@example.com"
    return [n, *names, "FM"[n % 2], f"555-{n % 1000:03}-{n % 9973:04}", f"Country {n % 97}", days[n * 7 % 25_000]]


def all_alike(kind, value):
    """An id and seven columns of one type."""
    return Shape(record_of(int, *[kind] * 7), lambda n: [n, *map(value, range(7 * n, 7 * n + 7))])


def amount(n):
    return f"{n * 7919 % 10**7 / 100:_.2f}"


def moment(n):
    return f"{ISO_DAYS[n % 25_000]}T{n % 24:02}:{n % 59:02}:{n % 60:02}{('Z', '+01:00', '.250-05:00')[n % 3]}"


SHAPES = {
    "customers": Shape(CustomerRow, customer),
    "200 columns": Shape(
        record_of(*[int, str, Decimal, date] * 50), lambda n: [n, f"text {n}", f"{n}.25", ISO_DAYS[n % 25_000]] * 50, 25
    ),
    "long text": Shape(CustomerRow, lambda n: customer(n, first="word " * 1000), 25),
    "many nulls": Shape(
        record_of(*(each | None for each in CUSTOMER_TYPES)),
        lambda n: [None if at and (n + at) % 5 else value for at, value in enumerate(customer(n))],
    ),
    "non-ASCII": Shape(CustomerRow, partial(customer, first="Zoë 名")),
    "1234.56": all_alike(Decimal, lambda n: amount(n).replace("_", "")),
    "1.234,56": all_alike(Decimal, lambda n: amount(n).replace(".", ",").replace("_", ".")),
    "31/01/2024": all_alike(date, lambda n: DAY_FIRST[n % 25_000]),
    "31/01/2024 17:05": all_alike(datetime, lambda n: f"{DAY_FIRST[n % 25_000]} {n % 24:02}:{n % 59:02}"),
    "times with zones": all_alike(datetime, moment),
    "dates by format": all_alike(Annotated[date, Column(format="%d/%m/%Y")], lambda n: DAY_FIRST[n % 3650]),
    "UUIDs": all_alike(UUID, lambda n: f"{n:08x}-0000-4000-8000-{n * 7919:012x}"),
    "gzip": Shape(CustomerRow, customer, only=("CSV", "JSON Lines", "XML"), opener=partial(gzip.open, compresslevel=1)),
    "all quoted": Shape(CustomerRow, customer, only=("CSV",), quoting=csv.QUOTE_ALL),
    "1% line breaks": Shape(CustomerRow, lambda n: customer(n, "A\nb" if n % 100 == 99 else "First"), only=("CSV",)),
    "1% broken lines": Shape(CustomerRow, lambda n: customer(n)[: 5 if n % 100 == 99 else 8], only=("CSV",), bad=0.01),
    "1% bad values": Shape(
        CustomerRow, lambda n: [*customer(n)[:7], "unknown"] if n % 100 == 99 else customer(n), only=("CSV",), bad=0.01
    ),
}


def texts(row):
    return ["" if value is None else str(value) for value in row]


def widths_of(shape):
    sample = [texts(shape.row(n)) for n in range(10**7, 10**7 + 30)]
    return [max(map(len, column)) + 3 for column in zip(*sample, strict=True)]


def text_format(write: Callable) -> Callable:
    def write_file(path, shape, rows):
        with shape.opener(path, "wt", encoding="utf-8", newline="") as file:
            write(file, shape, rows)

    return write_file


@text_format
def write_csv(file, shape, rows):
    writer = csv.writer(file, quoting=shape.quoting, lineterminator="\n")
    writer.writerow(shape.names)
    writer.writerows(rows)


@text_format
def write_fixed_width(file, shape, rows):
    widths = widths_of(shape)
    file.writelines("".join(map(str.ljust, texts(row), widths)) + "\n" for row in rows)


@text_format
def write_barred(file, shape, rows):
    file.writelines("|".join(texts(row)) + "\n" for row in rows)


def objects(shape, rows) -> Iterator[str]:
    names, encode = shape.names, json.JSONEncoder(ensure_ascii=False).encode
    return (encode(dict(zip(names, row, strict=True))) for row in rows)


@text_format
def write_json_lines(file, shape, rows):
    file.writelines(each + "\n" for each in objects(shape, rows))


@text_format
def write_json(file, shape, rows):
    file.writelines((",\n" if at else "[") + each for at, each in enumerate(objects(shape, rows)))
    file.write("]")


@text_format
def write_xml(file, shape, rows):
    element = "<row>" + "".join(f"<{name}>{{}}</{name}>" for name in shape.names) + "</row>\n"
    file.write("<rows>\n")
    file.writelines(element.format(*texts(row)) for row in rows)
    file.write("</rows>")


def write_excel(path, shape, rows):
    import xlsxwriter

    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, shape.names)
        for line, row in enumerate(rows, 1):
            sheet.write_row(line, 0, row)


@dataclass(frozen=True)
class Format:
    write: Callable
    reader: Callable
    options: Callable[[Shape], dict] = lambda shape: {}
    weight: int = 1
    """Its files are smaller by this much, since they take so long to write."""


FORMATS = {
    "CSV": Format(write_csv, readers.CsvReader),
    "Fixed width": Format(write_fixed_width, readers.FixedWidthReader, lambda shape: {"widths": widths_of(shape)}),
    "Regex": Format(
        write_barred, readers.RegexReader, lambda shape: {"pattern": r"\|".join(["([^|]*)"] * len(shape.names))}
    ),
    "JSON Lines": Format(write_json_lines, readers.JsonLinesReader),
    "JSON": Format(write_json, readers.JsonReader),
    "XML": Format(write_xml, readers.XmlReader),
    "Excel": Format(write_excel, readers.ExcelReader, weight=5),
}
