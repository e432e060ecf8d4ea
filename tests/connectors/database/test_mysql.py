"""What is particular to MariaDB and MySQL."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from django.db import models

from jobs import BadRecord
from jobs.definition.errors import JobError
from jobs.definition.runtime import Skipped
from jobs.readers import QueryReader, SqlReader
from jobs.writers import ModelWriter, SqlWriter, TableWriter
from tests.connectors.database.queries import batches, records
from tests.support.databases import create_tables
from tests.support.writing import fields, model_of, sql, write
from tests.testapp.models.writers import Dated

PARIS = ZoneInfo("Europe/Paris")
NOON = datetime(2024, 6, 1, 12, tzinfo=PARIS)
INSERTS = {
    "table": lambda using: TableWriter("t", using=using),
    "sql": lambda using: SqlWriter("INSERT INTO t (id, v) VALUES (:id, :v)", using=using),
}
inserts = pytest.mark.parametrize("make", INSERTS.values(), ids=INSERTS)


@pytest.fixture
def using(other_database):
    return other_database


def test_a_statement_may_have_parameters_and_percent_signs_after_its_values(using):
    sql("CREATE TABLE t (id int PRIMARY KEY, v text, month text)", using)
    statement = (
        "INSERT INTO t (id, v) VALUES (:id, :v) ON DUPLICATE KEY UPDATE v = :v, month = DATE_FORMAT(:day, '%Y-%m')"
    )

    assert write(SqlWriter(statement, using=using), [{"id": 1, "v": v, "day": date(2024, 6, 1)} for v in "ab"]) == {}
    assert sql("SELECT * FROM t", using) == [(1, "b", "2024-06")]


@inserts
@pytest.mark.parametrize("zone", ["+00:00", "-05:00"])
def test_a_timestamp_keeps_its_instant_both_ways(using, make, zone):
    sql("CREATE TABLE t (id int, v timestamp NULL)", using)
    sql(f"SET time_zone = '{zone}'", using)
    given = [{"id": 1, "v": NOON}, {"id": 2, "v": NOON.replace(tzinfo=None)}]

    assert write(make(using), given, time_zone=PARIS) == {}

    assert sql("SELECT unix_timestamp(v) FROM t", using) == [(NOON.timestamp(),)] * 2
    assert [row["v"] for row in records(SqlReader("SELECT * FROM t", key="id", using=using), 5)] == [NOON] * 2


def test_a_time_in_a_condition_is_in_the_jobs_zone(using):
    sql("CREATE TABLE t (v datetime)", using)
    write(TableWriter("t", using=using), [{"v": NOON}], time_zone=PARIS)

    assert (
        write(SqlWriter("DELETE FROM t WHERE v = :v", using=using), [{"v": NOON.astimezone(UTC)}], time_zone=PARIS)
        == {}
    )


@inserts
@pytest.mark.parametrize("through_view", [False, True])
def test_a_table_that_cannot_roll_back_is_refused_before_any_write(using, make, through_view):
    name = "old" if through_view else "t"
    sql(f"CREATE TABLE {name} (id int, v int) ENGINE=MyISAM", using)
    if through_view:
        sql("CREATE VIEW t AS SELECT * FROM old", using)

    with pytest.raises(JobError, match=f"ALTER TABLE {name} ENGINE=InnoDB"):
        write(make(using), [{"id": 1, "v": 1}])

    assert sql("SELECT * FROM t", using) == []


@inserts
def test_nothing_is_clamped_in_a_lenient_session_and_the_session_stays_as_it_was(using, make):
    sql("CREATE TABLE t (id int, v tinyint)", using)
    sql("SET sql_mode = ''", using)

    assert fields(write(make(using), [{"id": 1, "v": 300}, {"id": 2, "v": 3}])) == {0: "v"}
    assert (sql("SELECT * FROM t", using), sql("SELECT @@sql_mode", using)) == ([(2, 3)], [("",)])


@pytest.mark.parametrize("kind", ["model", *INSERTS])
def test_an_id_of_zero_is_not_replaced_by_a_new_one(using, kind):
    model = model_of({"v": models.IntegerField()}, using)
    writer = ModelWriter(model, using=using) if kind == "model" else INSERTS[kind](using)

    assert fields(write(writer, [{"id": 2, "v": 1}, {"id": 0, "v": 1}])) == {1: "id"}


@pytest.mark.parametrize("kind", ["instances", "values", "groups", "sql"])
def test_a_zero_date_is_a_bad_record_that_can_be_corrected(using, kind):
    create_tables(using, Dated)
    sql("SET sql_mode = ''", using)
    sql("INSERT INTO dated VALUES (1, NULL, NULL), (2, '0000-00-00', NULL), (3, '2024-06-01', '2024-00-00')", using)
    rows = {"values": Dated.objects.values(), "groups": Dated.objects.values("day", "at").distinct()}
    reader = QueryReader(rows.get(kind, Dated.objects.all()), using=using)
    if kind == "sql":
        reader = SqlReader("SELECT * FROM dated", key="id", using=using)

    (batch,) = batches(reader, 5)
    skipped = [Skipped("", None, {}, key=batch.keys(1), edits=edits) for edits in (None, {"day": "2024-01-31"})]
    unchanged, corrected = reader.revive(skipped)

    assert [getattr(record, "field", None) for record in batch.records] == [None, "day", "at"]
    assert str(batch.records[1]) == 'day is "0000-00-00", which is not a date.' == str(unchanged)
    assert batch.fields(1)["day"] == "0000-00-00"
    assert not isinstance(corrected, BadRecord)
    assert sql("SELECT day FROM dated WHERE id = 2", using) == [(None,)]


def test_json_that_sql_reads_is_stored_as_json(using):
    model = model_of({"notes": models.JSONField(), "text": models.JSONField(null=True)}, using)
    model.objects.using(using).create(id=1, notes={"a": 1})
    sql("CREATE TABLE words AS SELECT CAST('[1]' AS char(70000)) AS word", using)
    query = "SELECT id + 1 AS id, notes, word AS text FROM t, words"

    write(ModelWriter(model, using=using), records(SqlReader(query, key="id", using=using), 5))

    assert model.objects.using(using).values_list("notes", "text").get(id=2) == ({"a": 1}, "[1]")


def test_upserts_with_no_parameter_after_their_values_go_as_one_statement(using):
    sql("CREATE TABLE t (id int PRIMARY KEY, v int)", using)
    statement = "INSERT INTO t (id, v) VALUES (:id, :v) ON DUPLICATE KEY UPDATE v = v + VALUES(v)"

    assert write(SqlWriter(statement, using=using), [{"id": 1, "v": v} for v in (1, 2, 0)]) == {}
    assert sql("SELECT * FROM t", using) == [(1, 3)]
    assert sql("SHOW SESSION STATUS LIKE 'Com_insert'", using) == [("Com_insert", "1")]


@pytest.mark.parametrize("start", ["REPLACE INTO t", "INSERT INTO {own}.t", "INSERT INTO {own}_too.t"])
def test_a_table_that_cannot_roll_back_is_refused_however_a_statement_names_it(using, start):
    [(own,)] = sql("SELECT database()", using)
    sql(f"CREATE DATABASE {own}_too", using)
    sql(f"CREATE TABLE {start.split()[-1].format(own=own)} (id int) ENGINE=MyISAM", using)

    with pytest.raises(JobError, match="uses MyISAM"):
        write(SqlWriter(f"{start.format(own=own)} VALUES (:id)", using=using), [{"id": 1}])


def test_nothing_is_rounded_in_a_table_that_is_named_with_its_database(using):
    sql("CREATE TABLE t (v decimal(4, 1))", using)
    statement = f"INSERT INTO {sql('SELECT database()', using)[0][0]}.t (v) VALUES (:v)"

    assert fields(write(SqlWriter(statement, using=using), [{"v": "1.25"}, {"v": "1.5"}])) == {0: "v"}


@inserts
def test_a_number_that_is_not_finite_is_a_bad_record(using, make):
    sql("CREATE TABLE t (id int, v double)", using)

    assert fields(write(make(using), [{"id": 1, "v": float(v)} for v in ("nan", "1.5", "inf")])) == {0: "v", 2: "v"}
    assert sql("SELECT v FROM t", using) == [(1.5,)]
