"""Jobs that use only documented names. Two files in the current directory switch their faults on.

While `broken` exists, a step fails at record 17. While `slow` exists, there is time to interrupt a step.
"""

import hashlib
import time
from dataclasses import asdict, dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

from jobs import (
    BadRecord,
    Expect,
    InputFile,
    InputFolder,
    Job,
    Pipeline,
    Schedule,
    Skip,
    Trigger,
    by_file,
    by_range,
    chunked,
    param,
    tasklet,
)
from jobs.readers import (
    Batch,
    CsvReader,
    ExcelReader,
    FixedWidthReader,
    JsonLinesReader,
    JsonReader,
    QueryReader,
    Reader,
    RegexReader,
    SqlReader,
    XmlReader,
)
from jobs.writers import (
    CompositeWriter,
    CsvWriter,
    ExcelWriter,
    FixedWidthWriter,
    JsonLinesWriter,
    JsonWriter,
    ModelWriter,
    XmlWriter,
)

from .models import Price, Row, Source

SIZE = 4
FIELDS = ["number", "name", "amount", "day"]
WIDTHS = {"number": 4, "name": 12, "amount": 8, "day": 10}


@dataclass
class Item:
    number: int
    name: str
    amount: Decimal
    day: date


def item(number):
    return Item(number, f"Zoë {number}", number + Decimal("0.50"), date(2024, 1, number))


class Items(Reader):
    def open(self, checkpoint, setting):
        self.next = checkpoint["next"] if checkpoint else 1

    def read(self, size):
        numbers = range(self.next, min(self.next + size, 31))
        self.next += len(numbers)
        return Batch([item(number) for number in numbers], checkpoint={"next": self.next}) if numbers else None


def process(record):
    fields = record if isinstance(record, dict) else asdict(record)
    if Path("slow").exists():
        time.sleep(0.3)
    if fields["number"] == 17 and Path("broken").exists():
        raise RuntimeError("The service is down.")
    return fields


def appending(label, reader, processor=process):
    return Pipeline(reader=reader, processor=lambda each: {**processor(each), "label": label}, writer=ModelWriter(Row))


def source_rows():
    return Source.objects.values(*FIELDS)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class LoadFile(Job, name="load_file"):
    label: str
    source: InputFile
    kind: str = "csv"

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        readers = {
            "csv": lambda: CsvReader(self.source, Item),
            "fixed": lambda: FixedWidthReader(self.source, Item, WIDTHS),
            "regex": lambda: RegexReader(self.source, Item, r" *(\d+)(Zoë \d+) +([\d.]+)(\d{4}-\d\d-\d\d)"),
            "json": lambda: JsonReader(self.source, Item, path="items"),
            "jsonl": lambda: JsonLinesReader(self.source, Item),
            "xml": lambda: XmlReader(self.source, Item, tag="item"),
            "excel": lambda: ExcelReader(self.source, Item),
        }
        return appending(self.label, readers[self.kind]())


class LoadFolder(Job, name="load_folder"):
    label: str
    folder: InputFolder

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        return appending(self.label, CsvReader(self.folder, Item))


class LoadByFile(Job, name="load_by_file"):
    label: str
    folder: InputFolder

    @chunked(size=SIZE, partitions=by_file("folder"))
    def load(self) -> Pipeline:
        return appending(self.label, CsvReader(self.partition, Item))


class LoadByRange(Job, name="load_by_range"):
    label: str

    @chunked(size=SIZE, partitions=by_range(Source, parts=3))
    def load(self) -> Pipeline:
        return appending(self.label, QueryReader(self.partition.filter(source_rows())))


def reader_of(kind):
    readers = {
        "query": lambda: QueryReader(source_rows()),
        "ordered_query": lambda: QueryReader(source_rows().order_by("-day", "amount")),
        "sql": lambda: SqlReader("SELECT number, name, amount, day FROM upgrade_source", key="number"),
        "iterable": lambda: (item(number) for number in range(1, 31)),
        "path": lambda: CsvReader(InputFile.at("inputs/items.csv"), Item),
        "custom": Items,
    }
    return readers[kind]()


class LoadFrom(Job, name="load_from"):
    label: str
    kind: str

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        return appending(self.label, reader_of(self.kind))


def file_writer(job):
    output = job.output(f"items.{job.kind}")

    def totals(summary):
        return {"count": summary.count, "amount": summary.totals["amount"]}

    def total_row(summary):
        return ["Total", *totals(summary).values()]

    writers = {
        "csv": lambda: CsvWriter(output, totals="amount", footer=total_row),
        "txt": lambda: FixedWidthWriter(output, WIDTHS, footer=lambda summary: f"END {summary.count}"),
        "json": lambda: JsonWriter(output, totals="amount", footer=totals),
        "jsonl": lambda: JsonLinesWriter(output),
        "xml": lambda: XmlWriter(output, totals="amount", footer=totals),
        "xlsx": lambda: ExcelWriter(output, totals="amount", footer=total_row),
    }
    return writers[job.kind]()


class Export(Job, name="export"):
    label: str
    kind: str

    @chunked(size=SIZE)
    def export(self) -> Pipeline:
        return Pipeline(reader=QueryReader(source_rows()), processor=process, writer=file_writer(self))


class ExportByRange(Job, name="export_by_range"):
    label: str
    kind: str

    @chunked(size=SIZE, partitions=by_range(Source, parts=3))
    def export(self) -> Pipeline:
        reader = QueryReader(self.partition.filter(source_rows()))
        return Pipeline(reader=reader, processor=process, writer=file_writer(self))


class Upsert(Job, name="upsert"):
    source: InputFile

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        writer = ModelWriter(Price, key="number")
        return Pipeline(reader=CsvReader(self.source, Item), processor=process, writer=writer)


class LoadExpected(Job, name="load_expected"):
    label: str
    source: InputFile

    @chunked(size=SIZE, expect=Expect(at_least=100))
    def load(self) -> Pipeline:
        return appending(self.label, CsvReader(self.source, Item))


class LoadWithSkips(Job, name="load_with_skips"):
    label: str
    source: InputFile

    @chunked(size=SIZE, skip=Skip(limit=20))
    def load(self) -> Pipeline:
        return Pipeline(
            reader=CsvReader(self.source, Item),
            processor=lambda each: {**process(each), "label": self.label},
            writer=CompositeWriter(ModelWriter(Row), CsvWriter(self.output("loaded.csv"))),
        )


class RefuseOne(Job, name="refuse_one"):
    label: str
    kind: str

    @chunked(size=SIZE, skip=Skip(limit=1))
    def load(self) -> Pipeline:
        def check(record):
            fields = record if isinstance(record, dict) else asdict(record)
            if fields["name"] == "Zoë 7":
                raise BadRecord("Nobody has this name.", field="name")
            return fields

        return appending(self.label, reader_of(self.kind), check)


class Bill(Job, name="bill"):
    """Its output shows the parameters and the context as the last step gets them."""

    label: str
    rate: Decimal
    cutoff: datetime
    tags: list[str]
    last: int = 30
    region: str = "north"
    fee: Decimal = Decimal("2.00")
    note: str | None = None
    api_key: str = param(secret=True)

    @tasklet()
    def sign_in(self) -> None:
        self.context["header"] = f"Bearer {self.api_key}"
        self.context["total"] = 0
        self.log.info("Signing in with %s", self.api_key)

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        def add(record):
            self.context["total"] += record.number
            return process(record)

        return appending(self.label, [item(number) for number in range(1, self.last + 1)], add)

    @tasklet()
    def report(self) -> None:
        self.log.info("Sending %s", self.context["header"])
        values = [self.rate, self.cutoff.timestamp(), list(self.tags), self.last, self.region, self.fee, self.note]
        values += [self.context["total"], self.result("load").written]
        values += [sha256(self.api_key), sha256(self.context["header"])]
        self.output("report.txt").write(repr(values).encode())


class CloseYear(Job, name="close_year"):
    day: date

    schedules = [Schedule("@yearly", values={"day": "{yesterday}"}, catch_up=True)]

    @tasklet()
    def close(self) -> None:
        self.output("day.txt").write(str(self.day).encode())


class CallPartner(Job, name="call_partner", groups=["Finance"]):
    day: date
    api_key: str = param(secret=True)

    @tasklet()
    def call(self) -> None:
        self.output("call.txt").write(f"{self.day} {sha256(self.api_key)}".encode())


class LoadArrivals(Job, name="load_arrivals"):
    source: InputFile

    triggers = [Trigger("arrivals/*.csv", settle=0, archive="loaded")]

    @chunked(size=SIZE)
    def load(self) -> Pipeline:
        return appending("arrivals", CsvReader(self.source, Item))
