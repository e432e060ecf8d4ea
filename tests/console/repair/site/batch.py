"""Jobs for the browser tests of repair, which real workers run."""

from pathlib import Path

from batchadmin.examples.batch.people_etl import PersonRow
from batchadmin.examples.models import Person
from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.readers import CsvReader
from jobs.writers import LogWriter, ModelWriter


class LoadTeams(Job, name="load_teams"):
    source: InputFile

    @chunked(size=5, skip=Skip(limit=1, whole_chunk=True))
    def load(self):
        return Pipeline(reader=CsvReader(self.source, PersonRow), writer=ModelWriter(Person))


class CallBank(Job, name="call_bank"):
    day: int

    @tasklet()
    def call(self):
        if not Path("bank-is-up").exists():
            raise ConnectionError(f"The bank did not answer for day {self.day}")


class RefuseAll(Job, name="refuse_all"):
    source: InputFile

    @chunked(skip=Skip(limit=1000))
    def load(self):
        def refuse(record):
            last = list(record)[-1]
            raise BadRecord(f"{last} is {record[last]}, which is not known", field=last)

        return Pipeline(reader=CsvReader(self.source, dict), processor=refuse, writer=LogWriter())
