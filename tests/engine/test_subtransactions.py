"""PostgreSQL keeps 64 subtransactions of a transaction in shared memory. With more, every session gets slower."""

from collections import Counter

import pytest
from django.db import connection, transaction

from jobs import BadRecord, Job, Pipeline, Retry, Skip, chunked
from jobs.models import ChunkEntry, LogLine, SkippedRecord
from jobs.testing import run_job
from tests.support.defining import RowWriter, numbers
from tests.support.repairing import loader
from tests.testapp.models.engine import Owner, Pet, Trace

pytestmark = pytest.mark.django_db(transaction=True)

WRITE = "INSERT INTO testapp_trace (text) VALUES (%s || ' ' || txid_current() %% 4294967296)"
# Ids are given out in order, so the last row's is its transaction's plus the subtransactions so far.
SUBTRANSACTIONS = """
    SELECT max(xmin::text::bigint) - top FROM testapp_trace, CAST(split_part(text, ' ', 2) AS bigint) top
    GROUP BY top ORDER BY top
"""


def sql(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)
        return [row[0] for row in cursor.fetchall()] if cursor.description else None


def run(processor, records, **options):
    class Load(Job, name="load"):
        @chunked(**options)
        def load(self):
            return Pipeline(reader=range(records), processor=processor, writer=RowWriter())

    return run_job(Load)


def writing(calls, bad=()):
    def process(number):
        calls[number] += 1
        sql(WRITE, str(number))
        if number in bad:
            raise BadRecord("No.")
        return number

    return process


def traced():
    return sorted(int(text.split()[0]) for text in Trace.objects.values_list("text", flat=True))


def sizes():
    return list(ChunkEntry.objects.order_by("number").values_list("read", flat=True))


def test_a_step_that_cannot_skip_or_retry_needs_no_subtransaction_for_its_processor():
    assert run(writing(Counter()), 1000, size=1000).status == "COMPLETED"

    assert sizes() == [1000]
    assert sql(SUBTRANSACTIONS)[0] < 5


def test_a_chunk_that_is_set_aside_whole_is_undone_with_one_subtransaction():
    run(writing(Counter(), bad={350}), 600, size=200, skip=Skip(limit=1, whole_chunk=True))

    assert traced() == numbers() == [*range(200), *range(400, 600)]
    assert max(sql(SUBTRANSACTIONS)) < 5


@pytest.mark.parametrize("own_savepoints", [False, True])
def test_after_the_first_chunk_a_step_that_skips_stays_within_the_cache_and_calls_nothing_twice(own_savepoints):
    calls, bad = Counter(), {7, 321, 322, 599}
    processor = writing(calls, bad)

    run(transaction.atomic(processor) if own_savepoints else processor, 600, size=200, skip=Skip(limit=10))

    first, *later = sql(SUBTRANSACTIONS)
    assert later
    assert max(later) <= 64 < first
    assert traced() == numbers() == sorted(set(range(600)) - bad)
    assert calls == Counter(range(600))
    assert LogLine.objects.filter(message__contains="subtransactions").count() == 1


def test_a_file_is_not_read_ahead_into_a_second_large_chunk(csv_file):
    write = writing(Counter())

    run_job(
        loader(processor=lambda line: line if write(line.number) else None, size=100), {"source": csv_file(range(200))}
    )

    assert sizes()[:2] == [100, 48]


def test_chunks_grow_again_once_the_processor_stops_writing():
    write = writing(Counter())

    run(lambda number: write(number) if number < 200 else number, 1500, size=200, retry=Retry(on=OSError))

    assert sizes()[1] < 64
    assert sizes()[-2] == 200


def test_a_processor_that_only_reads_keeps_its_chunks():
    run(lambda number: Owner.objects.count(), 400, size=200, skip=Skip(limit=1))

    assert sizes() == [200, 200]


@pytest.mark.parametrize("raw", [False, True])
def test_a_write_that_looks_like_a_read_is_blamed_on_its_own_record(raw):
    Owner.objects.bulk_create(Owner(id=number) for number in range(8) if number not in (2, 5))
    sql(
        "CREATE FUNCTION pg_temp.adopt(n int) RETURNS void LANGUAGE sql"
        " AS 'INSERT INTO testapp_pet (number, owner_id) VALUES (n, n)'"
    )

    def process(number):
        (connection.connection.execute if raw and number % 3 == 2 else sql)(f"SELECT pg_temp.adopt({number})")
        return number

    run(process, 8, skip=Skip(limit=10))

    assert list(SkippedRecord.objects.order_by("line").values_list("line", "phase")) == [(3, "process"), (6, "process")]
    assert sorted(Pet.objects.values_list("number", flat=True)) == numbers() == [0, 1, 3, 4, 6, 7]
