"""A job's code may raise what is not an `Exception`. That fails its step, and is neither skipped nor retried."""

from asyncio import CancelledError

import pytest

from jobs import InputFile, Job, Pipeline, Retry, Skip, chunked, tasklet
from jobs.models import Failure
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import PerRecordWriter
from tests.support.defining import Line, RowWriter, numbers

pytestmark = pytest.mark.django_db(transaction=True)
LENIENT = {"size": 10, "skip": Skip(limit=100, on=Exception), "retry": Retry(on=Exception, backoff=0)}


class Abort(BaseException):
    pass


@pytest.fixture(params=[CancelledError, SystemExit, GeneratorExit, Abort])
def error(request):
    return request.param


@pytest.fixture
def check(error):
    def check(line, *_):
        if line.number == 17:
            raise error
        return line

    return check


def failure_of(job, error, **parameters):
    run = run_job(job, parameters)
    failure = Failure.objects.get()
    assert (run.execution.status, failure.error_class) == ("FAILED", error.__name__)
    assert list(run.execution.steps.values_list("skipped", "retries")) == [(0, 0)]
    return failure


@pytest.fixture
def load(error, csv_file):
    def load(*, processor=None, writer=None, **options):
        class Load(Job, name="load"):
            source: InputFile

            @chunked(**LENIENT, **options)
            def load(self):
                return Pipeline(reader=CsvReader(self.source, Line), processor=processor, writer=writer or RowWriter())

        return failure_of(Load, error, source=csv_file(range(1, 31)))

    return load


@pytest.mark.parametrize("threads", [1, 3])
def test_a_processors_record_is_named(load, check, threads):
    failure = load(processor=check, threads=threads)

    assert (failure.phase, failure.line, failure.fields["number"]) == ("process", 18, "17")
    assert numbers() == list(range(1, 11))


def test_a_writer_that_can_be_rolled_back_has_its_record_found(load, check):
    failure = load(writer=lambda lines: [RowWriter().write([check(line)]) for line in lines], exactly_once=True)

    assert (failure.phase, failure.line, failure.fields["number"]) == ("write", 18, "17")
    assert numbers() == list(range(1, 11))


def test_a_writer_that_cannot_be_rolled_back_is_called_once_and_its_lines_are_named(load, check):
    sent = []

    failure = load(writer=lambda lines: sent.extend(check(line).number for line in lines))

    assert failure.advice == "The writer had lines 12 to 21."
    assert sent == list(range(1, 17))


def test_the_record_of_an_outside_call_is_named(load, check):
    assert load(writer=PerRecordWriter(check)).line == 18


def test_a_reader_fails_the_step_after_the_chunks_that_it_gave(error, check):
    class Read(Job, name="read"):
        @chunked(**LENIENT)
        def read(self):
            return Pipeline(reader=(check(Line(number, "")) for number in range(1, 31)), writer=RowWriter())

    assert failure_of(Read, error).phase == "read"
    assert numbers() == list(range(1, 11))


@pytest.mark.parametrize("culprit", ["task", "before_step", "after_step"])
def test_a_tasklet_or_a_listener_fails_the_step(error, culprit):
    def call(name):
        if name == culprit:
            raise error

    class Task(Job, name="task"):
        @tasklet(retry=LENIENT["retry"])
        def task(self):
            call("task")

        def before_step(self, name):
            call("before_step")

        def after_step(self, result):
            call("after_step")

    assert failure_of(Task, error).phase == ("tasklet" if culprit == "task" else "listener")
