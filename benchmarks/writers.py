"""Time and peak memory of the writers and of QueryReader, without the engine.

    python benchmarks/writers.py [CASE ...] [--records 300000 3000000] [--chunk 5000]

Each case runs in a process of its own, on a throw-away PostgreSQL, with a commit for each chunk. The time that it
takes to generate the records is left out. `copy` is the floor: one raw COPY of the same customers.
"""

import argparse
import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, make_dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from operator import attrgetter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from django.db import connection, transaction

from jobs import writers
from jobs.definition.runtime import Part, Setting
from jobs.readers import QueryReader


@dataclass(slots=True)
class Row:
    id: int
    first_name: str
    last_name: str
    email: str
    gender: str
    contact_no: str
    country: str
    dob: date


WIDE_TYPES = [(f"c{n}", ("bigint", "varchar(20)", "numeric(12, 2)", "date")[n % 4]) for n in range(200)]
Wide = make_dataclass("Wide", [name for name, _ in WIDE_TYPES], slots=True)
Amounts = make_dataclass("Amounts", ["id", "a", "b", "c", "d"], slots=True)
EPOCH = date(1940, 1, 1)


def customer(n: int) -> Row:
    names = f"First{n % 997}", f"Last{n % 991}", f"user{n}@example.com"
    return Row(n, *names, "Female", f"555-{n:08}", f"Country{n % 200}", EPOCH + timedelta(n % 25_000))


def with_duplicates(n: int) -> Row:
    return customer(n - 37 if n % 100 == 99 else n)


def sparse(n: int) -> Row:
    return replace(customer(n), email=None, gender=None, contact_no=None, dob=None) if n % 4 else customer(n)


def wide(n: int) -> object:
    return Wide(*[n, f"text{n}", Decimal(n).scaleb(-2), EPOCH + timedelta(n % 25_000)] * 50)


def amounts(n: int) -> object:
    return Amounts(n, *(Decimal(n * factor).scaleb(-2) for factor in (1, 3, 7, 11)))


class Clock:
    wall = cpu = server = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        server, wall, cpu = server_seconds(), time.perf_counter(), time.process_time()
        yield
        self.wall += time.perf_counter() - wall
        self.cpu += time.process_time() - cpu
        self.server += server_seconds() - server


def server_seconds() -> float:
    """The CPU time of this connection's server process, where Linux tells it."""
    statistics = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat")
    return int(statistics.read_text().split()[0]) / 1e9 if statistics.exists() else 0.0


class DiskOutput:
    name = "out"

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.parts: list[Part] = []

    def append(self, data: bytes, summary: object = None) -> None:
        self.parts.append(Part(partial(os.pread, self.file.fileno(), len(data), self.file.tell()), summary))
        self.file.write(data)

    def publish(self, assemble: Callable) -> None:
        self.file.flush()
        with tempfile.TemporaryFile() as whole:
            assemble(self.parts, whole)


@dataclass
class Bench:
    """Each public method is a case."""

    count: int
    size: int
    model: type
    clock: Clock

    def copy(self) -> None:
        self._fill(self.clock)

    def insert(self) -> None:
        self._write(writers.ModelWriter(self.model))

    def duplicates(self) -> None:
        self._write(writers.ModelWriter(self.model), with_duplicates)

    def upsert(self) -> None:
        self._fill()
        self._write(writers.ModelWriter(self.model, key="id"))

    def update(self) -> None:
        self._fill()
        self._write(writers.ModelWriter(self.model, update_only=True, fields=["email"]))

    def nulls(self) -> None:
        self._write(self._table(f"AS SELECT * FROM {self.model._meta.db_table}"), sparse)

    def decimals(self) -> None:
        self._write(self._table(f"(id bigint, {', '.join(f'{name} numeric(14, 2)' for name in 'abcd')})"), amounts)

    def wide(self) -> None:
        self.count //= 25
        self._write(self._table(f"({', '.join(map(' '.join, WIDE_TYPES))})"), wide)

    def sql(self) -> None:
        self.count //= 10
        names = Row.__slots__
        into = f"{self.model._meta.db_table} ({', '.join(names)})"
        self._write(writers.SqlWriter(f"INSERT INTO {into} VALUES (:{', :'.join(names)})"))

    def export(self) -> None:
        self._export(self.model.objects.values())

    def export_instances(self) -> None:
        self._export(self.model.objects.all())

    def export_unindexed(self) -> None:
        self._export(self.model.objects.values().order_by("last_name"))

    def export_grouped(self) -> None:
        from django.db.models import Count

        self._export(self.model.objects.values("email").annotate(count=Count("id")))

    def csv(self) -> None:
        self._write(writers.CsvWriter(DiskOutput()))

    def fixed(self) -> None:
        self._write(writers.FixedWidthWriter(DiskOutput(), [8, 12, 12, 28, 6, 12, 12, 10]))

    def jsonl(self) -> None:
        self._write(writers.JsonLinesWriter(DiskOutput()))

    def json(self) -> None:
        self._write(writers.JsonWriter(DiskOutput()))

    def xml(self) -> None:
        self._write(writers.XmlWriter(DiskOutput()))

    def excel(self) -> None:
        self.count //= 10
        self._write(writers.ExcelWriter(DiskOutput()))

    def _table(self, definition: str) -> writers.Writer:
        connection.cursor().execute(f"CREATE TABLE other {definition}")
        return writers.TableWriter("other")

    def _fill(self, clock: Clock | None = None) -> None:
        with tempfile.TemporaryFile("w+") as file, connection.cursor() as cursor:
            file.writelines("\t".join(map(str, values(customer(n)))) + "\n" for n in range(self.count))
            file.seek(0)
            with (clock or Clock()).running(), cursor.copy(f"COPY {self.model._meta.db_table} FROM STDIN") as copy:
                while block := file.buffer.read(1 << 16):
                    copy.write(block)
            cursor.execute("VACUUM ANALYZE")

    def _write(self, writer: writers.Writer, make: Callable[[int], object] = customer) -> None:
        writer.open(Setting())
        for start in range(0, self.count, self.size):
            chunk = writers.Chunk(map(make, range(start, min(start + self.size, self.count))))
            with self.clock.running(), transaction.atomic():
                writer.write(chunk)
        with self.clock.running():
            writer.finish()

    def _export(self, queryset: object) -> None:
        self._fill()
        reader, writer = QueryReader(queryset), writers.CsvWriter(DiskOutput())
        with self.clock.running():
            reader.open(None, Setting())
            writer.open(Setting())
            while batch := reader.read(self.size):
                writer.write(writers.Chunk(batch.records))
            writer.finish()


values = attrgetter(*Row.__slots__)
CASES = [name for name, member in vars(Bench).items() if callable(member) and not name.startswith("_")]


def measure(case: str, count: int, size: int) -> None:
    import django

    django.setup()
    from batchadmin.examples.models import Customer

    with connection.schema_editor() as editor:
        editor.execute(f"DROP TABLE IF EXISTS other, {Customer._meta.db_table}")
        editor.create_model(Customer)
    gc.freeze()
    gc.set_threshold(100_000)
    bench = Bench(count, size, Customer, Clock())
    getattr(bench, case)()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = "".join(f"{each:>10.2f}" for each in (bench.clock.wall, bench.clock.cpu, bench.clock.server))
    print(f"{case:18}{bench.count:>11,}{seconds}{peak:>10.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    parser.add_argument("--records", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--chunk", type=int, default=5000)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.cases[0], options.records[0], options.chunk)
        return
    print(f"{'case':18}{'records':>11}{'wall s':>10}{'Python s':>10}{'server s':>10}{'peak MB':>10}", flush=True)
    with tempfile.TemporaryDirectory() as home:
        # Never the user's own database: a case drops its tables.
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("DATABASE_", "BATCHADMIN_"))}
        environment = kept | {"BATCHADMIN_HOME": home, "DJANGO_SETTINGS_MODULE": "batchadmin.settings"}
        for case in options.cases:
            for count in options.records:
                command = [sys.executable, __file__, "--child", case, f"--records={count}", f"--chunk={options.chunk}"]
                subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
