import io
import json
import os

import pytest
from django.core.management import call_command

from jobs import InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.models import JobExecution
from jobs.readers import CsvReader
from jobs.writers import ModelWriter
from tests.support.defining import Line, numbers
from tests.support.repairing import fix, loader, retyped, run_job, states
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def job(capfdbinary):
    def run(*arguments):
        code = 0
        try:
            call_command("job", *map(str, arguments))
        except SystemExit as stopped:
            code = stopped.code
        out, err = capfdbinary.readouterr()
        return code, out, err.decode()

    return run


@pytest.fixture
def number(csv_file):
    return run_job(loader(), {"source": csv_file([1, "two,t", "three,t"])}).execution.pk


def test_what_skips_prints_is_corrected_and_replayed_once(job, number, tmp_path):
    path = tmp_path / "rejects.csv"
    path.write_bytes(job("skips", number)[1].replace(b",two,", b",2,").replace(b",three,", b",3,"))

    code, out, err = job("replay", number, path, "--json")

    document = json.loads(out)
    assert (code, document["status"], document["replay_of"], document["open_skips"]) == (0, "COMPLETED", number, 0)
    assert (document["steps"][0]["written"], "corrects 2" in err) == (2, True)
    assert (job("replay", number, path)[0], numbers()) == (2, [1, 2, 3])
    assert "has no open skipped records" in job("skips", number)[2]


def test_the_file_may_come_from_standard_input(job, number, monkeypatch):
    content = job("skips", number)[1].replace(b",two,", b",2,")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))

    assert (job("replay", number, "-")[0], states()) == (0, ["repaired", "open"])


def test_a_workbook_is_printed_and_comes_back_through_a_pipe(job, number, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, retyped(job("skips", number, "--format=xlsx")[1], {"two": "2"}))
    os.close(writing)

    with os.fdopen(reading) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert (job("replay", number, "-")[0], states()) == (0, ["repaired", "open"])


def test_a_workbook_is_not_printed_to_a_terminal(job, number, monkeypatch):
    monkeypatch.setattr("django.core.management.base.OutputWrapper.isatty", lambda _: True)

    code, out, err = job("skips", number, "--format=xlsx")

    assert (code, out, "> rejects.xlsx" in err) == (2, b"", True)


def test_without_a_file_all_open_records_are_replayed_with_their_stored_edits(job, number):
    fix(3, number="2")

    code, out, _ = job("replay", number)

    assert (code, numbers(), b"1 record is still to be repaired" in out) == (0, [1, 2], True)


def test_a_detached_replay_is_left_for_the_workers(job, number, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: None)

    code, out, _ = job("replay", number, "--detach", "--json")

    assert (code, json.loads(out)["status"], JobExecution.objects.latest("id").inline) == (0, "QUEUED", False)


def test_a_missing_file_or_execution_is_refused(job, number, tmp_path):
    code, out, err = job("replay", number, tmp_path / "none.csv", "--json")

    assert (code, json.loads(out)["error"], "No such file" in err) == (2, "bad_file", True)
    assert job("skips", number + 1)[:2] == (2, b"")


def test_stale_values_are_refused_unless_overridden(job, csv_file):
    keyed = loader(processor=lambda line: {"id": 1, "number": line.number}, writer=lambda _: ModelWriter(Row, key="id"))
    old, _ = (run_job(keyed, {"source": csv_file([line])}).execution.pk for line in ("one,t", 2))
    fix(2, number="1")

    assert (job("replay", old)[0], numbers()) == (2, [2])
    assert (job("replay", old, "--override")[0], numbers()) == (0, [1])


def test_replay_and_show_say_that_a_later_step_is_out_of_date(job, csv_file):
    class Totalling(Job, name="totalling"):
        source: InputFile

        @chunked(skip=Skip(limit=5))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @tasklet()
        def total(self):
            self.output("total.txt").write(str(Row.objects.count()))

    number = run_job(Totalling, {"source": csv_file([1, "two,t"])}).execution.pk
    assert b"ut of date" not in job("show", number)[1]
    fix(3, number="2")

    for arguments in (("replay", number), ("show", number), ("show", number + 1)):
        out = job(*arguments)[1].decode()
        assert "Out of date: total ran before the last records were written." in out, arguments
        assert "Output (out of date):" in out
    assert json.loads(job("show", number + 1, "--json")[1])["out_of_date"] == ["total"]
