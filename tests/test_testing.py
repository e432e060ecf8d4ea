"""These run inside a transaction, as a user's `TestCase` does."""

import pytest

from jobs import Job, Pipeline, Skip, chunked, tasklet
from jobs.records.reader import Batch, Reader
from jobs.testing import check_resumes, run_job, run_step
from jobs.writers import CsvWriter
from tests.support.defining import RowWriter, numbers, trace, traces

pytestmark = pytest.mark.django_db


@pytest.fixture
def job():
    class Load(Job, name="load"):
        count: int

        @tasklet()
        def begin(self):
            trace("begin")
            self.context["first"] = 0

        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=range(self.context["first"], self.count), writer=RowWriter())

        @chunked()
        def export(self):
            return Pipeline(reader=[{"rows": len(numbers())}], writer=CsvWriter(self.output("out.csv")))

    return Load


@pytest.mark.parametrize(("interruption", "status"), [("stop_after", "STOPPED"), ("crash_after", "FAILED")])
def test_a_job_can_be_interrupted_after_some_chunks_and_restarted(job, interruption, status):
    run = run_job(job, {"count": 7}, **{interruption: 2})
    assert (run.status, numbers()) == (status, [0, 1, 2, 3])

    run = run.restart()

    assert (run.status, numbers(), run.output("out.csv").split()[1]) == ("COMPLETED", list(range(7)), b"7")


def test_one_step_can_be_run_with_the_context_it_expects(job):
    run = run_step(job, job.load, {"count": 2}, context={"first": -1})

    assert (run.status, list(run.steps), numbers(), traces()) == ("COMPLETED", ["load"], [0, 1], [])
    assert [skip.line for skip in run.skips] == [1]


def test_restarting_one_step_runs_no_other(job):
    run = run_step(job, "load", {"count": 5}, context={"first": 0}, crash_after=1).restart()

    assert (run.status, list(run.steps), numbers(), traces()) == ("COMPLETED", ["load"], [0, 1, 2, 3, 4], [])


class Counting(Reader):
    def open(self, checkpoint, open_context):
        self.next = checkpoint or 0

    def read(self, size):
        records = list(range(self.next, min(self.next + size, 5)))
        self.next += len(records)
        return Batch(records, self.next) if records else None


def test_a_reader_that_does_not_resume_is_found_out():
    class Forgetful(Counting):
        def open(self, checkpoint, open_context):
            self.next = 0

    check_resumes(Counting)
    with pytest.raises(AssertionError, match="after chunk 1, the reader gave 5 records"):
        check_resumes(Forgetful)
