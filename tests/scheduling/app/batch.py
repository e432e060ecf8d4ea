import time
from datetime import datetime
from pathlib import Path

from jobs import InputFile, Job, Pipeline, Schedule, Trigger, chunked, tasklet
from jobs.readers import CsvReader
from jobs.writers import ModelWriter
from tests.support.probe.models import Number


class EverySecond(Job, name="every_second"):
    at: datetime
    schedules = [Schedule("* * * * * *", values={"at": "{now}"}, catch_up=True, overlap=True)]

    @tasklet(atomic=True)
    def note(self):
        Number.objects.create(value=int(self.at.timestamp()) % 10**9 + 10**9)


class Feed(Job, name="feed"):
    """While the file `slow` exists, its launch hangs, as it would on copying a very large file."""

    source: InputFile
    triggers = [Trigger("*.csv", settle=0.2, archive="loaded")]

    @chunked()
    def load(self):
        while Path("slow").exists():
            Path("copying").touch()
            time.sleep(0.05)
        return Pipeline(reader=CsvReader(self.source, dict), writer=ModelWriter(Number))
