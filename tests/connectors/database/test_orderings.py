"""For generated orderings, the query readers give each row once: unbroken, restarted, and while rows are locked."""

import random
from collections import Counter
from contextlib import nullcontext
from functools import partial

import pytest
from django.db import connections, models, transaction
from django.db.models import Count, F
from django.db.models.functions import Length, Lower

from jobs import by_range
from jobs.definition.errors import JobError
from jobs.definition.runtime import Update
from jobs.readers import QueryReader, SqlReader
from tests.connectors.database.queries import batches, records, restarting
from tests.support.writing import model_of, sql

ROWS = 45
LONG = "x" * 1100
COMMON = {
    "n": ("int", models.IntegerField, [1, 2, 10]),
    "amount": (
        "decimal(6, 2)",
        lambda **more: models.DecimalField(max_digits=6, decimal_places=2, **more),
        ["0.1", "-7"],
    ),
    "word": ("varchar(9)", models.TextField, ["a", "A", "a ", "é", "e", "b"]),
    "story": ("text", models.TextField, [LONG + end for end in "cadb"]),
    "ratio": ("float(8)", models.FloatField, [0.1, 1 / 3, 1e20]),
}
POSTGRES = COMMON | {
    "size": ("size", models.TextField, ["small", "medium", "large"]),
    "span": ("interval", models.DurationField, ["1 year", "362 days", "1 month", "30 days"]),
    "notes": ("jsonb", models.JSONField, ["1", '"1"', '{"a": 1}', "[]"]),
    "day": ("date", models.DateField, ["2024-01-31", "1999-12-01"]),
}
MYSQL = COMMON | {
    "size": ("enum('small', 'medium', 'large')", models.TextField, ["small", "medium", "large"]),
    "tags": ("set('z', 'a')", models.TextField, ["z", "a", "z,a", ""]),
    "flag": ("bit(1)", models.BinaryField, [0, 1]),
    "day": ("date", models.DateField, ["2024-01-31", "1999-12-01", "0000-00-00"]),
}


@pytest.fixture
def table(database):
    columns, pick = POSTGRES if database == "default" else MYSQL, random.Random(0).choice
    sql(
        "CREATE TYPE size AS ENUM ('small', 'medium', 'large')" if database == "default" else "SET sql_mode = ''",
        database,
    )
    definitions = ", ".join(f"{name} {kind}" for name, (kind, _, _) in columns.items())
    sql(f"CREATE TABLE t (id int PRIMARY KEY, seen int, {definitions})", database)
    with connections[database].cursor() as cursor:
        rows = [[number, 0, *(pick([None, *values]) for _, _, values in columns.values())] for number in range(ROWS)]
        cursor.executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
    if database != "default":
        sql("SET sql_mode = DEFAULT", database)
    fields = {name: field(null=True) for name, (_, field, _) in columns.items()}
    return model_of({"seen": models.IntegerField(), **fields}, create=False), list(columns)


def orderings(names):
    """Each column alone, and then mixtures."""
    pick = random.Random(1)
    chosen = [[name] for name in names] + [pick.sample([*names, "id"], pick.choice([2, 3])) for _ in range(8)]
    return [[pick.choice(["", "-"]) + name for name in each] for each in chosen]


def test_a_queryset_gives_its_rows_once_and_in_djangos_order(database, table, subtests):
    model, names = table
    computed = [[Lower("word").desc(), Length("story")], [F("ratio") / 3], [F("size").desc(nulls_last=True)]]
    for ordering in orderings(names) + computed:
        with subtests.test(ordering=str(ordering)):
            rows = model.objects.using(database).order_by(*ordering).values_list("id", flat=True)
            expected = list(rows.order_by(*ordering, "id"))

            assert records(QueryReader(rows), 4) == restarting(lambda rows=rows: QueryReader(rows), 7) == expected


def test_a_random_order_gives_each_row_once(database, table):
    rows = table[0].objects.using(database).order_by("?").values_list("id", flat=True)

    assert sorted(restarting(lambda: QueryReader(rows), 7)) == list(range(ROWS))


def test_rows_whose_place_changes_during_the_run_are_read_once(database, table):
    rows = table[0].objects.using(database).order_by("seen", "-id").values_list("id", flat=True)

    found = restarting(lambda: QueryReader(rows), 7, lambda found: rows.filter(id__in=found).update(seen=1))

    assert found == list(reversed(range(ROWS)))


def test_grouped_rows_are_each_given_once(database, table, subtests):
    model, names = table
    for ordering in orderings([name for name in names if name != "day" or database == "default"]):
        with subtests.test(ordering=str(ordering)):
            grouped = model.objects.using(database).values(*(name.lstrip("-") for name in ordering))
            rows = grouped.annotate(count=Count("id")).order_by(*ordering).values_list("count", flat=True)

            assert Counter(restarting(lambda rows=rows: QueryReader(rows), 7)) == Counter(rows)


@pytest.mark.parametrize("locks", [False, True])
def test_sql_gives_each_row_once(database, table, locks, subtests):
    names = [name for name in table[1] if database == "default" or not locks or name != "ratio"]
    updates = [Update(database, "t", frozenset({"seen"}))] * locks
    for key in orderings(names):
        with subtests.test(key=key), transaction.atomic():
            query = f"SELECT {', '.join({'id', *(name.lstrip('-') for name in key)})} FROM t"

            def make(query=query, key=key):
                return SqlReader(query, key=key, using=database, record=lambda **row: row["id"])

            assert sorted(records(make(), 4, updates=updates)) == list(range(ROWS))
            assert sorted(restarting(make, 7, updates=updates)) == list(range(ROWS))


def test_sql_comes_in_the_order_of_an_enum(database, table):
    found = records(SqlReader("SELECT size FROM t WHERE size IS NOT NULL", key="size", using=database), 4)

    assert list(dict.fromkeys(row["size"] for row in found)) == ["small", "medium", "large"]


@pytest.mark.parametrize("field", ["size", "story"])
def test_ranges_hold_each_row_once(database, table, field):
    rows = table[0].objects.using(database).exclude(**{field: None})
    ranges = by_range(rows, parts=4, field=field)

    found = [row.id for planned in ranges.plan(None) for row in ranges.value(None, planned).filter(rows).only("id")]

    assert sorted(found) == sorted(rows.values_list("id", flat=True))


@pytest.mark.parametrize("updates", [[], [Update("default")]], ids=["spooled", "fetched in their turn"])
def test_listed_keys_that_many_rows_share_do_not_make_a_chunk_of_many_keys(db, updates):
    sql("CREATE TABLE t AS SELECT id, id % 6 AS shop FROM generate_series(1, 60) id")

    found = batches(SqlReader("SELECT * FROM t", key="shop"), 20, updates=updates)

    assert [[row["shop"] for row in batch.records] for batch in found] == [[n] * 10 + [n + 1] * 10 for n in (0, 2, 4)]


def test_a_listed_primary_key_may_have_another_type_than_its_field(db):
    sql("CREATE TABLE t AS SELECT 5000000000 + n AS id, -n AS n FROM generate_series(1, 2) n")
    rows = model_of({"id": models.IntegerField(primary_key=True), "n": models.IntegerField()}, create=False).objects

    assert records(QueryReader(rows.order_by("n").values_list("id", flat=True)), 4) == [5000000002, 5000000001]


@pytest.mark.parametrize("length", [1, 99])
def test_a_list_serves_a_restart_that_no_longer_locks_and_is_never_misread_by_one_that_now_does(db, length):
    sql(f"CREATE TABLE t AS SELECT id, repeat((id / 2)::text, {length}) AS shop FROM generate_series(0, 5) id")
    locking = [Update("default")]

    def rest(before, after):
        make = partial(SqlReader, "SELECT * FROM t", key="shop")
        first = next(batches(make(), 2, updates=before))
        return sorted(row["id"] for row in records(make(), 2, first.checkpoint, updates=after))

    assert rest(locking, []) == [2, 3, 4, 5]
    with pytest.raises(JobError, match="now locks") if length > 1 else nullcontext():
        assert rest([], locking) == [2, 3, 4, 5]
