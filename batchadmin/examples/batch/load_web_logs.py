import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import WebRequest
from jobs import InputFolder, Job, Pipeline, Skip, by_file, chunked, param
from jobs.readers import CsvReader
from jobs.writers import ModelWriter


@dataclass
class LogEntry:
    date: datetime.date
    time: datetime.time
    duration: Decimal


class LoadWebLogs(Job, name="load_web_logs"):
    """Load a folder of web logs, each file on a worker of its own.

    A chunk with a bad line is set aside whole, up to 10 chunks. Open it from the step's page to correct and replay it.
    """

    folder: InputFolder = param(
        help="A folder of .log files, or a glob. Each line is date;time;duration.",
        pattern="*.log",
        samples={"Three logs, with one bad chunk": SAMPLES / "web_logs"},
    )
    date: datetime.date = param(help="The day of this batch, which is stored with each request.")

    @chunked(size=100, partitions=by_file("folder"), skip=Skip(limit=10, whole_chunk=True))
    def load(self) -> Pipeline:
        def with_batch_date(entry: LogEntry) -> dict[str, Any]:
            return {**vars(entry), "batch_date": self.date}

        reader = CsvReader(self.partition, LogEntry, header=False, delimiter=";")
        return Pipeline(reader=reader, processor=with_batch_date, writer=ModelWriter(WebRequest))
