"""Files that hold a step before it writes: one that lacks a usual column, and one with no good record."""

from dataclasses import dataclass
from datetime import date

import pytest

from jobs import InputFile, InputFolder, Job, Pipeline, Skip, by_file, chunked, tasklet
from jobs.models import AuditEntry, StepExecution
from jobs.readers import CsvReader, JsonLinesReader
from jobs.repair.replay import replay
from jobs.repair.selection import Selection
from jobs.testing import run_execution, run_job
from jobs.writers import CsvWriter
from tests.support.defining import OPERATOR, Fuse, RowWriter, deploy, numbers, refusal_of, trace, traces

pytestmark = pytest.mark.django_db
USUAL, RENAMED = "Number,Active,Note", "Number,Is Active,Note"


@dataclass
class Product:
    number: int
    active: bool = True


@pytest.fixture
def file(tmp_path):
    def write(name, header, *lines):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        rows = (f"{line}{',no' * header.count(',')}" if isinstance(line, int) else line for line in lines)
        path.write_text("\n".join([header, *rows]))
        return path

    return write


def loader(kind=InputFile, *, record=Product, reader=CsvReader, process=None, **step):
    class Load(Job, name="load"):
        source: kind

        @chunked(size=2, **step)
        def load(self):
            files = self.partition if "partitions" in step else self.source
            return Pipeline(reader=reader(files, record), processor=process, writer=RowWriter())

    return Load


def held_by(run):
    return run.status, run.execution.failures.get().conflict


def test_a_launch_is_refused_naming_the_absent_and_the_unused_columns(file):
    job = loader()
    good = run_job(job, {"source": file("a.csv", USUAL, 1)}).execution

    [conflict] = refusal_of(run_job, job, {"source": file("b.csv", RENAMED, 2)}).conflicts

    assert conflict.code == "missing_column"
    assert f'b.csv has no column for "active". The last good run, #{good.pk}, had one.' in conflict.message
    assert 'Unused columns: "Is Active", "Note".' in conflict.message
    assert (conflict.facts["absent"], conflict.facts["unused"]) == (["active"], ["Is Active", "Note"])
    assert numbers() == [1]


def test_a_waiver_is_audited_and_the_next_run_does_not_expect_the_column(file):
    job = loader()
    run_job(job, {"source": file("a.csv", USUAL, 1)})

    run_job(job, {"source": file("b.csv", RENAMED, 2)}, waive=["missing_column"])
    run_job(job, {"source": file("c.csv", RENAMED, 3)})

    assert numbers() == [1, 2, 3]
    assert "missing_column" in AuditEntry.objects.get(action="override").detail


def test_a_column_that_no_field_needs_may_go(file):
    run_job(loader(), {"source": file("a.csv", USUAL, 1)})
    assert run_job("load", {"source": file("b.csv", "ACTIVE,number", "no,2")}).status == "COMPLETED"


def test_a_dict_misses_any_column(file):
    job = loader(record=dict, process=lambda row: int(row["Number"]))
    run_job(job, {"source": file("a.csv", USUAL, 1)})
    [conflict] = refusal_of(run_job, job, {"source": file("b.csv", RENAMED, 2)}).conflicts
    assert (conflict.facts["absent"], conflict.facts["unused"]) == (["Active"], ["Is Active"])


@pytest.mark.parametrize(("second", "is_missed"), [(', "active": false', True), ("", False)])
def test_a_json_key_is_missed_only_if_every_record_had_it(file, second, is_missed):
    job = loader(reader=JsonLinesReader)
    run_job(job, {"source": file("a", '{"number": 1, "active": false}', f'{{"number": 2{second}}}')})
    values = {"source": file("b", '{"number": 3, "on": false}')}
    assert refusal_of(run_job, job, values).conflicts if is_missed else run_job(job, values).status == "COMPLETED"


@pytest.mark.parametrize("step", [{}, {"partitions": by_file("source")}], ids=["one reader", "partitions"])
def test_the_last_file_of_a_folder_holds_the_step_before_the_first_is_written(file, step):
    job = loader(InputFolder, **step)
    run_job(job, {"source": file("old/a.csv", USUAL, 0).parent})
    for number in range(1, 52):
        file(f"new/{number:02}.csv", USUAL, number)

    run = run_job(job, {"source": file("new/z.csv", RENAMED, 52).parent})

    assert (held_by(run), numbers()) == (("FAILED", "missing_column"), [0])
    assert run.execution.instance.file_readings.latest("id").report["unused"] == ["Is Active", "Note"]
    assert held_by(run := run.restart()) == ("FAILED", "missing_column")
    assert run.restart({"source": [file("fixed/z.csv", USUAL, 52)]}).status == "COMPLETED"
    assert sorted(numbers()) == list(range(53))


def test_a_file_at_a_path_is_held_and_once_begun_is_not_held_again(file):
    path, fuse = file("a.csv", USUAL, 1), Fuse()

    class Load(Job, name="load"):
        day: int

        @chunked(size=1)
        def load(self):
            process = lambda row: fuse() or row if row.number == 3 else row  # noqa: E731
            return Pipeline(reader=CsvReader(InputFile.at(path), Product), processor=process, writer=RowWriter())

    run_job(Load, {"day": 1})
    file("a.csv", RENAMED, 2, 3)
    run = run_job(Load, {"day": 2})
    assert (held_by(run), numbers()) == (("FAILED", "missing_column"), [1])

    run = run.restart(waive=["missing_column"])
    fuse.mend()

    assert (run.restart().status, numbers()) == ("COMPLETED", [1, 2, 3])


def test_the_hold_comes_before_an_earlier_step_empties_the_table(file):
    class Load(Job, name="load"):
        source: InputFolder

        @tasklet()
        def clear(self):
            trace("cleared")

        @chunked()
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Product), writer=RowWriter())

    run_job(Load, {"source": file("old/a.csv", USUAL, 1).parent})
    file("new/a.csv", USUAL, 2)

    run = run_job(Load, {"source": file("new/b.csv", RENAMED, 3).parent})

    assert (held_by(run), traces()) == (("FAILED", "missing_column"), ["cleared"])


@dataclass
class Visit:
    number: int
    day: date


def test_a_file_with_no_good_record_is_held_and_a_read_option_loads_it(file):
    job = loader(record=Visit, skip=Skip(limit=9))
    run = run_job(job, {"source": file("a.csv", "number,day", "1,31/01/24", "2,45376", "3,30/01/24")})

    assert (held_by(run), run.skips) == (("FAILED", "all_bad"), [])
    assert "No record of a.csv can be read. Line 2:" in run.error
    assert run.restart({"source.century": "2000", "source.date_serials": "1900"}).status == "COMPLETED"
    assert numbers() == [1, 2, 3]


def test_one_good_record_far_down_makes_the_others_ordinary_skips(file):
    run = run_job(loader(skip=Skip(limit=9)), {"source": file("a.csv", USUAL, *["x,no,no"] * 5, 6)})
    assert (run.status, len(run.skips)) == ("COMPLETED", 5)


def test_a_folders_file_of_one_bad_record_can_be_waived_and_a_replay_that_fails_again_completes(file):
    file("in/a.csv", USUAL, 1)
    file("in/c.csv", USUAL, 3)
    run = run_job(loader(InputFolder, skip=Skip(limit=9)), {"source": file("in/b.csv", USUAL, "x,no,no").parent})
    assert (held_by(run), numbers()) == (("FAILED", "all_bad"), [1])

    run = run.restart(waive=["all_bad"])

    assert (run.status, numbers(), len(run.skips)) == ("COMPLETED", [1, 3], 1)
    again = run_execution(replay(OPERATOR, Selection(run.execution), inline=True))
    assert (again.status, len(again.skips)) == ("COMPLETED", 1)


def test_a_replays_few_records_may_lack_a_field_of_the_output(file):
    fuse = Fuse(error=ValueError)

    class Export(Job, name="export"):
        source: InputFile

        @chunked(skip=Skip(limit=9, on=ValueError))
        def export(self):
            def process(row):
                return {"number": 1, "note": "x"} if row.number == 1 else fuse() or {"number": 2}

            writer = CsvWriter(self.output("out.csv"), fields=["number", "note"])
            return Pipeline(reader=CsvReader(self.source, Product), processor=process, writer=writer)

    run = run_job(Export, {"source": file("a.csv", USUAL, 1, 2)})
    fuse.mend()

    assert run_execution(replay(OPERATOR, Selection(run.execution), inline=True)).status == "COMPLETED"


def test_a_corrected_file_is_refused_if_the_committed_lines_now_hold_more_records(file):
    """As when an older version took "" for a blank line. Going on by count would load a record twice."""
    job = loader(record=dict, process=lambda row: int(row["a"] or 0))
    run = run_job(job, {"source": file("a.csv", "a", "1", '""', "2", "3", "4")}, stop_after=1)
    StepExecution.objects.update(next_line=5)

    refusal = refusal_of(run.restart, {"source": file("b.csv", "a", "1", '""', "2", "3", "5")})

    assert "cannot be compared" in str(refusal)


def test_a_file_that_an_older_version_began_by_a_guess_goes_on_with_the_option(file):
    process = lambda row: int(row["a"])  # noqa: E731
    guessing = loader(record=dict, process=process, reader=lambda *given: CsvReader(*given, header_line=2))
    run = run_job(guessing, {"source": file("a.csv", "Title", "a,b", "1,x", "2,x", "3,x")}, stop_after=1)
    deploy(loader(record=dict, process=process))

    assert "header_line option" in (run := run.restart()).error
    assert (run.restart({"source.header_line": "2"}).status, numbers()) == ("COMPLETED", [1, 2, 3])
