import pytest

from jobs import BadRecord, InputFile, InputFolder, Job, Pipeline, Skip, by_file, chunked, param, tasklet
from jobs.definition.job import declared
from jobs.models import JobExecution
from jobs.operations.refusals import BadParameters, Refusal
from jobs.operations.reports import report
from jobs.operations.restart import plan_restart
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter, PerRecordWriter
from tests.support.defining import OPERATOR, Fuse, Line, RowWriter, counts, numbers, trace, traces
from tests.support.repairing import fix, loader, replayed
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def fuse():
    return Fuse(0)


@pytest.fixture
def load(fuse):
    class Load(Job, name="load"):
        source: InputFile
        region: str = "north"
        note: str = param(default="", identifying=False)

        @tasklet(always=True)
        def connect(self):
            trace("connect")

        @tasklet()
        def clear(self):
            trace("clear")

        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            keep = lambda line: None if line.text == "drop" else line  # noqa: E731
            return Pipeline(reader=CsvReader(self.source, Line), processor=keep, writer=ModelWriter(Row))

        @tasklet(start_limit=2)
        def tell(self):
            fuse()
            trace(f"tell {self.note}")

    return Load


def test_restart_passes_over_completed_steps_and_resumes_after_the_last_committed_chunk(load, csv_file):
    run = run_job(load, {"source": csv_file(range(5))}, crash_after=2)
    assert report(OPERATOR, run.execution).headline == (
        "Failed in load. 4 records are committed; a restart continues at line 6."
    )
    assert [plan.action for plan in plan_restart(OPERATOR, run.execution)] == ["run", "pass over", "resume", "run"]

    run = run.restart({"note": "changed"})

    assert (numbers(), traces()) == ([0, 1, 2, 3, 4], ["connect", "clear", "connect", "tell changed"])
    assert (counts(run.steps["load"]), run.steps["load"].chunks) == ((5, 5, 0, 0), 3)


def test_a_step_is_not_started_more_often_than_its_limit(load, csv_file, fuse):
    fuse.times = None
    run = run_job(load, {"source": csv_file([1])}).restart()

    with pytest.raises(Refusal, match="tell has reached its start limit of 2"):
        run.restart()


def test_only_the_last_attempt_can_be_restarted(load, csv_file):
    first = run_job(load, {"source": csv_file(range(6))}, stop_after=1)
    second = first.restart(stop_after=1)

    with pytest.raises(Refusal, match=f"already restarted, as load #{second.execution.pk}"):
        first.restart()


def test_a_restart_cannot_change_what_identifies_the_instance(load, csv_file):
    run = run_job(load, {"source": csv_file(range(4))}, stop_after=1)

    with pytest.raises(BadParameters, match="region identifies the instance"):
        run.restart({"region": "south"})


def test_a_restart_goes_on_in_a_corrected_file_even_if_it_was_saved_in_another_style(load, csv_file, tmp_path):
    run = run_job(load, {"source": csv_file([1, "two,t", "3,drop", 4, "five,t", 6])})
    corrected = tmp_path / "corrected.csv"
    corrected.write_text(
        "Export\r\nText;Number\r\nt;01\r\nt;2\r\ndrop;3\r\nt;4\r\nt;5\r\nt;6\r\n", encoding="utf-8-sig"
    )

    run = run.restart({"source": corrected})

    assert (run.status, numbers(), counts(run.steps["load"])) == ("COMPLETED", [1, 4, 5, 6], (6, 4, 1, 1))
    assert [(skip.fields, skip.edits) for skip in run.skips] == [({"number": "two", "text": "t"}, {"number": "2"})]
    with pytest.raises(Refusal, match="already complete"):
        run_job(load, {"source": corrected})


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["1,changed", "two,t", "3,drop", 4, 5], "line 2: This record differs in text"),
        ([1, "two,t", "3,keep", 4, 5], "line 4: This record differs in text"),
        ([1, "3,drop", 4, 5, 6], "line 4: This record differs in number"),
        ([1, "two,t", "3,drop"], "It ends after 3 records, but 4 are already committed"),
    ],
)
def test_a_file_that_differs_in_what_is_committed_is_refused_and_the_line_named(load, csv_file, lines, problem):
    run = run_job(load, {"source": csv_file([1, "two,t", "3,drop", 4, "five,t"])})

    with pytest.raises(BadParameters, match=problem):
        run.restart({"source": csv_file(lines)})

    assert (JobExecution.objects.count(), numbers(), run.skips[0].edits) == (1, [1, 4], None)


def test_records_added_to_a_file_that_a_completed_step_read_are_refused_not_dropped(load, csv_file, fuse):
    fuse.times = 1
    run = run_job(load, {"source": csv_file([1, 2])})

    with pytest.raises(BadParameters, match="line 4: The step load has completed"):
        run.restart({"source": csv_file([1, 2, 3])})


def test_other_read_options_are_compared_like_another_file(load, tmp_path):
    source = tmp_path / "rows.csv"
    source.write_text("number,text\n1,é\n2,t\n3,t\n", encoding="utf-8")
    run = run_job(load, {"source": source}, stop_after=1)

    with pytest.raises(BadParameters, match="line 2: This record differs in text"):
        run.restart({"source.encoding": "cp1252"})

    assert run.restart({"source.delimiter": ","}).status == "COMPLETED"


def test_a_file_in_the_wrong_encoding_midway_restarts_with_the_right_one(tmp_path):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=7_000)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    source = tmp_path / "rows.csv"
    source.write_text("number,text\n" + "".join(f"{n},t\n" for n in range(200_000)) + "200000,é\n", encoding="cp1252")
    run = run_job(Load, {"source": source}, stop_after=3).restart()
    assert "line 200,002" in run.error

    run = run.restart({"source.encoding": "cp1252"})

    assert (numbers(), Row.objects.latest("id").text) == (list(range(200_001)), "é")


def test_a_generator_that_reads_the_file_itself_is_compared_too(csv_file):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=1)
        def load(self):
            def lines():
                with self.source.open() as file:
                    yield from (int(line.split(b",")[0]) for line in list(file)[1:])

            return Pipeline(reader=lines(), writer=RowWriter())

    run = run_job(Load, {"source": csv_file([1, -2])})

    with pytest.raises(BadParameters, match="differs"):
        run.restart({"source": csv_file([7, 2])})
    assert (run.restart({"source": csv_file([1, 2])}).status, numbers()) == ("COMPLETED", [1, 2])


def test_one_file_of_a_folder_can_be_corrected(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(size=1, partitions=by_file("folder"))
        def load(self):
            return Pipeline(reader=CsvReader(self.partition, Line), writer=ModelWriter(Row))

    csv_file([1, "two,t"], "in/a.csv")
    run = run_job(Load, {"folder": csv_file([3], "in/b.csv").parent})

    run = run.restart({"folder": csv_file(["001,t", 2], "fixed/a.csv")})

    assert (run.status, numbers()) == ("COMPLETED", [1, 3, 2])


def deploy(job, **steps):
    declared.remove(job)
    for name, step in steps.items():
        step.method.__name__ = name
    type("Load", (Job,), {"__qualname__": "<locals>", **steps}, name="load")


def two_steps():
    class Load(Job, name="load"):
        @tasklet()
        def first(self):
            trace("first")

        @tasklet()
        def second(self):
            Fuse()()

    return Load


def test_a_restart_after_a_deploy_that_removed_an_unfinished_step_is_refused_but_its_history_stays():
    job = two_steps()
    run = run_job(job)
    deploy(job, first=job.first)

    with pytest.raises(Refusal, match="The step second is unfinished, but the job no longer has it"):
        run.restart()

    assert [vertex.name for vertex in run.execution.graph.steps] == list(run.steps) == ["first", "second"]


def test_a_completed_step_that_was_renamed_is_not_run_again_by_accident():
    job = two_steps()
    run = run_job(job)
    deploy(job, renamed=job.first, second=job.second)

    with pytest.raises(Refusal, match="If it was renamed, it would run twice"):
        run.restart()


def test_a_restart_follows_the_deployed_code():
    job = two_steps()
    run = run_job(job)
    deploy(job, first=job.first, second=tasklet()(lambda job: None), third=tasklet()(lambda job: trace("third")))

    assert (run.restart().status, traces()) == ("COMPLETED", ["first", "third"])


def test_a_record_that_a_service_refused_is_offered_again_and_sent_ones_may_not_move(csv_file):
    sent = []

    def send(line, key):
        if line.text == "bad":
            raise BadRecord("Unknown address.")
        sent.append(line.number)

    class Send(Job, name="send"):
        source: InputFile

        @chunked(size=4)
        def send(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=PerRecordWriter(send))

    run = run_job(Send, {"source": csv_file([1, "2,bad", 3, 4, 5])})
    with pytest.raises(BadParameters, match="line 3: This record has moved"):
        run.restart({"source": csv_file([1, 3, 4, 5])})

    run = run.restart({"source": csv_file([1, 2, 3, 4, 5])})

    assert (run.status, sent) == ("COMPLETED", [1, 3, 4, 2, 5])


@pytest.mark.parametrize("lines", [[9, 2, 3, 4, 5], [3, 4, 5]])
def test_a_later_file_of_a_folder_is_compared_too(csv_file, lines):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(size=1)
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    csv_file([1], "in/a.csv")
    run = run_job(Load, {"folder": csv_file([2, 3, "x,t", 5], "in/b.csv").parent})

    with pytest.raises(BadParameters, match=r"b\.csv, line 2: This record differs"):
        run.restart({"folder": csv_file(lines, "fixed/b.csv")})
    run = run.restart({"folder": csv_file(["002,t", 3, 4, 5], "fixed/b.csv")})

    assert (run.status, numbers()) == ("COMPLETED", [1, 2, 3, 4, 5])


def test_a_second_corrected_file_keeps_the_corrections_of_the_first(csv_file):
    run = run_job(loader(size=1, skip=Skip(limit=1)), {"source": csv_file(["x,old", 2, "y,t", "z,t"])})

    run = run.restart({"source": csv_file(["x,new", 2, 3, "z,t"])}).restart({"source": csv_file(["1,new", 2, 3, 4])})

    assert run.skips[0].edits == {"number": "1", "text": "new"}


def test_a_corrected_file_cannot_change_a_record_that_has_been_repaired(csv_file):
    run = run_job(loader(size=1, skip=Skip(limit=1)), {"source": csv_file(["x,t", 2, "y,t"])})
    fix(2, number="1"), replayed(run)

    with pytest.raises(BadParameters, match="line 2: This record was skipped, and has been repaired"):
        run.restart({"source": csv_file([77, 2, 3])})

    assert (run.restart({"source": csv_file([1, 2, 3])}).status, numbers()) == ("COMPLETED", [2, 1, 3])
