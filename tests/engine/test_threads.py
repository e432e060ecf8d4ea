import random
import threading
import time

import pytest
from django.db import transaction
from django.utils import timezone

from jobs import BadRecord, Job, Pipeline, Retry, Skip, chunked
from jobs.testing import run_job
from tests.support.defining import Fuse, RowWriter, counts, numbers, trace, traces
from tests.testapp.models.engine import Owner

pytestmark = pytest.mark.django_db(transaction=True)


def threaded(processor, records, **options):
    class Load(Job, name="load", time_zone="Asia/Tokyo"):
        @chunked(threads=4, **options)
        def load(self):
            return Pipeline(reader=records, processor=processor, writer=RowWriter())

    return Load


def test_order_counts_skips_and_restart_are_the_same_as_with_one_thread():
    delays = random.Random(1)

    def process(number):
        time.sleep(delays.random() / 200)
        if number % 7 == 3:
            raise BadRecord("No.")
        return None if number % 5 == 0 else number

    run = run_job(threaded(process, range(40), size=9, skip=Skip(limit=4)), crash_after=2).restart()
    assert run.error.startswith("record 32: No. This is skip 5")
    run = run.restart(skip_limit=6)

    assert numbers() == [number for number in range(40) if number % 7 != 3 and number % 5]
    assert [skip.line for skip in run.skips] == [4, 11, 18, 25, 32, 39]
    assert counts(run.steps["load"]) == (40, 27, 7, 6)


def test_calls_really_overlap_and_have_the_jobs_log_and_time_zone():
    together = threading.Barrier(4, timeout=20)

    def process(number):
        together.wait()
        Job.log.info(timezone.get_current_timezone_name())
        return number

    run = run_job(threaded(process, range(8)))

    assert (run.status, run.log) == ("COMPLETED", ["Asia/Tokyo"] * 8)


def test_a_thread_may_read_the_database_and_is_retried_in_place():
    Owner.objects.create(id=5)
    fuse = Fuse(1, TimeoutError)
    process = lambda number: fuse() or number + Owner.objects.get().pk  # noqa: E731

    run = run_job(threaded(process, range(3), retry=Retry(on=TimeoutError, backoff=0)))

    assert (numbers(), run.steps["load"].retries) == ([5, 6, 7], 1)


@pytest.mark.parametrize("write", [trace, transaction.atomic(trace)])
def test_a_database_write_from_a_thread_is_an_error(write):
    run = run_job(threaded(write, ["a", "b"], skip=Skip(limit=9, on=Exception)))

    assert (run.status, traces()) == ("FAILED", [])
    assert "wrote to the database from a thread" in run.error
