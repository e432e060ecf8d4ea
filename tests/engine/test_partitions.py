import threading
from functools import partial

import pytest

from jobs import InputFolder, Job, Pipeline, Skip, by_file, by_range, chunked, tasklet
from jobs.definition.steps import Step, StepKind
from jobs.engine.chunks.pace import Pace
from jobs.engine.runner import run_step
from jobs.models import StepExecution
from jobs.operations.launch import launch
from jobs.operations.reports import report
from jobs.readers import CsvReader, QueryReader
from jobs.testing import run_execution, run_job
from jobs.writers import CsvWriter
from tests.support.defining import OPERATOR, Fuse, Line, RowWriter, at_once, counts, numbers, trace, traces
from tests.testapp.models.engine import Owner, Row

pytestmark = pytest.mark.django_db(transaction=True)


def test_the_plan_is_stored_once_and_a_restart_reruns_only_unfinished_partitions():
    plans, fuse = iter([[10, 20, 30], [99]]), Fuse(1)

    class Load(Job, name="load"):
        @chunked(size=1, partitions=lambda job: next(plans))
        def load(self):
            trace(str(self.partition))
            process = lambda number: fuse() or number if number == 21 else number  # noqa: E731
            return Pipeline(reader=[self.partition, self.partition + 1], processor=process, writer=RowWriter())

    run = run_job(Load)
    assert (run.status, run.steps["load"].status, counts(run.steps["load"])) == ("FAILED", "FAILED", (5, 5, 0, 0))
    assert report(OPERATOR, run.execution).headline.endswith("a restart goes on with 1 of 3 partitions.")

    run = run.restart()

    assert (run.status, counts(run.steps["load"])) == ("COMPLETED", (6, 6, 0, 0))
    assert (sorted(numbers()), traces()) == ([10, 11, 20, 21, 30, 31], ["10", "20", "30", "20"])


def test_a_step_may_cap_how_many_partitions_run_at_once():
    class Load(Job, name="load"):
        @chunked(partitions=lambda job: range(5), max_parallel=2)
        def load(self):
            return Pipeline(reader=[self.partition], writer=RowWriter())

    execution = launch(OPERATOR, "load", inline=True)
    queued, seen = execution.steps.filter(status="QUEUED").order_by("id"), []
    while step := queued.first():
        seen.append(list(queued.values_list("partition_number", flat=True)))
        run_step(step.pk, "worker")

    assert seen == [[0], [1, 2], [2, 3], [3, 4], [4, 5], [5], [0]]


def test_partitions_by_file_write_one_output_in_name_order_with_one_header(csv_file):
    class Join(Job, name="join"):
        folder: InputFolder

        @chunked(size=1, partitions=by_file("folder"))
        def load(self):
            return Pipeline(reader=CsvReader(self.partition, Line), writer=CsvWriter(self.output("all.csv")))

    csv_file([3, 4], "in/b.csv"), csv_file([], "in/c.csv")
    execution = launch(OPERATOR, "join", {"folder": csv_file([1, 2], "in/a.csv").parent}, inline=True)
    run_step(execution.steps.get().pk, "worker")
    run_step(execution.steps.get(partition_label="b.csv").pk, "worker")
    run = run_execution(execution, crash_after=1).restart()

    assert run.output("all.csv").decode("utf-8-sig").split() == ["number,text", "1,t", "2,t", "3,t", "4,t"]


def test_each_partition_may_have_an_output_of_its_own():
    class Split(Job, name="split"):
        @chunked(partitions=lambda job: ["a", "b"])
        def load(self):
            return Pipeline(reader=[{"v": self.partition}], writer=CsvWriter(self.output(f"{self.partition}.csv")))

    run = run_job(Split)

    assert [run.output(f"{name}.csv").decode("utf-8-sig").split() for name in "ab"] == [["v", "a"], ["v", "b"]]


@pytest.mark.parametrize(("keys", "sizes"), [([1, 2, 3, 500, 501, 9000, 9001], [3, 3, 1]), ([5], [1]), ([], [0])])
def test_key_ranges_are_of_even_size_and_hold_every_row_once(keys, sizes):
    Owner.objects.bulk_create(Owner(id=key) for key in keys)

    class Copy(Job, name="copy"):
        @chunked(partitions=by_range(Owner, parts=3))
        def load(self):
            owners = self.partition.filter(Owner.objects.all())
            return Pipeline(reader=QueryReader(owners), processor=lambda owner: owner.pk, writer=RowWriter())

    run = run_job(Copy)

    assert (run.status, numbers()) == ("COMPLETED", keys)
    assert [partition.read for partition in run.steps["load"].partitions.order_by("partition_number")] == sizes


def test_rows_with_one_key_stay_in_one_range():
    Row.objects.bulk_create(Row(number=number) for number in [1, 1, 1, 1, 2, 3])
    seen = []

    class Copy(Job, name="copy"):
        @chunked(partitions=by_range(lambda job: Row.objects.all(), parts=3, field="number"))
        def load(self):
            rows = self.partition.filter(Row.objects.all())
            return Pipeline(reader=rows, processor=lambda row: row.number, writer=seen.append)

    run_job(Copy)

    assert seen == [[1, 1, 1, 1], [2, 3]]


def test_partitions_inherit_the_context_and_later_steps_see_each_ones_own():
    class Load(Job, name="load"):
        def before_step(self, step):
            self.context.setdefault("factor", 10)

        @chunked(partitions=lambda job: [1, 2])
        def load(self):
            self.context["product"] = self.partition * self.context["factor"]
            return Pipeline(reader=[1], writer=RowWriter())

        @tasklet()
        def tell(self):
            trace(str(self.result("load").partition_contexts))

    run_job(Load)

    assert traces() == ["[{'product': 10}, {'product': 20}]"]


def test_a_stop_ends_running_queued_and_waiting_partitions_and_a_restart_finishes_them():
    class Load(Job, name="load"):
        @chunked(size=1, partitions=lambda job: [10, 20, 30], max_parallel=2)
        def load(self):
            return Pipeline(reader=[self.partition, self.partition + 1], writer=RowWriter())

    run = run_job(Load, stop_after=1)
    assert (run.status, set(run.execution.steps.values_list("status", flat=True))) == ("STOPPED", {"STOPPED"})
    assert counts(run.steps["load"]) == (1, 1, 0, 0)

    assert (run.restart().status, numbers()) == ("COMPLETED", [10, 11, 20, 21, 30, 31])


def test_a_completed_partitioned_step_keeps_its_totals_when_a_later_step_is_restarted():
    fuse = Fuse(1)

    class Load(Job, name="load"):
        @chunked(partitions=lambda job: [1, 2])
        def load(self):
            return Pipeline(reader=[self.partition], writer=RowWriter())

        @tasklet()
        def tell(self):
            fuse()

    run = run_job(Load).restart()

    assert (run.status, counts(run.steps["load"]), numbers()) == ("COMPLETED", (2, 2, 0, 0), [1, 2])


def test_partitions_that_run_at_once_cannot_together_pass_the_skip_limit():
    together = threading.Barrier(2, timeout=20)

    class Load(Job, name="load"):
        @chunked(partitions=lambda job: [1, 2], skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=[-1], processor=lambda n: together.wait() * 0 + n, writer=RowWriter())

    execution = launch(OPERATOR, "load", inline=True)
    run_step(execution.steps.get().pk, "worker")
    at_once([partial(run_step, step.pk, "worker") for step in execution.steps.filter(status="QUEUED")])
    run = run_execution(execution)

    assert (run.status, len(run.skips)) == ("FAILED", 1)


def test_partitions_that_share_a_rate_each_take_a_seconds_share_at_most(monkeypatch):
    monkeypatch.setattr(Pace, "_sharers", lambda _: 4)
    pace = Pace(Step(method=print, kind=StepKind.CHUNKED, rate=2000), StepExecution())

    assert (pace.after_chunk([1] * 100, seconds=0.05), pace.size) == (pytest.approx(0.15), 500)
