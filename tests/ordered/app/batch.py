"""A feed that updates prices. A day fails while the file `down-DAY` is there, and waits while `slow-DAY` is."""

import time
from dataclasses import dataclass
from pathlib import Path

from jobs import InputFile, Job, JobError, Pipeline, chunked, tasklet
from jobs.readers import CsvReader
from jobs.writers import TableWriter


class Prices(Job, name="prices", ordered_by="day"):
    day: int

    @tasklet(atomic=True)
    def fetch(self):
        if Path(f"down-{self.day}").exists():
            raise JobError("The supplier is down.")

    @chunked(size=2)
    def load(self):
        def price(code):
            while code == 3 and Path(f"slow-{self.day}").exists():
                time.sleep(0.02)
            return {"code": code, "day": self.day}

        return Pipeline(reader=range(6), processor=price, writer=TableWriter("prices", key="code"))


@dataclass
class Name:
    code: int
    name: str


class Names(Job, name="names"):
    source: InputFile

    @chunked(size=1)
    def load(self):
        return Pipeline(reader=CsvReader(self.source, Name), writer=TableWriter("names"))
