"""Crash recovery empties an unlogged table, and keeps the checkpoint."""

import json

import psutil
import psycopg

from tests.support.processes import wait_for

JOB = """
from pathlib import Path
from jobs import Job, Pipeline, chunked
from jobs.readers import SqlReader
from jobs.writers import CsvWriter, TableWriter

def row(number):
    if number == 600 and not Path("mended").exists():
        raise RuntimeError("not yet")
    return {"number": number}

class Stage(Job, name="stage"):
    @chunked(size=100)
    def load(self):
        return Pipeline(reader=range(1000), processor=row, writer=TableWriter("staging"))

class Export(Job, name="export"):
    @chunked(size=100)
    def read(self):
        reader = SqlReader("SELECT number FROM public.staging", key="number")
        return Pipeline(reader=reader, processor=lambda read: row(**read), writer=CsvWriter(self.output("all.csv")))
"""


def crash(site):
    def has_recovered():
        try:
            return site.sql("SELECT count(*) FROM staging") == [(0,)]
        except psycopg.OperationalError:
            return False

    with site.connect() as connection:
        psutil.Process(connection.info.backend_pid).kill()
    wait_for(has_recovered)


def test_a_step_goes_on_after_a_clean_restart_of_the_server_but_not_after_a_crash(install):
    site = install(apps=["staging"])
    (site.cwd / "staging").mkdir()
    (site.cwd / "staging/batch.py").write_text(JOB)
    site.sql("CREATE UNLOGGED TABLE staging (number int)")
    site.run("job", "run", "stage", expect=1)
    site.restart_postgres()
    assert "not yet" in site.run("job", "restart", "1", expect=1).stdout

    crash(site)
    (site.cwd / "mended").touch()
    held = site.run("job", "restart", "2", "--json", expect=None)

    assert "table_emptied" in held.stdout
    site.run("job", "abandon", json.loads(held.stdout)["id"])
    site.run("job", "run", "stage", "--new")
    assert site.sql("SELECT count(DISTINCT number), count(*) FROM staging") == [(1000, 1000)]


def test_a_step_that_reads_an_emptied_table_does_not_complete_without_its_rows(install):
    site = install(apps=["staging"])
    (site.cwd / "staging").mkdir()
    (site.cwd / "staging/batch.py").write_text(JOB)
    site.sql("CREATE UNLOGGED TABLE staging AS SELECT generate_series(1, 1000) AS number")
    site.run("job", "run", "export", expect=1)

    crash(site)
    (site.cwd / "mended").touch()

    assert "table_emptied" in site.run("job", "restart", "1", "--json", expect=None).stdout
