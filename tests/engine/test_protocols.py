"""What a reader or a writer of one's own can tell the engine, and be told by it."""

import pytest
from django.db import connection

from jobs import BadRecord, Expect, Job, JobError, Pipeline, Skip, chunked
from jobs.operations.dry_run import dry_run
from jobs.readers import Batch, Columns, Reader
from jobs.testing import run_job
from jobs.writers import (
    CompositeWriter,
    CsvWriter,
    LogWriter,
    ModelWriter,
    PerRecordWriter,
    RoutingWriter,
    SqlWriter,
    TableWriter,
    WrappingWriter,
)
from tests.support.defining import OPERATOR, Fuse, RowWriter, counts, numbers, refusal_of
from tests.support.repairing import at_line, fix_numbers, loader, replayed, states
from tests.testapp.models.engine import Row, Trace

pytestmark = pytest.mark.django_db(transaction=True)


class Queue(Reader):
    """Gives a message again until it is acknowledged."""

    consumes = reads_ahead = True

    def __init__(self, messages):
        self.messages, self.opened = messages, 0

    def open(self, checkpoint, context):
        self.given, self.opened = 0, self.opened + 1

    def read(self, size):
        taken = self.messages[self.given : self.given + size]
        self.given += len(taken)
        return Batch([self.record(each) for each in taken], None, fields=lambda at: {"number": taken[at]})

    def record(self, text):
        return {"id": 1, "number": int(text), "text": ""} if text.isdigit() else BadRecord("It is no number")

    def revive(self, skipped):
        return [self.record(each.corrected["number"]) for each in skipped]

    def after_commit(self):
        del self.messages[: self.given]
        self.given = 0


def job_of(reader, writer, processor=None, **options):
    class Load(Job, name="load"):
        @chunked(size=2, **options)
        def load(self):
            return Pipeline(reader=reader, processor=processor, writer=writer)

    return Load


def test_a_queue_loses_only_the_messages_that_were_committed():
    queue = Queue(list("12345"))
    job = job_of(queue, ModelWriter(Row, fields=["number"]))

    crashed = run_job(job, crash_after=1)
    assert (queue.messages, numbers()) == (list("345"), [1, 2])
    crashed.restart()

    assert (queue.messages, numbers()) == ([], [1, 2, 3, 4, 5])


@pytest.mark.parametrize(("atomic", "calls"), [(False, [[1, 2], [1, 2, 3]]), (True, [[1, 2, 3]])])
def test_writers_are_told_of_each_commit_once_it_is_made(atomic, calls):
    seen = []

    class Told(RowWriter):
        def after_commit(self):
            assert not connection.in_atomic_block
            seen.append(numbers())

    run = run_job(job_of([1, 2, 3], CompositeWriter(WrappingWriter(Told())), atomic=atomic))

    assert (run.status, seen) == ("COMPLETED", calls)


@pytest.mark.parametrize(("atomic", "status", "kept"), [(False, "FAILED", [1, 2]), (True, "COMPLETED", [1, 2, 3])])
def test_an_error_after_a_commit_is_shown_and_undoes_nothing(atomic, status, kept):
    writer = RowWriter()
    writer.after_commit = Fuse()

    run = run_job(job_of([1, 2, 3], writer, atomic=atomic))

    assert (run.status, numbers(), run.steps["load"].written) == (status, kept, len(kept))
    assert "blown" in "".join(run.log)


def test_a_queue_is_opened_neither_for_a_dry_run_nor_to_count_it():
    queue = Queue(list("12"))
    job = job_of(queue, ModelWriter(Row, fields=["number"]), expect=Expect(at_least=1))

    assert "Queue can read each record only once" in str(refusal_of(dry_run, OPERATOR, "load", {}))
    assert "cannot be tried or counted" in run_job(job).error
    assert (queue.opened, queue.messages) == (0, list("12"))


def test_a_queues_record_is_replayed_over_a_row_only_by_an_override():
    queue = Queue(["x1", "2"])
    run = run_job(job_of(queue, ModelWriter(Row, key="id"), skip=Skip(limit=1)))
    fix_numbers()
    queue.messages.append("3")

    replayed(run)
    assert (numbers(), at_line(1).message[:36]) == ([2], "A later record may have the same key")
    replayed(run, override=True)

    assert (numbers(), states(), queue.messages) == ([1], ["repaired"], ["3"])


class Doubling(WrappingWriter):
    def write(self, chunk):
        return self.inner.write([{"number": line.number * 2, "text": line.text} for line in chunk])


@pytest.mark.parametrize(
    "inner",
    [
        lambda: ModelWriter(Row),
        lambda: TableWriter("testapp_row"),
        lambda: SqlWriter("INSERT INTO testapp_row (number, text) VALUES (:number, :text)"),
        lambda: CompositeWriter(ModelWriter(Row), ModelWriter(Trace, fields=["text"])),
        lambda: RoutingWriter({dict: ModelWriter(Row)}),
    ],
)
def test_a_wrapped_writer_takes_a_plain_list_and_still_finds_bad_records_and_survives_a_crash(csv_file, inner):
    job = loader(writer=lambda _: Doubling(inner()))

    run = run_job(job, {"source": csv_file(["1,a", f"{2**62},b", "3,c", "4,d"])}, crash_after=1).restart()

    assert (numbers(), counts(run.steps["load"]), run.skips[0].line) == ([2, 6, 8], (4, 3, 0, 1), 3)
    assert run.steps["load"].exactly_once


def test_a_wrapped_file_writer_and_a_log_take_a_plain_list(csv_file):
    job = loader(writer=lambda job: Doubling(CompositeWriter(CsvWriter(job.output("twice.csv")), LogWriter())))

    run = run_job(job, {"source": csv_file(["1,a", "2,b", "3,c"])})

    assert run.output("twice.csv").decode("utf-8-sig").split() == ["number,text", "2,a", "4,b", "6,c"]


def test_a_writer_that_needs_keys_gets_them_through_map_and_refuses_a_plain_list(csv_file):
    sent = {}

    class Mapping(WrappingWriter):
        def write(self, chunk):
            return self.inner.write(chunk.map(lambda line: line.number * 2))

    def sending(wrapper):
        job = loader(
            name=wrapper.__name__.lower(),
            writer=lambda _: wrapper(PerRecordWriter(lambda record, key: sent.update({key: record}))),
        )
        return run_job(job, {"source": csv_file(["1,a", "2,b", "3,c"])})

    assert "Give it chunk.map(function)" in sending(Doubling).error
    assert (sending(Mapping).status, list(sent.values())) == ("COMPLETED", [2, 4, 6])


class ColumnReader(Reader):
    def __init__(self, numbers, kind=Columns):
        self.numbers, self.kind = numbers, kind

    def open(self, checkpoint, context):
        self.done = checkpoint or 0

    def read(self, size):
        taken = self.numbers[self.done : self.done + size]
        self.done += len(taken)
        return Batch(self.kind({"number": taken, "text": list(map(str, taken))}), self.done)


class NeverIterated(Columns):
    def __iter__(self):
        raise AssertionError("Records were made")


@pytest.mark.parametrize("processor", [None, dict])
@pytest.mark.parametrize(
    "writer",
    [
        lambda: ModelWriter(Row),
        lambda: SqlWriter("INSERT INTO testapp_row (number, text) VALUES (:number, :text)"),
        lambda: CompositeWriter(ModelWriter(Row)),
    ],
)
def test_columns_end_as_records_would(writer, processor):
    job = job_of(ColumnReader([1, 2**62, 3, 4, 5]), writer(), processor, skip=Skip(limit=1))

    run = run_job(job, crash_after=1).restart()

    assert (numbers(), counts(run.steps["load"])) == ([1, 3, 4, 5], (5, 4, 0, 1))
    assert (run.skips[0].line, run.skips[0].fields) == (2, {"number": str(2**62), "text": str(2**62)})


def test_columns_reach_a_table_and_a_file_with_no_records_made():
    class Copy(Job, name="copy"):
        @chunked(size=2)
        def load(self):
            return Pipeline(reader=ColumnReader([1, 2, 3], NeverIterated), writer=ModelWriter(Row))

        @chunked(size=2)
        def export(self):
            return Pipeline(reader=ColumnReader([1, 2, 3], NeverIterated), writer=CsvWriter(self.output("n.csv")))

    run = run_job(Copy)

    assert (numbers(), run.output("n.csv").decode("utf-8-sig").split()[1:]) == ([1, 2, 3], ["1,1", "2,2", "3,3"])


def test_columns_are_halved_to_find_the_record_that_a_writer_raised_at():
    class Strict(RowWriter):
        takes_columns = True

        def write(self, chunk):
            super().write(chunk.column("number"))

    run = run_job(job_of(ColumnReader([1, 2**62, 3]), Strict(), skip=Skip(limit=1)))

    assert (numbers(), [skip.line for skip in run.skips]) == ([1, 3], [2])


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(JobError, match="a has 2, b has 1"):
        Columns({"a": [1, 2], "b": [1]})
