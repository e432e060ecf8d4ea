import pytest

from tests.support.processes import wait_for

pytestmark = pytest.mark.long


def limit(outside, connections):
    """The test's own connection comes on top."""
    outside.database.sql(f"ALTER DATABASE batch CONNECTION LIMIT {connections + 1}")


def test_slots_take_turns_when_there_are_connections_for_only_one(outside):
    site = outside.site
    site.run("job", "run", "slow", "--detach")
    with outside.database.connect() as own:
        limit(outside, 8)
        site.start("scheduler")
        wait_for(lambda: own.execute("SELECT FROM pg_stat_activity WHERE datname = 'batch'").rowcount == 6)

        site.start("worker", "--concurrency=4")

        wait_for(lambda: own.execute("SELECT FROM batch_jobexecution WHERE ended_at > created_at").rowcount, timeout=90)
        assert own.execute("SELECT status, workers_lost FROM batch_jobexecution").fetchall() == [("COMPLETED", 0)]
        assert own.execute("SELECT value FROM probe_number ORDER BY 1").fetchall() == [(0,), (1,), (2,), (3,)]


def test_a_worker_that_gets_too_few_connections_says_so_and_goes_on_once_it_does(outside):
    site = outside.site
    site.run("job", "run", "touch", "--detach")
    with outside.database.connect() as own:
        limit(outside, 2)

        worker = site.start("worker", "--concurrency=2")

        worker.wait_for_output('takes none. too many connections for database "batch"')
        assert own.execute("SELECT status FROM batch_jobexecution").fetchall() == [("QUEUED",)]
        own.execute("ALTER DATABASE batch CONNECTION LIMIT -1")
    site.start("scheduler")
    wait_for(lambda: outside.statuses() == ["COMPLETED"], "the run")
    stalled = "SELECT FROM batch_process WHERE stalled_since IS NOT NULL OR database_error > ''"
    wait_for(lambda: not outside.database.sql(stalled), "the worker to be well")


def test_an_idle_slot_gives_its_connections_back(outside):
    outside.site.start("worker", "--concurrency=1")
    outside.site.run("job", "run", "name_session", "--queue")

    kept = "SELECT FROM pg_stat_activity JOIN probe_number ON value = pid"
    wait_for(lambda: not outside.database.sql(kept), "the slot's connection to close")
    outside.site.run("job", "run", "touch", "--queue")
