"""A chunk's transaction, as a job's own code meets it."""

from contextlib import closing, suppress
from uuid import uuid4

import pytest
from django.db import connection, connections, transaction
from psycopg import IsolationLevel

from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked
from jobs.engine.runner import run_step
from jobs.models import ChunkEntry, JobExecution, StepExecution
from jobs.operations import control
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, counts, numbers, trace, traces
from tests.support.writing import sql
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def at_the_second_commit():
    """Have the server run a statement once, in the second chunk's COMMIT."""

    def arrange(statement):
        sql(f"""
            CREATE SEQUENCE commits;
            CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN IF nextval('commits') = 2 THEN {statement}; END IF; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER trip AFTER INSERT ON batch_chunkentry INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION trip()
        """)

    yield arrange
    sql("DROP FUNCTION trip CASCADE; DROP SEQUENCE commits")


@pytest.fixture
def load(csv_file):
    def run(look, **options):
        class Load(Job, name="load"):
            source: InputFile

            @chunked(size=2, **options)
            def load(self):
                def process(line):
                    look(line.number)
                    return line

                return Pipeline(reader=CsvReader(self.source, Line), processor=process, writer=ModelWriter(Row))

        return run_job(Load, {"source": csv_file(range(7))})

    return run


def no_sql(number):
    pass


def by_django(number):
    with transaction.atomic():
        trace(number)


def by_psycopg(number):
    connection.connection.execute("INSERT INTO testapp_trace (text) VALUES (%s)", [str(number)])


def by_copy(number):
    with connection.cursor() as cursor, cursor.copy("COPY testapp_trace (text) FROM STDIN") as copy:
        copy.write_row([number])


def in_psycopgs_transaction(number):
    with connection.connection.transaction():
        trace(number)


def in_a_pipeline(number):
    with connection.connection.pipeline():
        trace(number)


PROCESSORS = [no_sql, by_django]


def traced(look, records):
    return [] if look is no_sql else list(map(str, range(records)))


@pytest.mark.parametrize("look", PROCESSORS)
def test_a_commit_that_fails_is_its_own_chunks_failure_and_nothing_later_is_kept(load, at_the_second_commit, look):
    at_the_second_commit("RAISE disk_full USING MESSAGE = 'No room'")

    run = load(look, skip=Skip(limit=9, on=Exception))

    assert (run.status, numbers(), traces(), run.skips) == ("FAILED", [0, 1], traced(look, 2), [])
    assert "No room" in run.error
    entries = ChunkEntry.objects.order_by("id").values_list("number", "outcome", "first_line", "last_line")
    assert list(entries) == [(1, "committed", 2, 3), (2, ChunkEntry.Outcome.ROLLED_BACK, 4, 5)]
    assert (run.restart().status, numbers(), traces()) == ("COMPLETED", list(range(7)), traced(look, 7))


@pytest.mark.parametrize("look", PROCESSORS)
@pytest.mark.parametrize("fault", ["RAISE serialization_failure", "PERFORM pg_terminate_backend(pg_backend_pid())"])
def test_a_commit_that_meets_a_passing_fault_is_made_again(load, at_the_second_commit, look, fault):
    at_the_second_commit(fault)

    run = load(look)

    assert (run.status, numbers(), traces()) == ("COMPLETED", list(range(7)), traced(look, 7))
    assert (counts(run.steps["load"]), run.steps["load"].retries) == ((7, 7, 0, 0), 1)


@pytest.mark.parametrize("look", [by_django, by_psycopg, by_copy, in_a_pipeline])
def test_the_writes_of_a_call_that_raised_are_rolled_back_however_it_made_them(load, look):
    def refuse_odd(number):
        look(number)
        if number % 2:
            raise BadRecord("Odd")

    run = load(refuse_odd, skip=Skip(limit=9))

    assert (run.status, numbers(), traces()) == ("COMPLETED", [0, 2, 4, 6], ["0", "2", "4", "6"])


def test_a_transaction_of_psycopgs_own_is_refused_before_it_can_commit_apart_from_its_chunk(load):
    run = load(in_psycopgs_transaction, skip=Skip(limit=9))

    assert ("Use Django's transaction.atomic()" in run.error, traces()) == (True, list(map(str, numbers())))


def test_a_cursor_that_the_steps_method_made_is_followed_too():
    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=9))
        def load(self):
            cursor = connection.connection.cursor()

            def refuse_odd(number):
                cursor.execute("INSERT INTO testapp_trace (text) VALUES (%s)", [str(number)])
                if number % 2:
                    raise BadRecord("Odd")

            return Pipeline(reader=range(4), processor=refuse_odd, writer=print)

    assert (run_job(Load).status, traces()) == ("COMPLETED", ["0", "2"])


def test_a_processor_and_a_writer_that_run_no_sql_hold_no_transaction_open():
    seen = set()

    def look(given):
        seen.add(connection.connection.info.transaction_status.name)
        return given

    class Load(Job, name="load"):
        @chunked(size=2, skip=Skip(limit=9))
        def load(self):
            return Pipeline(reader=range(5), processor=look, writer=lambda records: look(None))

    assert (run_job(Load).status, seen) == ("COMPLETED", {"IDLE"})


def test_a_processor_sees_every_earlier_chunk_from_another_connection(load, at_the_second_commit):
    at_the_second_commit("PERFORM pg_sleep(0.2)")
    seen = []

    with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
        load(lambda _: seen.append(cursor.execute("SELECT count(*) FROM testapp_row").fetchone()[0]))

    assert seen == [0, 0, 2, 2, 4, 4, 6]


def test_a_dropped_connection_that_atomic_kept_to_itself_is_retried(load):
    dropped = []

    def drop_once(number):
        if number == 3 and not dropped:
            with suppress(KeyError), transaction.atomic():
                dropped.append(connection.connection.close())
                raise KeyError

    run = load(drop_once)

    assert (run.status, numbers(), run.steps["load"].retries) == ("COMPLETED", list(range(7)), 1)


def test_on_commit_functions_run_after_their_own_chunk_and_only_if_it_commits(load, at_the_second_commit):
    at_the_second_commit("RAISE disk_full")
    seen = []

    load(lambda number: transaction.on_commit(lambda: seen.append((number, numbers()))))

    assert seen == [(0, [0, 1]), (1, [0, 1])]


def test_each_transaction_has_the_claims_name_and_reads_what_is_committed(load, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "isolation_level", IsolationLevel.REPEATABLE_READ)
    connection.close()
    seen = set()
    query = "SELECT left(current_setting('application_name'), 16), current_setting('transaction_isolation')"

    run = load(lambda _: seen.add(connection.connection.execute(query).fetchone()))
    connection.close()

    assert (run.status, seen) == ("COMPLETED", {("batchadmin claim", "read committed")})


def test_a_job_that_a_test_runs_in_a_transaction_commits_nothing(load):
    with transaction.atomic():
        assert (load(no_sql).status, numbers()) == ("COMPLETED", list(range(7)))
        transaction.set_rollback(True)

    assert numbers() == []


def test_a_listener_that_marks_the_transaction_for_rollback_fails_the_step_and_loses_no_record():
    class Load(Job, name="load"):
        @chunked(size=2)
        def load(self):
            return Pipeline(reader=[{"number": number} for number in range(4)], writer=ModelWriter(Row))

        def after_chunk(self, step, counts):
            transaction.set_rollback(numbers() == [0, 1])

    run = run_job(Load)

    assert (run.status, counts(run.steps["load"]), numbers()) == ("FAILED", (0, 0, 0, 0), [])


@pytest.mark.parametrize("interference", ["stop", "takeover", "new connection"])
def test_a_late_chunk_heeds_what_an_early_one_does(interference):
    def records():
        for number in range(12):
            if number == 8 and interference == "stop":
                control.stop(OPERATOR, JobExecution.objects.get())
            elif number == 8 and interference == "takeover":
                StepExecution.objects.update(token=uuid4())
            elif number == 8:
                connection.close()
            yield {"number": number}

    class Load(Job, name="load"):
        @chunked(size=1)
        def load(self):
            return Pipeline(reader=records(), writer=ModelWriter(Row))

    execution = launch(OPERATOR, "load", {}, inline=True)
    run_step(execution.steps.get().pk, "worker")

    kept = {"stop": 9, "takeover": 8, "new connection": 12}[interference]
    assert (numbers(), StepExecution.objects.get().written) == (list(range(kept)), kept)
    assert sql("SELECT count(*) FROM pg_prepared_statements") == [(0,)]
