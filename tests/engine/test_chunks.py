import time
from contextlib import suppress

import pytest
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.models import ChunkEntry, Output, OutputPart, StepExecution
from jobs.operations.reports import report
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import CsvWriter
from tests.support.defining import OPERATOR, Fuse, Line, RowWriter, counts, numbers, trace, traces
from tests.testapp.models.engine import Pet, Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(("records", "chunks"), [(5, [[0, 1], [2, 3], [4]]), (4, [[0, 1], [2, 3]]), (0, [])])
def test_there_is_one_commit_per_chunk_and_none_for_no_records(records, chunks):
    written = []

    class Count(Job, name="count"):
        @chunked(size=2)
        def load(self):
            return Pipeline(reader=range(records), writer=written.append)

    run = run_job(Count)

    assert (run.status, written) == ("COMPLETED", chunks)
    assert run.steps["load"].chunks == ChunkEntry.objects.count() == len(chunks)


def test_read_equals_written_plus_filtered_plus_skipped_and_includes_unparsable_records(csv_file):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=3, skip=Skip(limit=9))
        def load(self):
            evens = lambda line: None if line.number % 2 else line  # noqa: E731
            return Pipeline(reader=CsvReader(self.source, Line), processor=evens, writer=RowWriter())

    run = run_job(Load, {"source": csv_file([0, 1, "two,t", 3, 4, "5,t,extra", -6])})

    assert counts(run.steps["load"]) == (7, 2, 2, 3)
    assert numbers() == [0, 4]
    with pytest.raises(IntegrityError, match="every_record_accounted_for"):
        StepExecution.objects.update(written=3)


def test_chunks_of_no_stated_size_hold_few_large_records():
    sizes, large = [], "x" * 2**20

    class Count(Job, name="count"):
        @chunked()
        def load(self):
            records = [{"text": large}] * 200
            return Pipeline(reader=records, writer=lambda chunk: sizes.append(len(chunk)))

    run_job(Count)

    assert sizes[:3] == [8, 7, 7]


def test_a_falsy_result_is_written_and_only_none_filters():
    class Zero(Job, name="zero"):
        @chunked()
        def load(self):
            return Pipeline(reader=[0, 1, 2], processor=lambda n: None if n == 1 else n, writer=RowWriter())

    assert counts(run_job(Zero).steps["load"]) == (3, 2, 1, 0)
    assert numbers() == [0, 2]


def test_an_error_rolls_back_its_chunk_and_is_stored_with_the_record_and_the_traceback(csv_file):
    def invert(line):
        trace(f"saw {line.number}")
        return Line(12 // (line.number - 3) % 5, line.text)

    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=2, skip=Skip(limit=9))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), processor=invert, writer=RowWriter())

    run = run_job(Load, {"source": csv_file(range(6))})

    failure = run.execution.failures.get()
    assert (run.status, counts(run.steps["load"])) == ("FAILED", (2, 2, 0, 0))
    assert (len(numbers()), traces()) == (2, ["saw 0", "saw 1"])
    assert (failure.phase, failure.source, failure.line) == ("process", "rows.csv", 5)
    assert failure.fields == {"number": "3", "text": "t"}
    assert failure.cause == "ZeroDivisionError in invert (test_chunks.py)"
    assert "12 // (line.number - 3)" in failure.traceback
    entries = ChunkEntry.objects.order_by("id").values_list("number", "outcome", "first_line", "last_line")
    assert list(entries) == [(1, "committed", 2, 3), (2, "rolled_back", 4, 5)]


def test_finding_a_bad_record_in_a_write_does_not_call_the_processor_again():
    calls = []

    class Load(Job, name="load"):
        @chunked(size=8, skip=Skip(limit=2))
        def load(self):
            return Pipeline(reader=[1, 2, -3, 4, 5, -6], processor=lambda n: calls.append(n) or n, writer=RowWriter())

    run = run_job(Load)

    assert calls == [1, 2, -3, 4, 5, -6]
    assert numbers() == [1, 2, 4, 5]
    assert [(skip.line, skip.phase) for skip in run.skips] == [(3, "write"), (6, "write")]


def test_the_database_writes_of_a_processor_call_that_raised_are_rolled_back():
    def process(number):
        transaction.on_commit(lambda: committed.append(number))
        with transaction.atomic(savepoint=False):
            trace(f"call {number}")
        if number == 1:
            raise BadRecord("No.")
        if number == 2:
            Row.objects.create(number=-1)
        if number == 3:
            Pet.objects.create(number=3, owner_id=404)  # Its foreign key is only checked at the commit.
        return number

    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=3))
        def load(self):
            return Pipeline(reader=range(5), processor=process, writer=RowWriter())

    committed = []
    run = run_job(Load)

    assert (run.status, numbers(), traces(), committed) == ("COMPLETED", [0, 4], ["call 0", "call 4"], [0, 4])
    assert [skip.message for skip in run.skips][::2] == ["No.", "owner_id is 404, which does not exist."]


def test_a_processor_with_no_sql_costs_no_statements():
    def statements(records):
        class Load(Job, name=f"load{records}"):
            @chunked(size=1000, skip=Skip(limit=1))
            def load(self):
                return Pipeline(reader=range(records), processor=abs, writer=len)

        with CaptureQueriesContext(connection) as queries:
            run_job(Load)
        return len(queries)

    assert statements(500) == statements(5)


def test_a_failure_while_finishing_output_fails_the_step_and_a_restart_finishes_it():
    fuse = Fuse(error=OSError)

    class Fragile(CsvWriter):
        def finish(self):
            super().finish()
            fuse()

    class Export(Job, name="export"):
        @chunked(size=2)
        def export(self):
            return Pipeline(reader=[{"n": n} for n in range(3)], writer=Fragile(self.output("out.csv")))

    run = run_job(Export)
    assert (run.status, run.execution.failures.get().phase, Output.objects.count()) == ("FAILED", "finish", 0)

    fuse.mend()
    run = run.restart()

    assert run.output("out.csv").decode("utf-8-sig").split() == ["n", "0", "1", "2"]
    assert (counts(run.steps["export"]), OutputPart.objects.count()) == ((3, 3, 0, 0), 0)


def test_an_atomic_step_keeps_nothing_when_it_fails_and_restarts_at_the_first_record_of_any_file(csv_file):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=2, atomic=True)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=RowWriter())

    run = run_job(Load, {"source": csv_file([1, 2, 3, 4, "x,t"])})
    assert (run.status, counts(run.steps["load"]), numbers()) == ("FAILED", (0, 0, 0, 0), [])
    assert report(OPERATOR, run.execution).headline.endswith("load is all or nothing, so it has kept no record.")

    run = run.restart({"source": csv_file([7, 8, 9], "other.csv")})

    assert (run.status, counts(run.steps["load"]), numbers()) == ("COMPLETED", (3, 3, 0, 0), [7, 8, 9])
    assert run.steps["load"].chunk_entries.count() == 2


def test_an_atomic_step_shows_progress_before_it_commits(settings):
    settings.BATCHADMIN_LEASE_SECONDS = 1
    seen = []

    def wait_for_progress(number):
        deadline = time.monotonic() + 20
        while number == 2 and not seen and time.monotonic() < deadline:
            seen.extend(
                StepExecution.objects.filter(read_pending__gt=0).values_list("read", "read_pending", "progress")
            )
            time.sleep(0.02)
        return number

    class Load(Job, name="load"):
        @chunked(size=2, atomic=True)
        def load(self):
            return Pipeline(reader=range(4), processor=wait_for_progress, writer=RowWriter())

    assert run_job(Load).status == "COMPLETED"
    assert seen == [(0, 2, 0.5)]


def test_a_stopped_atomic_step_keeps_nothing():
    class Load(Job, name="load"):
        @chunked(size=2, atomic=True)
        def load(self):
            return Pipeline(reader=range(6), writer=RowWriter())

    run = run_job(Load, stop_after=1)

    assert (run.status, numbers()) == ("STOPPED", [])
    assert (run.restart().status, numbers()) == ("COMPLETED", [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(("atomic", "kept"), [(False, ["in a transaction: False"]), (True, [])])
def test_a_tasklet_runs_outside_a_transaction_unless_it_is_atomic(atomic, kept):
    class Task(Job, name="task"):
        @tasklet(atomic=atomic)
        def work(self):
            trace(f"in a transaction: {connection.in_atomic_block}")
            raise RuntimeError

    run = run_job(Task)

    assert (run.status, traces(), run.steps["work"].exactly_once) == ("FAILED", kept, atomic)


def test_an_atomic_tasklet_commits_only_together_with_its_completion():
    class Task(Job, name="task"):
        @tasklet(atomic=True)
        def work(self):
            trace("done")

        def after_step(self, result):
            raise RuntimeError

    assert (run_job(Task).status, traces()) == ("FAILED", [])


def test_a_tasklet_that_exits_fails_its_step_and_not_the_worker():
    class Task(Job, name="task"):
        @tasklet()
        def work(self):
            raise SystemExit(3)

    assert run_job(Task).error == "SystemExit: 3."


def test_a_step_that_is_stuck_past_its_timeout_fails_and_frees_its_worker():
    class Stuck(Job, name="stuck"):
        @chunked(size=1, timeout=1)
        def load(self):
            return Pipeline(reader=[0, 600], processor=lambda n: trace("x") or time.sleep(n) or n, writer=RowWriter())

    run = run_job(Stuck)

    assert (run.status, numbers(), traces()) == ("FAILED", [0], ["x"])
    assert "longer than its timeout of 1 s" in run.error


def test_a_rate_is_waited_for_outside_the_transaction(monkeypatch):
    waits = []
    monkeypatch.setattr(
        "jobs.engine.claims.claim.Claim.pause", lambda _, s: waits.append((s, connection.in_atomic_block))
    )

    class Slow(Job, name="slow"):
        @chunked(size=100, rate=0.1)
        def load(self):
            return Pipeline(reader=range(200), writer=RowWriter())

    run_job(Slow)

    assert [(round(seconds, -2), in_transaction) for seconds, in_transaction in waits] == [(1000, False)] * 2


@pytest.mark.parametrize(
    ("pipeline", "cure"),
    [
        (lambda: None, "has to return a Pipeline"),
        (lambda: Pipeline(reader="people.csv", writer=print), "A str is not a reader"),
        (lambda: Pipeline(reader=[1], writer=Row), "is not a writer"),
    ],
)
def test_a_pipeline_that_is_built_wrongly_names_the_cure(pipeline, cure):
    class Wrong(Job, name="wrong"):
        @chunked()
        def load(self):
            return pipeline()

    assert cure in run_job(Wrong).error


def test_a_queryset_as_the_reader_loses_no_row_when_the_step_changes_what_it_matches():
    Row.objects.bulk_create(Row(number=number) for number in range(7))

    class Mark(Job, name="mark"):
        @chunked(size=2, exactly_once=True)
        def mark(self):
            done = lambda rows: Row.objects.filter(pk__in=[row.pk for row in rows]).update(text="done")  # noqa: E731
            return Pipeline(reader=Row.objects.filter(text=""), writer=done)

    run = run_job(Mark, crash_after=2).restart()

    assert (run.steps["mark"].written, Row.objects.filter(text="done").count()) == (7, 7)


def test_an_iterator_over_a_database_cursor_outlives_the_first_commit():
    Row.objects.bulk_create(Row(number=number) for number in range(5))
    seen = []

    class Read(Job, name="read"):
        @chunked(size=2)
        def read(self):
            rows = Row.objects.order_by("id").values_list("number", flat=True).iterator(chunk_size=1)
            return Pipeline(reader=rows, writer=seen.extend)

    assert (run_job(Read).status, seen) == ("COMPLETED", [0, 1, 2, 3, 4])


@pytest.mark.parametrize("later", [[3, 4, 5], [1], [0, 1, 2, 3, 4, 5]])
@pytest.mark.parametrize(
    "record",
    [int, lambda key: {"id": key}, lambda key: Row(id=key), lambda key: (key, "t"), lambda key: Line(key, "t")],
)
def test_an_iterable_that_has_shifted_fails_a_restart_instead_of_losing_records(record, later):
    inputs = iter([[1, 2, 3, 4, 5], later])

    class Read(Job, name="read"):
        @chunked(size=2)
        def read(self):
            return Pipeline(reader=map(record, next(inputs)), writer=len)

    assert "The input has changed" in run_job(Read, stop_after=1).restart().error


@pytest.mark.parametrize("bad", ["x", -1])
@pytest.mark.parametrize("where", ["processor", "writer"])
def test_code_that_swallows_a_database_error_fails_the_step_and_loses_no_record(where, bad):
    def save(*values):
        for number in values:
            with suppress(Exception):
                Row.objects.create(number=number)
        return values

    class Load(Job, name="load"):
        @chunked(size=5, skip=Skip(limit=5, whole_chunk=True))
        def load(self):
            if where == "writer":
                return Pipeline(reader=[1, bad], writer=lambda chunk: save(*chunk))
            return Pipeline(reader=[1, bad], processor=lambda number: save(1, number), writer=len)

    run = run_job(Load)

    assert (counts(run.steps["load"]), numbers()) == ((0, 0, 0, 0), [])
    assert "caught the error of a database call" in run.error


async def awaited(_):
    pass


def generated(chunk):
    yield from chunk


@pytest.mark.parametrize("parts", [{"writer": awaited}, {"writer": generated}, {"processor": awaited, "writer": len}])
def test_a_function_that_nothing_would_run_fails_the_step(parts):
    class Load(Job, name="load"):
        @chunked()
        def load(self):
            return Pipeline(reader=[1], **parts)

    run = run_job(Load)

    assert ("async_to_sync" in run.error, run.steps["load"].written) == (True, 0)


def test_a_writer_may_treat_its_chunk_as_any_list_but_not_refuse_by_index_once_it_has_sorted_it():
    def write(chunk):
        chunk.sort()
        return {0: BadRecord("No.")} if "bad" in dict(chunk) else None

    class Load(Job, name="load"):
        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=[("b", 1), ("a", 2), ("c", 3), ("bad", 4)], writer=write)

    run = run_job(Load)

    assert ("Rearrange a copy" in run.error, counts(run.steps["load"])) == (True, (2, 2, 0, 0))


def test_a_tasklets_statement_does_not_outlive_its_timeout():
    class Task(Job, name="task"):
        @tasklet(timeout=0.5)
        def work(self):
            with connection.cursor() as cursor:
                cursor.execute("INSERT INTO testapp_trace (text) SELECT 'late' FROM pg_sleep(600)")

    assert "longer than its timeout" in run_job(Task).error
    with connection.cursor() as cursor:
        cursor.execute("BEGIN; SET LOCAL lock_timeout = '20s'; LOCK testapp_trace; COMMIT")
    assert traces() == []
