import datetime
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from batchadmin.examples.models import Person
from jobs import BadRecord, InputFile, Job, Pipeline, Retry, Skip, chunked, param, tasklet
from jobs.readers import CsvReader
from jobs.writers import CsvWriter, ModelWriter


@dataclass
class Visit:
    first_name: str
    day: datetime.date


class LoadVisits(Job, name="load_visits"):
    """Load visits, storing each one's month as an age."""

    source: InputFile

    @chunked(skip=Skip(limit=5))
    def load(self):
        def as_person(visit):
            return {"first_name": visit.first_name, "age": visit.day.month, "email": "visitor@example.com"}

        return Pipeline(reader=CsvReader(self.source, Visit), processor=as_person, writer=ModelWriter(Person))


class SendReport(Job, name="send_report"):
    """Take a value of every kind."""

    day: datetime.date
    region: Literal["north", "south"]
    limit: Decimal = Decimal("1.500")
    notify: bool = True
    recipients: list[str] = param(default=["Lee, Ann", "Bo"], help="Who gets <it>.")
    token: str | None = param(secret=True)

    @tasklet()
    def send(self):
        self.log.info("Sent %s for %s to %s, up to %s", self.day, self.region, self.recipients, self.limit)


class Watch(Job, name="watch"):
    """Log until a file appears, and then publish one."""

    gate: str
    stubborn: bool = False

    @tasklet(exactly_once=True)
    def wait(self):
        self.log.warning("Waiting for the gate")
        for beat in range(1, 3000):
            if Path(self.gate).exists():
                break
            if not self.stubborn:
                self.stop_if_asked()
            self.log.info("Beat %s", beat)
            time.sleep(0.2)

    @chunked()
    def publish(self):
        return Pipeline(reader=[{"gate": "open"}], writer=CsvWriter(self.output("result.csv")))


class ManyParts(Job, name="reconcile_the_accounts_of_every_subsidiary_with_the_general_ledger_and_report_differences"):
    """Have long names and many partitions, a few of which fail."""

    parts: int = 500

    @chunked(
        size=5,
        skip=Skip(limit=1000),
        retry=Retry(on=TimeoutError, attempts=2, backoff=0),
        partitions=lambda job: range(job.parts),
    )
    def compare_each_subsidiary_with_the_general_ledger_line_by_line(self):
        timed_out = set()

        def compare(line):
            if self.partition % 97 == 7 and line == 8:
                raise ArithmeticError("The ledger does not balance. " + "x" * 300)
            if self.partition % 11 == 1 and line == 3:
                raise BadRecord("The line has no counterpart.")
            if self.partition % 13 == 2 and line not in timed_out:
                timed_out.add(line)
                raise TimeoutError
            return line if line % 4 else None

        return Pipeline(reader=range(10), processor=compare, writer=lambda lines: None)

    @tasklet()
    def report_the_differences_to_the_controller_of_each_subsidiary(self):
        pass
