import threading
import time
from email.utils import formatdate
from types import SimpleNamespace
from urllib.error import HTTPError

import psycopg
import pytest
from django.db import OperationalError, connection

from jobs import Job, Pipeline, Retry, Skip, chunked, tasklet
from jobs.testing import run_job
from tests.support.defining import Fuse, RowWriter, counts, numbers, trace, traces

pytestmark = pytest.mark.django_db(transaction=True)
THRICE = Retry(on=TimeoutError, attempts=3, backoff=0)


def drop_connection():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@pytest.mark.parametrize(("header", "wait"), [("30", 30), ("1", 2), ("900", 60), ("soon", 2), ("nan", 2), ("", 2)])
def test_a_wait_is_as_long_as_a_service_asks_up_to_the_longest(header, wait):
    own = HTTPError("", 429, "", {"Retry-After": header}, None)
    of_response = OSError()
    of_response.response = SimpleNamespace(headers=own.headers)

    assert [Retry(on=OSError, backoff=2).wait_after(error, 1) for error in (own, of_response)] == [wait, wait]


def test_a_service_may_name_the_time_to_come_back():
    error = HTTPError("", 503, "", {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}, None)

    assert Retry(on=OSError, longest_wait=9000).wait_after(error, 1) == pytest.approx(3600, abs=100)


def test_each_wait_is_twice_the_last_up_to_a_longest():
    retry = Retry(on=OSError, attempts=5, backoff=2, longest_wait=10)

    assert [retry.wait_after(OSError(), attempt) for attempt in range(1, 6)] == [2, 4, 8, 10, None]
    assert retry.wait_after(KeyError(), 1) is None


@pytest.mark.parametrize(
    ("failures", "skip", "status", "written"),
    [(2, None, "COMPLETED", [0, 1, 2]), (3, None, "FAILED", []), (3, Skip(1, TimeoutError), "COMPLETED", [0, 2])],
)
def test_a_processor_call_is_retried_in_place(failures, skip, status, written):
    fuse, calls = Fuse(failures, TimeoutError), []

    def process(number):
        calls.append(number)
        trace(str(number))
        return fuse() or number if number == 1 else number

    class Load(Job, name="load"):
        @chunked(retry=THRICE, skip=skip)
        def load(self):
            return Pipeline(reader=range(3), processor=process, writer=RowWriter())

    run = run_job(Load)

    assert (run.status, numbers(), traces()) == (status, written, list(map(str, written)))
    assert calls[:4] == [0, 1, 1, 1]
    assert calls.count(0) == 1


@pytest.mark.parametrize(("failures", "status"), [(2, "COMPLETED"), (3, "FAILED")])
def test_a_write_is_retried_only_after_a_rollback(failures, status):
    fuse = Fuse(failures, TimeoutError)

    class Flaky(RowWriter):
        def write(self, chunk):
            super().write(chunk)
            if 2 in chunk:
                fuse()

    class Load(Job, name="load"):
        @chunked(size=2, retry=THRICE)
        def load(self):
            return Pipeline(reader=range(5), writer=Flaky())

    run = run_job(Load)

    assert (run.status, numbers()) == (status, [0, 1, 2, 3, 4] if status == "COMPLETED" else [0, 1])
    assert (run.steps["load"].retries, run.steps["load"].rollbacks) == (2, failures)


def test_each_chunk_has_its_own_attempts_and_a_write_is_skipped_only_once_they_are_used_up():
    fuses = {number: Fuse(2 if number != 3 else None, TimeoutError) for number in (1, 3, 5)}

    class Flaky(RowWriter):
        def write(self, chunk):
            super().write(chunk)
            for number in fuses.keys() & set(chunk):
                fuses[number]()

    class Load(Job, name="load"):
        @chunked(size=2, retry=THRICE, skip=Skip(limit=1, on=TimeoutError))
        def load(self):
            return Pipeline(reader=range(6), writer=Flaky())

    assert (run_job(Load).status, numbers()) == ("COMPLETED", [0, 1, 2, 4, 5])


def test_a_read_is_retried_from_the_checkpoint_so_no_record_is_dropped():
    fuse = Fuse(2, TimeoutError)

    def pages():
        for number in range(7):
            yield fuse() or number if number == 4 else number

    class Load(Job, name="load"):
        @chunked(size=3, retry=THRICE)
        def load(self):
            return Pipeline(reader=pages(), writer=RowWriter())

    assert (run_job(Load).status, numbers()) == ("COMPLETED", list(range(7)))


def test_a_tasklet_is_retried():
    fuse = Fuse(2, TimeoutError)

    class Task(Job, name="task"):
        @tasklet(retry=THRICE)
        def work(self):
            fuse()

    assert (run_job(Task).status, fuse.passes) == ("COMPLETED", 3)


@pytest.mark.parametrize("where", ["processor", "writer"])
@pytest.mark.parametrize(("side_effects", "status"), [(False, "COMPLETED"), (True, "FAILED")])
def test_only_an_exactly_once_step_retries_a_dropped_connection_by_default(where, side_effects, status):
    dropped = []

    def drop_once(here, records):
        if here == where and 2 in records and not dropped:
            dropped.append(True)
            drop_connection()

    class Dropping(RowWriter):
        def write(self, chunk):
            super().write(chunk)
            drop_once("writer", chunk)

    class Load(Job, name="load"):
        @chunked(size=2, side_effects=side_effects, skip=Skip(limit=9, on=Exception))
        def load(self):
            return Pipeline(reader=range(5), processor=lambda n: drop_once("processor", [n]) or n, writer=Dropping())

    run = run_job(Load)

    assert (run.status, numbers(), run.skips) == (status, [0, 1] if side_effects else [0, 1, 2, 3, 4], [])


def test_a_commit_whose_answer_was_lost_is_not_repeated(monkeypatch):
    commit, armed = connection._commit, []

    def commit_and_lose_the_answer():
        commit()
        if armed:
            armed.clear()
            connection.connection.close()
            raise OperationalError from psycopg.OperationalError("server closed the connection unexpectedly")

    class Arming(RowWriter):
        def write(self, chunk):
            super().write(chunk)
            armed.extend({2} & set(chunk))

    class Load(Job, name="load"):
        @chunked(size=2)
        def load(self):
            return Pipeline(reader=range(5), writer=Arming())

    monkeypatch.setattr(connection, "_commit", commit_and_lose_the_answer)
    run = run_job(Load)

    assert (run.status, numbers(), counts(run.steps["load"])) == ("COMPLETED", [0, 1, 2, 3, 4], (5, 5, 0, 0))
    assert (run.steps["load"].retries, run.steps["load"].rollbacks) == (1, 0)


def test_an_exactly_once_step_retries_a_deadlock_by_default():
    rivals = []

    def rival(holding):
        with connection.cursor() as cursor:
            cursor.execute("SET deadlock_timeout = '1min'; SELECT pg_advisory_lock(2)")
            holding.set()
            cursor.execute("SELECT pg_advisory_lock(1)")
        connection.close()

    class Deadlocking(RowWriter):
        def write(self, chunk):
            super().write(chunk)
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(1)")
                if not rivals:
                    holding = threading.Event()
                    rivals.append(threading.Thread(target=rival, args=[holding]))
                    rivals[0].start()
                    holding.wait()
                cursor.execute("SELECT pg_advisory_xact_lock(2)")

    class Load(Job, name="load"):
        @chunked()
        def load(self):
            return Pipeline(reader=range(3), writer=Deadlocking())

    run = run_job(Load)
    rivals[0].join()

    assert (run.status, numbers(), run.steps["load"].retries) == ("COMPLETED", [0, 1, 2], 1)
    assert "deadlock" in run.log[0]


def test_a_tasklet_that_has_done_its_work_completes_although_the_connection_was_lost_meanwhile():
    calls = []

    class Task(Job, name="task"):
        @tasklet()
        def work(self):
            calls.append(1)
            connection.connection.close()

    assert (run_job(Task).status, calls) == ("COMPLETED", [1])
