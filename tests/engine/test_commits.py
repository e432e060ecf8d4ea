"""A file's next chunk is processed while the server commits the last one."""

from contextlib import suppress

import pytest
from django.db import connection, transaction
from psycopg import IsolationLevel

from jobs import InputFile, Job, Pipeline, Skip, chunked
from jobs.models import ChunkEntry
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import Line, counts, numbers, trace, traces
from tests.testapp.models.engine import Row
from tests.writers.support import sql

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


def swallowing_everything(number):
    with suppress(BaseException):
        trace(number)


PROCESSORS = [no_sql, by_django, by_psycopg, swallowing_everything]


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


def test_a_commit_whose_answer_is_never_read_is_not_repeated(load):
    closed = []

    def hang_up(number):
        if number == 4 and not closed:
            closed.append(connection.connection.close())

    run = load(hang_up)

    assert (run.status, numbers(), run.steps["load"].retries) == ("COMPLETED", list(range(7)), 1)


def test_a_failed_commit_is_reported_rather_than_a_later_records_error(load, at_the_second_commit):
    at_the_second_commit("RAISE disk_full USING MESSAGE = 'No room'")

    run = load(lambda number: 1 / (4 - number))

    assert (numbers(), "No room" in run.error) == ([0, 1], True)


@pytest.mark.parametrize("options", [{"side_effects": True}, {"threads": 2}])
def test_a_processor_that_could_tell_is_called_only_once_the_last_chunk_has_committed(
    load, at_the_second_commit, options
):
    at_the_second_commit("RAISE disk_full")
    seen = []

    assert (load(seen.append, **options).status, sorted(seen)) == ("FAILED", [0, 1, 2, 3])


def test_on_commit_functions_run_after_their_own_chunk_and_only_if_it_commits(load, at_the_second_commit):
    at_the_second_commit("RAISE disk_full")
    seen = []

    load(lambda number: transaction.on_commit(lambda: seen.append((number, numbers()))))

    assert seen == [(0, [0, 1]), (1, [0, 1])]


def test_each_transaction_has_the_claims_name_and_the_projects_isolation_level(load, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "isolation_level", IsolationLevel.REPEATABLE_READ)
    connection.close()
    seen = set()
    query = "SELECT left(current_setting('application_name'), 16), current_setting('transaction_isolation')"

    run = load(lambda _: seen.add(connection.connection.execute(query).fetchone()))
    connection.close()

    assert (run.status, seen) == ("COMPLETED", {("batchadmin claim", "repeatable read")})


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
