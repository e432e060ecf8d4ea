"""What a replay does about files, and about the steps after its own."""

import pytest

from jobs import BadRecord, InputFile, InputFolder, Job, Pipeline, Skip, by_file, chunked, tasklet
from jobs.models import Output, OutputPart, SkippedRecord
from jobs.models.steps import last_attempts
from jobs.operations import control
from jobs.operations.refusals import Refusal
from jobs.readers import CsvReader
from jobs.repair import editing
from jobs.repair.replay import plan_replay
from jobs.repair.selection import Selection
from jobs.writers import CompositeWriter, CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Fuse, Line, numbers, trace, traces
from tests.support.repairing import at_line, fix, fix_numbers, loader, replayed, run_job, states
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


def to_file(job):
    return CsvWriter(job.output("out.csv"), fields=["number"])


def lines(run, name):
    return run.output(name).decode("utf-8-sig").split()


def out_of_date(run):
    steps = [name for name, step in last_attempts(run.execution).items() if step.out_of_date]
    return sorted(steps), sorted(Output.objects.filter(out_of_date=True).values_list("name", flat=True))


def test_each_replay_into_a_file_writer_makes_a_supplementary_file(csv_file):
    run = run_job(loader(writer=to_file), {"source": csv_file([1, "x2,t", "x3,t"])})
    for line in (3, 4):
        fix(line, number=str(line - 1))
        replayed(run)

    files = [lines(run, name) for name in ("out.csv", "out.replay-1.csv", "out.replay-2.csv")]

    assert files == [["number", "1"], ["number", "2"], ["number", "3"]]


def test_a_replays_partitions_share_one_supplementary_file(csv_file):
    class Join(Job, name="join"):
        folder: InputFolder

        @chunked(skip=Skip(limit=2), partitions=by_file("folder"))
        def load(self):
            return Pipeline(reader=CsvReader(self.partition, Line), writer=to_file(self))

    csv_file([2, "x3,t"], "in/b.csv")
    run = run_job(Join, {"folder": csv_file(["x1,t"], "in/a.csv").parent})
    fix_numbers()

    assert lines(replayed(run), "out.replay-1.csv") == ["number", "1", "3"]


class TestAReplayThatDidNotFinishItsFile:
    @pytest.fixture
    def crash(self, csv_file):
        def crashed(writer=to_file):
            run = run_job(loader(writer=writer), {"source": csv_file(["x1,t", "x2,t", "x3,t"])})
            fix_numbers()
            return replayed(run, crash_after=1)

        return crashed

    def test_a_restart_finishes_it(self, crash):
        assert lines(crash().restart(), "out.replay-1.csv") == ["number", "1", "2", "3"]

    def test_a_restart_finishes_it_even_if_the_rest_was_dismissed(self, crash):
        crashed = crash()
        editing.dismiss(OPERATOR, Selection(crashed.execution), "Not needed")

        assert lines(crashed.restart(), "out.replay-1.csv") == ["number", "1", "2"]

    def test_abandoning_it_opens_its_records_again(self, crash):
        crashed = crash()
        assert states() == ["repaired", "repaired", "open"]

        control.abandon(OPERATOR, crashed.execution)

        assert (states(), at_line(2).closed_by, OutputPart.objects.count()) == (["open"] * 3, "", 0)

    def test_a_new_replay_takes_its_records_along(self, crash):
        again = replayed(crash(), ids=[at_line(4).pk])

        assert (lines(again, "out.replay-2.csv"), states()) == (["number", "1", "2", "3"], ["repaired"] * 3)

    def test_it_has_to_be_restarted_if_its_records_also_went_into_a_table(self, crash):
        crashed = crash(lambda job: CompositeWriter(ModelWriter(Row), to_file(job)))

        for give_up in (lambda: control.abandon(OPERATOR, crashed.execution), lambda: replayed(crashed)):
            with pytest.raises(Refusal, match="Restart it, so that it can finish the file"):
                give_up()

        assert (lines(crashed.restart(), "out.replay-1.csv"), numbers()) == (["number", "1", "2", "3"], [1, 2, 3])


@pytest.fixture
def fuse():
    return Fuse(0)


@pytest.fixture
def job(fuse):
    class Load(Job, name="load"):
        source: InputFile

        @tasklet(repeatable=True)
        def prepare(self):
            trace("prepare")

        @chunked(size=2, skip=Skip(limit=9))
        def load(self):
            def add_up(line):
                self.context["total"] = self.context.get("total", 0) + line.number
                return line

            return Pipeline(reader=CsvReader(self.source, Line), processor=add_up, writer=ModelWriter(Row))

        @chunked(repeatable=True, size=1, skip=Skip(limit=9))
        def report(self):
            def checked(row):
                fuse()
                if row["number"] == 13:
                    raise BadRecord("Unlucky")
                self.context["reported"] = self.context.get("reported", 0) + 1
                return row

            rows = Row.objects.values("number").order_by("number")
            return Pipeline(reader=rows, processor=checked, writer=to_file(self))

        @tasklet()
        def send(self):
            trace("send")
            self.output("receipt.txt").write("sent")

        @tasklet(repeatable=True)
        def sum_up(self):
            self.output("total.txt").write(f"{self.context['total']} {self.context['reported']}")

    return Load


def test_later_steps_run_again_if_repeatable_and_are_otherwise_out_of_date(job, csv_file):
    run = run_job(job, {"source": csv_file([1, "x2,t"])})
    fix_numbers()
    plan = plan_replay(OPERATOR, Selection(run.execution))

    again = replayed(run)

    assert (plan.repeated, plan.left_behind) == (["report", "sum_up"], ["send"])
    assert (list(again.steps), traces()) == (["load", "report", "sum_up"], ["prepare", "send"])
    assert (lines(run, "out.csv"), out_of_date(run)) == (["number", "1", "2"], (["send"], ["receipt.txt"]))


def test_a_repeated_step_sees_the_context_that_the_replays_added_to_but_not_its_own_old_one(job, csv_file):
    run = run_job(job, {"source": csv_file([1, "x2,t", "x4,t"])})
    for line, number in ((3, "2"), (4, "4")):
        fix(line, number=number)
        replayed(run)

    assert run.output("total.txt") == b"7 3"


def test_nothing_is_out_of_date_if_no_record_was_written(job, csv_file):
    run = run_job(job, {"source": csv_file([1, "x2,t"])})

    replayed(run)

    assert out_of_date(run) == ([], [])


def test_a_repeatable_step_stays_out_of_date_until_some_replay_has_run_it(job, csv_file, fuse):
    run = run_job(job, {"source": csv_file([1, "x2,t"])})
    fix_numbers()
    fuse.times = None
    failed = replayed(run)
    assert out_of_date(run) == (["report", "send", "sum_up"], ["out.csv", "receipt.txt", "total.txt"])
    fuse.mend()

    failed.restart()

    assert (numbers(), out_of_date(run)) == ([1, 2], (["send"], ["receipt.txt"]))


def test_a_later_step_that_had_half_run_is_out_of_date_after_the_originals_restart(job, csv_file):
    stopped = run_job(job, {"source": csv_file(["x1,t", 2, 3])}, stop_after=3)
    fix_numbers()

    assert list(replayed(stopped).steps) == ["load"]
    finished = stopped.restart()

    assert (lines(finished, "out.csv"), out_of_date(finished)) == (["number", "2", "3"], (["report"], ["out.csv"]))


def test_a_step_that_runs_again_skips_its_records_anew_and_the_old_ones_cannot_be_reopened(job, csv_file):
    run = run_job(job, {"source": csv_file([13, "x2,t"])})
    editing.dismiss(OPERATOR, Selection(run.execution, step="report"), "Later")
    fix_numbers()

    replayed(run)

    assert states() == ["repaired", "dismissed", "open"]
    with pytest.raises(Refusal, match="has since run again"):
        editing.reopen(OPERATOR, Selection(run.execution))


def test_corrections_in_a_repeatable_step_are_replayed_and_not_dropped_by_running_it_again(job, csv_file):
    run = run_job(job, {"source": csv_file([13, "x2,t"])})
    fix(3, number="2")
    editing.edit(OPERATOR, SkippedRecord.objects.get(cause__step="report"), {"number": "14"})

    replayed(run)

    assert (lines(run, "out.replay-1.csv"), states()) == (["number", "14"], ["repaired"] * 2)
    assert out_of_date(run)[0] == ["report", "send"]
