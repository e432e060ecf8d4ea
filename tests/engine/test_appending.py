"""What a step notes beside its records is kept once, with its chunks."""

import pytest

from jobs import Job, Pipeline, Skip, chunked, tasklet
from jobs.models import JobExecution
from jobs.operations import control
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, deploy
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


def noting(how, **options):
    """A job that loads 0 to 5, of which the table refuses 2 and 4, and calls `how` with the job for each skip."""

    class Load(Job):
        @chunked(size=1, skip=Skip(limit=5), **options)
        def load(self):
            records = [{"number": -n if n in (2, 4) else n} for n in range(6) if self.partition in (None, n // 3)]
            return Pipeline(reader=records, writer=ModelWriter(Row))

        def on_skip(self, step, record):
            how(self, f"{record.fields['number']}\n")

    return deploy(Load)


@pytest.mark.parametrize("stop_after", [None, 3])
def test_writing_a_file_a_second_time_fails_and_names_append(stop_after):
    run = run_job(noting(lambda job, line: job.output("bad.txt").write(line)), stop_after=stop_after)

    assert 'call self.output("bad.txt").append(...)' in (run.restart() if stop_after else run).error


@pytest.mark.parametrize("partitions", [None, lambda _: [0, 1]])
@pytest.mark.parametrize("crash_after", range(6))
def test_what_is_appended_is_in_the_file_once_whenever_the_step_crashes(crash_after, partitions):
    job = noting(lambda job, line: job.output("bad.txt").append(line), partitions=partitions)

    assert run_job(job, crash_after=crash_after).restart().output("bad.txt") == b"-2\n-4\n"


def test_what_a_writer_appended_for_a_record_that_it_refused_is_taken_back():
    class Load(Job):
        @chunked(skip=Skip(limit=1), exactly_once=True)
        def load(self):
            def write(values):
                for value in values:
                    self.output("sent.txt").append(f"{value} ")
                    Row.objects.create(number=value)

            return Pipeline(reader=[1, 2, -3, 4], writer=write)

    assert run_job(deploy(Load)).output("sent.txt") == b"1 2 4 "


def test_a_total_that_is_kept_in_after_write_counts_what_was_written_across_a_restart():
    class Load(Job):
        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=[{"number": number} for number in (9, -700, 8, 12)], writer=ModelWriter(Row))

        def after_write(self, step, records):
            self.context["total"] = self.context.get("total", 0) + sum(record["number"] for record in records)

        @tasklet()
        def tell(self):
            self.output("total.txt").write(str(self.context["total"]))

    assert run_job(deploy(Load), crash_after=1).restart().output("total.txt") == b"29"


def test_a_tasklet_that_has_appended_runs_to_its_end_when_it_is_asked_to_stop():
    class Note(Job):
        @tasklet()
        def note(self):
            for number in range(self.context.get("next", 0), 3):
                self.output("notes.txt").append(f"{number} ")
                self.context["next"] = number + 1
                if number == 1:
                    control.stop(OPERATOR, JobExecution.objects.get())
                self.stop_if_asked()

    run = run_job(deploy(Note))

    assert (run.steps["note"].status, run.output("notes.txt")) == ("COMPLETED", b"0 1 2 ")
