"""A job in which a lost or a doubled record would show: its table has no unique key, and it writes a file too."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from jobs import BadRecord, InputFolder, Job, Pipeline, Skip, by_file, chunked, tasklet
from jobs.readers import CsvReader
from jobs.writers import CompositeWriter, CsvWriter, TableWriter

BRAKE = Path("brake")
"""While this file is in the working folder, the job is slow enough to be caught in the act."""


@dataclass
class Entry:
    number: int


def process(entry):
    if BRAKE.exists():
        time.sleep(0.004)
    if entry.number % 101 == 0:
        raise BadRecord("Refused.")
    return None if entry.number % 10 == 0 else entry


class Endure(Job, name="endure"):
    folder: InputFolder

    @chunked(size=50, skip=Skip(limit=1_000_000), partitions=by_file("folder"))
    def load(self):
        Path(f"{self.partition.name}.pid").write_text(str(os.getpid()))
        writer = CompositeWriter(TableWriter("entries"), CsvWriter(self.output("entries.csv")))
        return Pipeline(reader=CsvReader(self.partition, Entry), processor=process, writer=writer)


class Hang(Job, name="hang"):
    @tasklet()
    def hang(self):
        while BRAKE.exists():
            time.sleep(0.05)
