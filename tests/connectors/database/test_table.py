"""TableWriter and SqlWriter, on PostgreSQL, MariaDB and MySQL."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import pytest
from django.db import DatabaseError, connections, transaction

from jobs.db.errors import explain
from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.runtime import OpenContext
from jobs.writers import Chunk, ModelWriter, SqlWriter, TableWriter
from tests.support.databases import create_tables
from tests.support.writing import fields, messages, sql, write
from tests.testapp.models.writers import Article, Vendor

INSERT = "INSERT INTO goods (id, code, price, shelf) VALUES (:id, :code, :price, :shelf)"


@pytest.fixture
def using(database):
    sql("CREATE TABLE shelves (id int PRIMARY KEY)", database)
    sql("INSERT INTO shelves VALUES (1)", database)
    deferred = "DEFERRABLE INITIALLY DEFERRED" if database == "default" else ""
    sql(
        f"""CREATE TABLE goods (
            id int PRIMARY KEY, code varchar(3) NOT NULL UNIQUE, price decimal(5, 2) DEFAULT 9 CHECK (price >= 0),
            shelf int, FOREIGN KEY (shelf) REFERENCES shelves (id) {deferred}
        )""",
        database,
    )
    return database


def goods(using):
    return sql("SELECT id, code, price FROM goods ORDER BY id", using)


@pytest.mark.parametrize("make", [lambda **at: TableWriter("goods", **at), lambda **at: SqlWriter(INSERT, **at)])
def test_each_bad_row_is_named_and_the_rest_are_written(using, make):
    faults = [{}, {"id": 0}, {"code": "long"}, {"code": None}, {"price": Decimal("1.005")}, {"price": -1}]
    faults += [{"shelf": 2}, {"id": 2**31}, {"code": "a\0"}, {"code": "5%'"}]
    records = [{"id": n, "code": str(n), "price": 1, "shelf": 1, **fault} for n, fault in enumerate(faults)]
    writer = make(using=using)

    refusals = write(writer, records)

    assert goods(using) == [(0, "0", 1), (9, "5%'", 1)]
    assert list(refusals) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert [refusals[n].field for n in (2, 3, 4, 6, 7, 8)] == ["code", "code", "price", "shelf", "id", "code"]
    assert "already exists" in refusals[1].cause
    assert (writer.transactional, writer.appends) == (using == "default", False)


def test_a_column_that_a_record_leaves_out_gets_the_tables_default(using):
    write(TableWriter("goods", using=using), [{"id": "1", "code": "a"}, {"id": 2, "code": "b", "price": None}])

    assert goods(using) == [(1, "a", 9), (2, "b", None)]


def test_an_upsert_matches_on_its_key_and_on_no_other_unique_column(using):
    records = [{"id": id_, "code": code} for id_, code in [(1, "a"), (1, "b"), (2, "b"), (3, "c"), (3, "c")]]

    assert list(write(TableWriter("goods", key="id", using=using), records)) == [2]
    assert goods(using) == [(1, "b", 9), (3, "c", 9)]


@pytest.mark.parametrize(
    "make",
    [
        lambda **at: TableWriter("goods", update_only=True, **at),
        lambda **at: SqlWriter("UPDATE goods SET price = %(price)s WHERE id = %(id)s AND code LIKE 'a%%'", **at),
    ],
)
def test_an_update_that_finds_no_row_is_a_bad_record(using, make):
    sql("INSERT INTO goods (id, code) VALUES (1, 'a')", using)
    writer = make(using=using)

    refusals = write(writer, [{"id": 1, "price": 9}, {"id": 2, "price": 1}, {"id": 1, "price": 3}])

    assert (list(refusals), goods(using)) == ([1], [(1, "a", 3)])
    assert "price" in writer.updates[0].columns


def test_an_update_tells_a_missing_row_from_one_that_the_table_refuses(using):
    sql("INSERT INTO goods (id, code) VALUES (1, 'a'), (2, 'b'), (3, 'c')", using)
    records = [{"id": id_, "code": code} for id_, code in [(1, "x"), (9, "y"), (2, "x"), (3, "z"), (8, "w")]]

    refusals = write(SqlWriter("UPDATE goods SET code = :code WHERE id = :id", using=using), records)

    assert [(index, "No row" in error.cause) for index, error in refusals.items()] == [(1, True), (2, False), (4, True)]
    assert goods(using) == [(1, "x", 9), (2, "b", 9), (3, "z", 9)]


def test_a_missing_table_is_an_error_with_its_cure(using):
    with pytest.raises(JobError, match=r"has no table nothing\. Run its migrations"):
        write(TableWriter("nothing", using=using), [{"id": 1}])


def test_a_mistake_in_a_statement_is_raised_and_not_skipped(using):
    with pytest.raises(DatabaseError):
        write(SqlWriter("INSERT INTO goods (nothing) VALUES (:id)", using=using), [{"id": 1}])
    with pytest.raises(DefinitionError, match="parameter code"):
        write(SqlWriter(INSERT, using=using), [{"id": 1}])


def test_a_dry_run_leaves_nothing_in_another_database(other_database):
    sql("CREATE TABLE t (id int)", other_database)

    write(TableWriter("t", using=other_database), [{"id": 1}], dry_run=True)

    assert sql("SELECT * FROM t", other_database) == []


def test_a_model_is_written_to_another_database(other_database):
    create_tables(other_database, Vendor, Article)
    Vendor.objects.using(other_database).create(code="v")
    records = [{"code": code, "vendor": vendor, "notes": {"é": [1]}} for code, vendor in ("av", "bw", "av", "cv")]

    refusals = write(ModelWriter(Article, key="code", lookups={"vendor": "code"}, using=other_database), records)

    assert fields(refusals) == {1: "vendor"}
    stored = Article.objects.using(other_database).order_by("code")
    assert list(stored.values_list("code", "vendor__code", "notes")) == [(code, "v", {"é": [1]}) for code in "ac"]
    assert not Article.objects.exists()


@pytest.mark.parametrize("key", [None, "Id"])
def test_odd_names_and_types_are_written_as_they_are(db, key):
    sql("CREATE SCHEMA other; CREATE DOMAIN other.short AS varchar(2); CREATE TYPE other.mood AS ENUM ('ok')")
    sql(
        """CREATE TABLE other."My % table" ("Id" int GENERATED ALWAYS AS IDENTITY UNIQUE, "a""b" other.short,
        fixed char(3), tags text[], data jsonb, mood other.mood, local timestamp, bits bit(2))"""
    )
    sound = {'a"b': "x", "fixed": "abc", "tags": ['"', "\\", None], "data": {"a": 1}, "mood": "ok", "bits": "10"}
    sound["local"] = datetime(2024, 1, 1, tzinfo=UTC)
    faults = [{}, {'a"b': "xyz"}, {"mood": "sad"}, {"data": "{"}, {"tags": ["\0"]}, {"bits": "101"}]
    records = [{"Id": n, **sound, **fault} for n, fault in enumerate(faults)]

    refusals = write(TableWriter("other.My % table", key=key), records, time_zone=ZoneInfo("Asia/Tokyo"))

    assert list(refusals) == [1, 2, 3, 4, 5]
    assert sql('SELECT * FROM other."My % table"') == [
        (0, "x", "abc", ['"', "\\", None], '{"a": 1}', "ok", datetime(2024, 1, 1, 9), "10")
    ]


def test_a_domain_over_a_domain_keeps_its_limits(db):
    sql("CREATE DOMAIN short AS varchar(2); CREATE DOMAIN code AS short")
    sql("CREATE DOMAIN amount AS numeric(5, 2); CREATE DOMAIN price AS amount")
    sql("CREATE TABLE t (id int PRIMARY KEY, code code, price price)")
    records = [{"id": 0, "code": "abc"}, {"id": 1, "price": Decimal("1.005")}, {"id": 2, "code": "ab", "price": 1}]

    assert fields(write(TableWriter("t", key="id"), records)) == {0: "code", 1: "price"}
    assert sql("SELECT * FROM t") == [(2, "ab", 1)]


def test_a_fraction_of_a_second_is_not_rounded_away(using):
    sql("CREATE TABLE t (at timestamp(0) NULL, clock time(0))", using)
    records = [{"at": datetime(2024, 1, 1), "clock": time(9)}, {"at": datetime(2024, 1, 1, microsecond=600)}]

    refusals = write(TableWriter("t", using=using), [*records, {"clock": time(9, microsecond=600)}])

    assert fields(refusals) == {1: "at", 2: "clock"}


def test_a_view_and_a_partitioned_table_take_rows(db):
    sql("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE VIEW v AS SELECT * FROM t")
    sql("CREATE TABLE part PARTITION OF t FOR VALUES FROM (0) TO (10)")

    assert list(write(TableWriter("t"), [{"id": n} for n in (1, 1, 11, 2)])) == [1, 2]
    assert messages(write(TableWriter("v"), [{"id": 2}, {"id": 3}])) == {0: "id is 2, which already exists."}
    assert sql("SELECT * FROM t ORDER BY 1") == [(1,), (2,), (3,)]


def test_a_record_that_leaves_every_column_to_the_table_is_a_row(db):
    sql("CREATE TABLE t (id serial)")

    write(TableWriter("t"), [{"id": None}, {"id": None}])

    assert sql("SELECT * FROM t") == [(1,), (2,)]


def test_a_row_that_a_trigger_puts_right_is_not_refused(db):
    sql("CREATE TABLE t (n int PRIMARY KEY CHECK (n > 0))")
    sql("CREATE FUNCTION mend() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = abs(NEW.n); RETURN NEW; END'")
    sql("CREATE TRIGGER mend BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION mend()")

    assert list(write(TableWriter("t"), [{"n": n} for n in (1, 1, -2)])) == [1]


def test_an_exhausted_sequence_is_no_fault_of_the_records(db):
    sql("CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY (MAXVALUE 2), n int)")

    with pytest.raises(DatabaseError, match="maximum value"):
        write(TableWriter("t"), [{"n": n} for n in range(5)])


def test_a_write_may_be_the_first_statement_of_its_transaction(transactional_db):
    assert list(write(ModelWriter(Vendor), [{"code": "a"}, {"code": "a"}], size=1)) == [1]
    assert Vendor.objects.count() == 1


def test_the_engine_may_read_ahead_while_the_server_works(db):
    writer, busy = ModelWriter(Vendor), []
    writer.open(OpenContext())
    info = connections["default"].connection.info

    writer.write(Chunk([{"code": "a"}], read_ahead=lambda: busy.append(info.transaction_status.name)))

    assert busy == ["ACTIVE"]


@pytest.mark.parametrize(
    ("values", "message", "field", "cause"),
    [
        ("1, 'b', 1, 1", "id is 1, which already exists.", "id", "id already exists"),
        ("2, '(a)', 1, 1", "code is (a), which already exists.", "code", "code already exists"),
        ("2, NULL, 1, 1", "code is empty, but it needs a value.", "code", "code is empty"),
        ("2, 'b', 1, 5", "shelf is 5, which does not exist.", "shelf", "shelf does not exist"),
    ],
)
@pytest.mark.parametrize("database", ["default"], indirect=True)
def test_a_database_error_is_explained_with_a_cause_that_quotes_no_value(using, values, message, field, cause):
    sql("INSERT INTO goods VALUES (1, '(a)', 1, 1); SET CONSTRAINTS ALL IMMEDIATE")
    with pytest.raises(DatabaseError) as raised, transaction.atomic():
        sql(f"INSERT INTO goods VALUES ({values})")

    fault = explain(raised.value)

    assert (str(fault), fault.field, fault.cause) == (message, field, cause)


@pytest.mark.parametrize(
    ("column", "held", "changed", "problem"),
    [
        ("float8", 2**53, 2**53 + 1, "has more digits"),
        ("time", time(12), time(12, tzinfo=UTC), "has a time zone"),
        ("numeric(5, 2)[]", [[Decimal("1.01"), None]], [[Decimal(1), Decimal("1.005")]], "more than 2 decimal places"),
        ("varchar(2)[]", ["ab"], ["ab "], "longer than 2 characters"),
        ("interval(0)", timedelta(seconds=2), timedelta(seconds=1.6), "more than 0 decimal places"),
        ("money", Decimal("1.01"), Decimal("1.005"), "more than 2 decimal places"),
    ],
)
def test_a_value_that_the_database_would_change_in_silence_is_refused(db, column, held, changed, problem):
    sql(f"CREATE TABLE things (value {column})")

    refusals = write(TableWriter("things"), [{"value": held}, {"value": changed}, {"value": None}])

    assert (fields(refusals), problem in str(refusals[1])) == ({1: "value"}, True)
    assert sql(f"SELECT value{'::numeric' * (column == 'money')} FROM things") == [(held,), (None,)]


def test_text_of_a_subclass_is_stored_as_its_content(using):
    code = Enum("Code", {"SECOND": "b"}, type=str)
    records = [{"id": 1, "code": "a"}, {"id": 2, "code": code.SECOND}]

    assert write(TableWriter("goods", using=using), records) == {}
    assert write(TableWriter("goods", key="id", using=using), records) == {}
    assert goods(using) == [(1, "a", 9), (2, "b", 9)]


def test_keys_that_only_the_database_calls_equal_all_update_their_row(db):
    sql("CREATE TABLE things (code char(3) PRIMARY KEY, size int); INSERT INTO things VALUES ('a', 0)")
    records = [{"code": "a", "size": 1}, {"code": "b", "size": 2}, {"code": "a ", "size": 3}]

    assert list(write(TableWriter("things", update_only=True), records)) == [1]
    assert sql("SELECT size FROM things") == [(3,)]


def test_explicit_ids_name_the_privilege_that_their_sequence_needs(db):
    sql("CREATE TABLE things (id serial); CREATE ROLE loader; GRANT INSERT ON things TO loader; SET LOCAL ROLE loader")

    with pytest.raises(JobError, match=r"things_id_seq .* Grant SELECT and UPDATE on it, or leave id out"):
        write(TableWriter("things"), [{"id": 5}])


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("size", [750, 2500])
@pytest.mark.parametrize("bad", [0, 199, 200, 749])
def test_a_large_chunk_loses_only_its_bad_row_wherever_that_is(db, key, size, bad):
    sql("CREATE TABLE things (id int PRIMARY KEY, address inet)")
    records = [{"id": number, "address": "nowhere" if number == bad else "10.0.0.1"} for number in range(size)]

    assert list(write(TableWriter("things", key=key), records)) == [bad]
    assert sql("SELECT id FROM things ORDER BY id") == [(number,) for number in range(size) if number != bad]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("bad", [0, 200, 1200])
def test_a_value_that_has_no_text_leaves_the_connection_usable_and_nothing_written(db, key, bad):
    sql("CREATE TABLE things (id int PRIMARY KEY, address inet)")
    records = [{"id": number, "address": object() if number == bad else None} for number in range(1500)]

    with pytest.raises(DatabaseError, match="cannot adapt"):
        write(TableWriter("things", key=key), records)

    assert sql("SELECT count(*) FROM things") == [(0,)]


@pytest.mark.parametrize("key", [None, "id"])
def test_a_row_of_a_large_chunk_may_refer_to_a_later_one(db, key):
    sql("CREATE TABLE things (id int PRIMARY KEY, parent int REFERENCES things)")

    assert write(TableWriter("things", key=key), [{"id": number, "parent": 999} for number in range(1000)]) == {}


def test_a_record_of_its_key_alone_is_found_or_not_on_sqlite(db, django_db_blocker):
    config = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    connections.settings["lite"] = connections.configure_settings({"default": config})["default"]
    try:
        with django_db_blocker.unblock():
            sql("CREATE TABLE t (code text UNIQUE)", "lite")

            assert write(TableWriter("t", key="code", using="lite"), [{"code": code} for code in "aba"]) == {}
            assert list(write(TableWriter("t", key="code", update_only=True, using="lite"), [{"code": "c"}])) == [0]
            assert sql("SELECT code FROM t ORDER BY 1", "lite") == [("a",), ("b",)]
    finally:
        del connections["lite"], connections.settings["lite"]
