"""One row of the table that benchmarks/writers.py prints, as JSON. With no arguments, the names of the rows."""

# ruff: noqa: E402 - models can be imported only once Django is set up

import gc
import json
import os
import resource
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import django
from django.db import connection, transaction
from django.db.models import Count, F

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
django.setup()

from benchmarks.writer_inputs import INPUTS, Input
from jobs import readers, writers
from jobs.definition.runtime import OpenContext, Part
from jobs.engine.chunks.pace import LARGEST_SIZE
from jobs.records.text import text_of

SLOW = ("sql", "sql-update", "excel")


class DiskOutput:
    name = "out"

    def __init__(self):
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.parts = []

    def append(self, data, summary=None):
        self.parts.append(Part(partial(os.pread, self.file.fileno(), len(data), self.file.tell()), summary))
        self.file.write(data)

    def publish(self, assemble):
        with self.file, tempfile.TemporaryFile() as whole:
            self.file.flush()
            assemble(self.parts, whole)


class Run:
    """Each public method is a row."""

    def __init__(self, given: Input, count, clock):
        self.given, self.count, self.clock = given, count, clock
        self.model, self.table, self.names = given.model, given.model._meta.db_table, given.names
        self.size = LARGEST_SIZE // given.weight
        self.seconds = 0.0
        with connection.schema_editor() as editor:
            editor.execute(f"DROP TABLE IF EXISTS {self.table}")
            editor.create_model(self.model)

    def insert(self):
        self._write(writers.TableWriter(self.table))

    def upsert(self):
        self._fill()
        self._write(writers.TableWriter(self.table, key="id"))

    def update(self):
        self._fill()
        self._write(writers.TableWriter(self.table, update_only=True))

    def model_insert(self):
        self._write(writers.ModelWriter(self.model))

    def sql(self):
        values = ", ".join(f":{name}" for name in self.names)
        self._write(writers.SqlWriter(f"INSERT INTO {self.table} ({', '.join(self.names)}) VALUES ({values})"))

    def sql_update(self):
        self._fill()
        changes = ", ".join(f"{name} = :{name}" for name in self.names[1:])
        self._write(writers.SqlWriter(f"UPDATE {self.table} SET {changes} WHERE id = :id"))

    def csv(self):
        self._write(writers.CsvWriter(DiskOutput()))

    def json(self):
        self._write(writers.JsonWriter(DiskOutput()))

    def json_lines(self):
        self._write(writers.JsonLinesWriter(DiskOutput()))

    def xml(self):
        self._write(writers.XmlWriter(DiskOutput()))

    def fixed_width(self):
        texts = list(map(text_of, self.given.values(self.count)))
        if not any("\n" in text for text in texts):
            self._write(writers.FixedWidthWriter(DiskOutput(), [len(text) + 20 for text in texts]))

    def excel(self):
        self._write(writers.ExcelWriter(DiskOutput()))

    def composite(self):
        self._write(writers.CompositeWriter(writers.ModelWriter(self.model), writers.CsvWriter(DiskOutput())))

    def routing(self):
        routes = {0: writers.ModelWriter(self.model), 1: writers.CsvWriter(DiskOutput())}
        field = dict.get if self.given.record is dict else getattr
        self._write(writers.RoutingWriter(routes, by=lambda record: field(record, "id") % 2))

    def query(self):
        self._read(readers.QueryReader(self._queryset()))

    def query_unindexed(self):
        self._read(readers.QueryReader(self._queryset().order_by(F("id") * 7919 % 10_007)))

    def query_grouped(self):
        if "email" in self.names:
            self._read(readers.QueryReader(self.model.objects.values("email").annotate(count=Count("id"))))

    def sql_reader(self):
        self._read(readers.SqlReader(f"SELECT * FROM {self.table}", key="id", record=self.given.record))

    def backfill(self):
        """Read instances under a lock, change one field, and write them back."""
        self._fill()
        reader, writer = (
            readers.QueryReader(self.model.objects.all()),
            writers.ModelWriter(self.model, update_only=True),
        )
        name, value = self.names[1], self.given.values(0)[1]
        with self._timed(), closing(reader):
            writer.open(OpenContext())
            reader.open(None, OpenContext(updates=writer.updates))
            for _ in range(0, self.count, self.size):
                with transaction.atomic():
                    records = reader.read(self.size).records
                    for record in records:
                        setattr(record, name, value)
                    assert not writer.write(writers.Chunk(records))

    def _queryset(self):
        """A queryset gives no dataclasses, so dicts stand in for them."""
        return self.model.objects.all() if self.given.record is self.model else self.model.objects.values()

    @contextmanager
    def _timed(self):
        began = self.clock()
        yield
        self.seconds += self.clock() - began

    def _fill(self):
        self._write(writers.TableWriter(self.table))
        connection.cursor().execute(f"ANALYZE {self.table}")
        self.seconds = 0.0

    def _write(self, writer):
        with self._timed():
            writer.open(OpenContext())
        ids = range(1, self.count + 1)
        for start in range(0, self.count, self.size):
            chunk = writers.Chunk(self.given.records(ids[start : start + self.size]))
            with self._timed(), transaction.atomic():
                refusals = writer.write(chunk)
            assert not refusals, next(iter(refusals.values()))
        with self._timed():
            writer.finish()

    def _read(self, reader):
        self._fill()
        count = 0
        with self._timed(), closing(reader):
            reader.open(None, OpenContext())
            while batch := reader.read(self.size):
                count += len(batch.records)
        assert count == self.count


CASES = {name.replace("_", "-"): case for name, case in vars(Run).items() if not name.startswith("_")}


def measure(name, records, large, clock):
    def microseconds(given, count):
        run = Run(given, max(count // given.weight, 1), clock)
        CASES[name](run)
        return run.seconds * 1e6 / run.count

    def figure(value):
        return f"{value:,.{1 if value < 100 else 0}f}" if value else "-"

    share, customers = 5 if name in SLOW else 1, INPUTS["dataclasses"]
    microseconds(customers, 100)  # Libraries are imported at their first use.
    gc.freeze()
    gc.set_threshold(100_000)  # As the engine does.
    cells = {"": name + " *" * (name in SLOW), "100 records, ms": figure(microseconds(customers, 100) / 10)}
    cells |= {kind: figure(microseconds(given, records // share)) for kind, given in INPUTS.items()}
    cells["peak MB"] = megabytes()
    return cells | {"large": figure(microseconds(customers, large // share)), "peak MB after it": megabytes()}


def megabytes():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


if __name__ == "__main__":
    match sys.argv[1:]:
        case [name, records, large, clock]:
            print(json.dumps(measure(name, int(records), int(large), getattr(time, clock))))
        case _:
            print(json.dumps(list(CASES)))
