import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.models import ChunkEntry, SkipCause, SkippedRecord
from jobs.operations.refusals import BadParameters
from jobs.operations.reports import report
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, RowWriter, counts, numbers, trace, traces
from tests.testapp.models.engine import Owner, Pet

pytestmark = pytest.mark.django_db(transaction=True)


def job_over(records, processor=None, writer=RowWriter, **options):
    class Load(Job, name="load"):
        @chunked(**options)
        def load(self):
            return Pipeline(reader=records, processor=processor, writer=writer())

    return Load


def file_job(processor=None, **options):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(**options)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), processor=processor, writer=RowWriter())

    return Load


def raising(error, at=1):
    def process(record):
        if getattr(record, "number", record) == at:
            raise error
        return record

    return process


@pytest.mark.parametrize(
    ("error", "on", "status"),
    [
        (BadRecord("No."), (), "COMPLETED"),
        (ValidationError({"number": "No."}), (), "COMPLETED"),
        (KeyError("bug"), (), "FAILED"),
        (ValueError("bug"), (), "FAILED"),
        (ConnectionError("outage"), (), "FAILED"),
        (KeyError("named"), LookupError, "COMPLETED"),
    ],
)
def test_only_faults_of_the_data_and_named_classes_are_skipped(error, on, status):
    run = run_job(job_over(range(3), raising(error), skip=Skip(limit=5, on=on)))

    assert (run.status, numbers()) == (status, [0, 2] if status == "COMPLETED" else [])


def test_without_skip_the_first_bad_record_fails_the_step_and_names_the_cure(csv_file):
    run = run_job(file_job(size=2), {"source": csv_file([1, 2, "forty,t", "x,t"])})

    assert run.error == (
        'rows.csv, line 4: number is "forty", which is not a whole number. '
        "Correct the file and restart, or allow skips."
    )
    assert (numbers(), run.restart(skip_limit=2).status) == ([1, 2], "COMPLETED")


def test_without_skip_a_row_that_the_database_refuses_is_still_named_by_its_line(csv_file):
    run = run_job(file_job(), {"source": csv_file([1, 2, -3, 4])})

    assert (run.error.startswith("rows.csv, line 4: "), numbers()) == (True, [])


@pytest.mark.parametrize(("limit", "status"), [(3, "COMPLETED"), (2, "FAILED")])
def test_one_counter_spans_read_process_and_write(csv_file, limit, status):
    job = file_job(raising(BadRecord("No.")), size=2, skip=Skip(limit=limit))

    run = run_job(job, {"source": csv_file([0, "x,t", 1, 2, -3, 4])})

    assert run.status == status
    assert [skip.phase for skip in run.skips] == ["read", "process", "write"][:limit]


def test_the_counter_spans_attempts_and_an_operator_may_raise_the_limit():
    run = run_job(job_over([-1, 2, -3, 4, -5, 6], size=2, skip=Skip(limit=2)), stop_after=1).restart()
    assert "This is skip 3, and the limit is 2." in run.error
    run = run.restart()
    assert (run.status, counts(run.steps["load"])) == ("FAILED", (4, 2, 0, 2))
    with pytest.raises(BadParameters, match="less than the 2 already skipped"):
        run.restart(skip_limit=1)

    run = run.restart(skip_limit=3)

    assert (run.status, counts(run.steps["load"]), numbers()) == ("COMPLETED", (6, 3, 0, 3), [2, 4, 6])


def test_the_counter_spans_partitions():
    class Load(Job, name="load"):
        @chunked(partitions=lambda job: [1, 2, 3], skip=Skip(limit=2))
        def load(self):
            return Pipeline(reader=[self.partition, -self.partition], writer=RowWriter())

    run = run_job(Load)

    assert (run.status, counts(run.steps["load"])) == ("FAILED", (4, 2, 0, 2))
    assert "This is skip 3, and the limit is 2." in run.error


def test_a_skipped_record_is_stored_with_its_chunk_place_fields_and_fault(csv_file):
    source = csv_file([1, "", '2,"two\nlines"', 3, "fo\0ur,NaN"])

    run_job(file_job(size=2, skip=Skip(limit=1)), {"source": source})

    skip = SkippedRecord.objects.get()
    assert (skip.chunk, skip.source, skip.line, skip.phase, skip.field) == (2, "rows.csv", 7, "read", "number")
    assert list(skip.fields.items()) == [("number", "fo\0ur"), ("text", "NaN")]


def test_storing_a_skip_never_fails():
    awkward = {"nul\0": "a\0b", "nan": float("nan"), "surrogate": "\udc80", "object": object(), "long": "x" * 100_000}
    error = BadRecord("\0 \udc80 " + "é" * 9000, field="nul\0", cause="\0" + "ü" * 9000)

    def refuse(record):
        raise error

    run = run_job(job_over([awkward], refuse, skip=Skip(limit=1)))

    assert run.status == "COMPLETED"
    assert (run.skips[0].fields["nul\0"], run.skips[0].fields["surrogate"]) == ("a\0b", "\udc80")


def test_skips_roll_back_with_their_chunk():
    run = run_job(job_over([-1, 2, -3, 4], size=2, skip=Skip(limit=5)), crash_after=1)

    assert ([skip.line for skip in run.skips], SkipCause.objects.get().open) == ([1], 1)


def test_a_skip_shows_the_record_as_it_was_before_the_processor_changed_it():
    def spoil(line):
        line.number = -1
        return line

    run = run_job(job_over([Line(7, "t")], spoil, skip=Skip(limit=1)))

    assert run.skips[0].fields == {"number": "7", "text": "t"}


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_deferred_constraint_costs_only_the_records_at_fault(by_hand):
    Owner.objects.create(id=1)
    pets = [Pet(number=number, owner_id=404 if number in (2, 5) else 1) for number in range(7)]
    writer = (lambda: Pet.objects.bulk_create) if by_hand else (lambda: ModelWriter(Pet))

    run = run_job(job_over(pets, writer=writer, skip=Skip(limit=2), exactly_once=True))

    assert sorted(Pet.objects.values_list("number", flat=True)) == [0, 1, 3, 4, 6]
    assert [skip.line for skip in run.skips] == [3, 6]


def test_of_two_records_with_one_key_the_first_is_kept_and_isolation_takes_no_transaction_per_record():
    owners = [Owner(id=number) for number in [*range(255), 7]]
    job = job_over(owners, writer=lambda: Owner.objects.bulk_create, size=256, skip=Skip(limit=1), exactly_once=True)

    with CaptureQueriesContext(connection) as queries:
        run = run_job(job)

    assert [(skip.line, skip.message) for skip in run.skips] == [(256, "id is 7, which already exists.")]
    assert sum('INSERT INTO "testapp_owner"' in query["sql"] for query in queries) <= 2 * 8 + 1


def test_a_writer_that_cannot_be_rolled_back_is_never_halved():
    calls = []

    def send(chunk):
        calls.append(list(chunk))
        raise BadRecord("One of them is bad.")

    run = run_job(job_over(range(4), writer=lambda: send, skip=Skip(limit=9)))

    assert (run.status, calls) == ("FAILED", [[0, 1, 2, 3]])
    assert "was not split" in run.error


def test_a_writer_that_cannot_be_rolled_back_may_name_its_failed_records():
    send = lambda chunk: {index: BadRecord("Odd.") for index, number in enumerate(chunk) if number % 2}  # noqa: E731

    run = run_job(job_over(range(6), lambda n: n or None, lambda: send, skip=Skip(limit=9)))

    assert (counts(run.steps["load"]), [skip.line for skip in run.skips]) == ((6, 2, 1, 3), [2, 4, 6])


@pytest.mark.parametrize("bad", ["x,t", 99, -1])
def test_a_whole_chunk_is_set_aside_with_its_range_cause_and_records(csv_file, bad):
    def process(line):
        trace(str(line.number))
        return raising(BadRecord("No."), at=99)(line)

    job = file_job(process, size=3, skip=Skip(limit=1, whole_chunk=True))

    run = run_job(job, {"source": csv_file([1, 2, 3, 4, bad, 6, 7])})

    assert (run.status, counts(run.steps["load"])) == ("COMPLETED", (7, 4, 0, 3))
    assert (numbers(), traces()) == ([1, 2, 3, 7], ["1", "2", "3", "7"])
    entry = ChunkEntry.objects.get(outcome="skipped")
    assert (entry.number, entry.first_line, entry.last_line, bool(entry.cause)) == (2, 5, 7, True)
    assert [skip.line for skip in run.skips] == [5, 6, 7]
    assert run.skips[0].message == "Its chunk was set aside because of line 6."


def test_the_limit_of_whole_chunk_skips_counts_chunks():
    run = run_job(job_over([-1, -2, 3, 4, -5, 6], size=2, skip=Skip(limit=1, whole_chunk=True)))

    assert (run.status, numbers()) == ("FAILED", [3, 4])
    assert "This is skipped chunk 2, and the limit is 1." in run.error


def test_a_job_with_skips_completes_and_later_steps_see_the_counts_and_skips():
    seen = []

    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=5))
        def load(self):
            return Pipeline(reader=[1, -2, 3], writer=RowWriter())

        @tasklet()
        def tell(self):
            result = self.result(self.load)
            seen.append((result.status, counts(result), [skip.line for skip in result.skips()]))

    run = run_job(Load)

    assert (run.status, seen) == ("COMPLETED", [("COMPLETED", (3, 2, 0, 1), [2])])
    assert report(OPERATOR, run.execution).open_skips == 1


def test_a_row_that_a_trigger_refuses_is_skipped():
    refusing = """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'Unlucky'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON testapp_owner FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION refuse()
    """
    with connection.cursor() as cursor:
        cursor.execute(refusing)
        try:
            run = run_job(job_over([{"id": n} for n in range(20)], writer=lambda: ModelWriter(Owner), skip=Skip(1)))
        finally:
            cursor.execute("DROP FUNCTION refuse CASCADE")

    assert (Owner.objects.count(), [(skip.line, "Unlucky" in skip.message) for skip in run.skips]) == (19, [(14, True)])


def test_halving_does_not_repeat_what_a_writer_adds_to_the_context():
    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=5), exactly_once=True)
        def load(self):
            def write(chunk):
                self.context["total"] = self.context.get("total", 0) + sum(chunk)
                RowWriter().write(chunk)

            return Pipeline(reader=[10, 10, 10, -1], writer=write)

    assert run_job(Load).context == {"total": 30}
