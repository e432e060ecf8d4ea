"""Records per second of CPU, and peak memory, for each file reader.

    python benchmarks/readers.py [--records 300000 3000000] [--chunk 1000] [CASE ...]

Each case writes a generated file, then reads and converts it in a process of its own. No database is involved.
"""

import argparse
import gc
import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, make_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs import InputFile, readers
from jobs.definition.runtime import Setting


@dataclass(slots=True)
class Customer:
    id: int
    first_name: str
    last_name: str
    email: str
    gender: str
    contact_no: str
    country: str
    dob: date


Row = list[str]
NAMES = [field.name for field in fields(Customer)]
WIDTHS = [8, 12, 12, 28, 6, 12, 12, 10]
DAYS = [date(1940, 1, 1) + timedelta(days) for days in range(25_000)]
Wide = make_dataclass("Wide", [(f"c{n}", (int, str, Decimal, date)[n % 4]) for n in range(200)], slots=True)
Sparse = make_dataclass("Sparse", [(name, kind | None) for name, kind in Customer.__annotations__.items()], slots=True)
Payment = make_dataclass(
    "Payment", [("id", int), ("at", datetime), *((f"sum{n}", Decimal) for n in range(4))], slots=True
)


def customers(count: int, day: str = "%Y-%m-%d", first: str = "First") -> Iterator[Row]:
    days = [each.strftime(day) for each in DAYS]
    for n in range(count):
        names = [f"{first}{n % 997}", f"Last{n % 991}", f"user{n}@example.com"]
        yield [
            str(n),
            *names,
            "FM"[n % 2],
            f"555-{n % 1000:03}-{n % 9973:04}",
            f"Country {n % 97}",
            days[n * 7 % 25_000],
        ]


def changed(rows: Iterable[Row], every: int, change: Callable[[Row], Row]) -> Iterator[Row]:
    return (change(row) if n % every == every - 1 else row for n, row in enumerate(rows))


def csv(rows: Iterable[Row], record: type = Customer, quote: str = "", end: str = "\n") -> Iterator[str]:
    for row in chain([[field.name for field in fields(record)]], rows):
        yield quote + f"{quote},{quote}".join(row) + quote + end


def objects(count: int) -> Iterator[str]:
    return (json.dumps(dict(zip(NAMES, [int(row[0]), *row[1:]], strict=True))) for row in customers(count))


def elements(count: int) -> Iterator[str]:
    for row in customers(count):
        yield "<c>" + "".join(f"<{name}>{cell}</{name}>" for name, cell in zip(NAMES, row, strict=True)) + "</c>\n"


def wide(count: int) -> Iterator[Row]:
    return ([str(n), f"text {n}", f"{n}.25", str(DAYS[n % 25_000])] * 50 for n in range(count))


def payments(count: int) -> Iterator[Row]:
    return ([str(n), f"{DAYS[n % 25_000]} 12:{n % 60:02}:00", *[f"{n % 9973}.{n % 100:02}"] * 4] for n in range(count))


@dataclass
class Case:
    content: Callable[[int], Iterable]
    reader: Callable = readers.CsvReader
    record: type = Customer
    share: float = 1
    """Of the number of records asked for, where each record is large."""


CASES = {
    "csv": Case(lambda n: csv(customers(n))),
    "csv-crlf": Case(lambda n: csv(customers(n), end="\r\n")),
    "csv-quoted": Case(lambda n: csv(customers(n), quote='"')),
    "csv-line-breaks": Case(lambda n: csv(changed(customers(n), 100, lambda r: [*r[:6], '"a\nb"', r[7]]))),
    "csv-non-ascii": Case(lambda n: csv(customers(n, first="Zoë 名"))),
    "csv-day-first": Case(lambda n: csv(customers(n, day="%d/%m/%Y"))),
    "csv-nulls": Case(lambda n: csv(changed(customers(n), 2, lambda r: [r[0], *[""] * 7]), Sparse), record=Sparse),
    "csv-bad-values": Case(lambda n: csv(changed(customers(n), 100, lambda r: [*r[:7], "unknown"]))),
    "csv-bad-lines": Case(lambda n: csv(changed(customers(n), 100, lambda r: r[:5]))),
    "csv-decimals": Case(lambda n: csv(payments(n), Payment), record=Payment),
    "csv-200-columns": Case(lambda n: csv(wide(n), Wide), record=Wide, share=0.04),
    "csv-long-text": Case(lambda n: csv(customers(n, first="word " * 1000)), share=0.02),
    "csv-gzip": Case(lambda n: csv(customers(n))),
    "fixed-width": Case(
        lambda n: ("".join(map(str.ljust, row, WIDTHS)) + "\n" for row in customers(n)),
        partial(readers.FixedWidthReader, widths=WIDTHS),
    ),
    "regex": Case(
        lambda n: ("|".join(row) + "\n" for row in customers(n)),
        partial(readers.RegexReader, pattern=r"\|".join(["([^|]*)"] * 8)),
    ),
    "json-lines": Case(lambda n: (each + "\n" for each in objects(n)), readers.JsonLinesReader),
    "json": Case(
        lambda n: chain("[", (("," if at else "") + each for at, each in enumerate(objects(n))), "]"),
        readers.JsonReader,
    ),
    "xml": Case(lambda n: chain(["<all>\n"], elements(n), ["</all>"]), readers.XmlReader),
    "excel": Case(lambda n: chain([NAMES], customers(n)), readers.ExcelReader, share=0.1),
}


def write(name: str, path: Path, count: int) -> None:
    content = CASES[name].content(count)
    if name == "excel":
        import xlsxwriter

        with xlsxwriter.Workbook(path, {"constant_memory": True}) as workbook:
            sheet = workbook.add_worksheet()
            for line, row in enumerate(content):
                sheet.write_row(line, 0, row)
        return
    opener = partial(gzip.open, compresslevel=1) if name.endswith("gzip") else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        file.writelines(content)


def measure(name: str, path: Path, chunk: int) -> dict:
    # As the engine does while a step runs.
    gc.freeze()
    gc.set_threshold(100_000)
    started, count = time.process_time(), 0
    reader = CASES[name].reader(InputFile.at(path), CASES[name].record)
    reader.open(None, Setting())
    while batch := reader.read(chunk):
        count += len(batch.records)
    reader.close()
    # Unlike getrusage, this leaves out what the parent process held.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return {"count": count, "seconds": time.process_time() - started, "peak": int(peak) / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--records", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--chunk", type=int, default=1000)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.cases[0], arguments.measure, arguments.chunk)))
        return
    print(f"{'case':<18}{'records':>11}{'file MB':>9}{'CPU s':>8}{'records/s':>11}{'MB/s':>7}{'peak MB':>9}")
    for name in arguments.cases:
        for asked in arguments.records:
            count = int(asked * CASES[name].share)
            with tempfile.TemporaryDirectory() as folder:
                write(name, path := Path(folder, name), count)
                size = path.stat().st_size / 1e6
                command = [sys.executable, __file__, name, "--chunk", str(arguments.chunk), "--measure", str(path)]
                result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            if result["count"] != count:
                sys.exit(f"{name}: read {result['count']:,} of {count:,} records")
            seconds = result["seconds"]
            speed = f"{seconds:>8.2f}{count / seconds:>11,.0f}{size / seconds:>7.0f}"
            print(f"{name:<18}{count:>11,}{size:>9.0f}{speed}{result['peak']:>9.0f}", flush=True)


if __name__ == "__main__":
    main()
