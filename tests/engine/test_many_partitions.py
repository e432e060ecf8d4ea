import pytest
from django.db import connection

from jobs import Job, Pipeline, Skip, chunked
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import deploy
from tests.support.processes import wait_for
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)

STEP_ROWS = (
    "SELECT n_tup_ins, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'batch_stepexecution'"
)


def steps_made_and_read():
    connection.close()  # A server process reports its counts as it ends.
    with connection.cursor() as cursor:
        cursor.execute(STEP_ROWS)
        return cursor.fetchone()


@pytest.mark.parametrize(("cap", "limit"), [(None, 1000), (2, 1000), (None, 0)], ids=["skips", "capped", "failures"])
def test_each_partition_reads_a_few_steps_however_many_others_there_are(cap, limit):
    count = 150

    class Load(Job):
        @chunked(partitions=lambda _: range(count), skip=Skip(limit), max_parallel=cap)
        def load(self):
            if self.partition == 0:  # As autovacuum would, so that no earlier test decides the plans.
                connection.cursor().execute("ANALYZE batch_stepexecution")
            return Pipeline(reader=[{"number": -1}], writer=ModelWriter(Row))

    with connection.cursor() as cursor:
        # In a table this small, the planner would rightly read everything for any query.
        cursor.execute("SET enable_seqscan = off; ALTER ROLE CURRENT_USER SET enable_seqscan = off")
    try:
        made, read = steps_made_and_read()
        run = run_job(deploy(Load))
    finally:
        with connection.cursor() as cursor:
            cursor.execute("ALTER ROLE CURRENT_USER RESET enable_seqscan")
    wait_for(lambda: steps_made_and_read()[0] > made + count)

    assert run.steps["load"].skipped == min(count, limit)
    assert (steps_made_and_read()[1] - read) / count < 45
