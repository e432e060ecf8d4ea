"""Someone else edits a row between a step's read of it and its write."""

import pytest
from django.db import OperationalError, connections, transaction
from django.db.models import Count, F

from jobs import BadRecord, Job, Pipeline, Skip, chunked
from jobs.readers import QueryReader, SqlReader
from jobs.testing import run_job
from jobs.writers import CompositeWriter, ModelWriter, SqlWriter, TableWriter
from tests.support.databases import create_tables
from tests.support.defining import at_once
from tests.testapp.models.writers import Article, Vendor

pytestmark = pytest.mark.django_db(transaction=True)

A, V = Article.objects, Vendor.objects


def fill(using="default"):
    for code in "abcd":
        A.using(using).create(code=code, vendor=V.using(using).create(code=code))


def edit(code, model=Article, using="default"):
    """Rename a row from another connection. False if it is locked."""

    def rename():
        rows = model.objects.using(using).filter(code=code)
        try:
            with transaction.atomic(using):
                list(rows.select_for_update(nowait=True))
                rows.update(name="edited")
        finally:
            connections[using].close()

    outcome = at_once([rename])[0]
    assert outcome is None or isinstance(outcome, OperationalError)
    return outcome is None


def run(reader, writer, processor=None, **options):
    class Backfill(Job, name="backfill"):
        @chunked(size=2, **options)
        def fill(self):
            return Pipeline(reader=reader, processor=processor, writer=writer)

    return run_job(Backfill)


def trying_edits(outcomes, **where):
    def process(record):
        outcomes.append(edit(record["code"] if isinstance(record, dict) else record.code, **where))
        return record

    return process


def save_each(articles):
    for article in articles:
        article.stock = 1
        article.notes["seen"] = True
        article.save()


@pytest.mark.parametrize("saver", ["processor", "writer", "bulk_update", "bulk_create"])
def test_own_code_is_stopped_before_it_overwrites_an_edit_and_a_restart_goes_on(saver):
    def process(article):
        if article.code == "a" and not A.filter(name="edited"):
            edit("b")
        article.stock = 1
        if saver == "processor":
            save_each([article])
        return article

    fill()
    writers = {
        "processor": len,
        "writer": save_each,
        "bulk_update": lambda rows: A.bulk_update(rows, ["name", "stock"]),
        "bulk_create": lambda rows: A.bulk_create(
            rows, update_conflicts=True, unique_fields=["id"], update_fields=["name", "stock"]
        ),
    }

    failed = run(A.all(), writers[saver], process, skip=Skip(on=Exception, limit=9))

    assert "Someone changed name" in failed.error
    assert failed.restart().status == "COMPLETED"
    assert list(A.order_by("code").values_list("name", "stock")) == [("", 1), ("edited", 1), ("", 1), ("", 1)]


@pytest.mark.parametrize(
    ("writer", "options", "editable"),
    [
        (len, {}, [True] * 4),
        (lambda _: A.update(stock=F("stock") + 1, price=1), {}, [True, True, False, False]),
        (lambda _: A.update(stock=1), {"exactly_once": True}, [False] * 4),
    ],
)
@pytest.mark.parametrize("rows", [A.all(), A.order_by("code").values("code", "name")], ids=["instances", "values"])
def test_own_code_has_rows_locked_once_it_is_known_to_update_them(rows, writer, options, editable):
    fill()
    outcomes = []

    assert (run(rows.all(), writer, trying_edits(outcomes), **options).status, outcomes) == ("COMPLETED", editable)
    assert connections["default"].execute_wrappers == []


def test_locks_that_went_with_a_skipped_record_are_taken_again():
    def process(article):
        if article.code == "b":
            assert edit("b")
        save_each([article])
        if article.code == "a":
            raise BadRecord("No.")

    fill()

    assert "Someone changed name" in run(A.all(), len, process, skip=Skip(limit=1)).error


@pytest.mark.parametrize(
    ("rows", "model"),
    [
        (A.select_related("vendor"), Vendor),
        (A.values("code", "vendor__name"), Vendor),
        (A.prefetch_related("vendor"), Vendor),
        (V.order_by("pk").prefetch_related("article_set"), Article),
        (V.order_by("pk").annotate(n=Count("article")).filter(n=1), Article),
    ],
    ids=["select_related", "values", "prefetch", "reverse prefetch", "aggregate"],
)
def test_a_joined_table_that_the_writer_updates_is_locked(rows, model):
    def process(record):
        outcomes.append((edit("a", model), edit("d", model)))
        return record

    fill()
    outcomes = []
    writer = SqlWriter(f"UPDATE {model._meta.db_table} SET name = 'new' WHERE code = :code")

    assert run(rows.all(), writer, process).status == "COMPLETED"
    assert outcomes == [(False, True)] * 2 + [(True, False)] * 2


@pytest.mark.parametrize(
    "statement",
    [
        "MERGE INTO testapp_article a USING (SELECT 1) s ON a.code = :code WHEN MATCHED THEN UPDATE SET stock = 1",
        "WITH done AS (UPDATE testapp_article SET stock = 1 WHERE code = :code RETURNING id) SELECT * FROM done",
        "SELECT upper(:code)",
    ],
)
@pytest.mark.parametrize("kind", ["query", "sql"])
def test_any_statement_that_may_update_has_rows_locked(statement, kind):
    if statement.startswith("MERGE") and connections["default"].pg_version < 150000:
        pytest.skip("It needs PostgreSQL 15.")
    fill()
    outcomes = []
    reader = A.all() if kind == "query" else SqlReader("SELECT * FROM testapp_article", key="id")

    assert (run(reader, SqlWriter(statement), trying_edits(outcomes)).status, outcomes) == ("COMPLETED", [False] * 4)


def test_locks_on_another_database_last_until_the_last_writer_is_done(other_database):
    create_tables(other_database, Vendor, Article)
    fill(other_database)
    outcomes = []
    writer = CompositeWriter(
        SqlWriter("UPDATE testapp_vendor SET name = 'new' WHERE code = :code", using=other_database),
        lambda rows: outcomes.append(edit(rows[0].code, using=other_database)),
        ModelWriter(Article, update_only=True, fields=["name"], using=other_database),
    )

    assert (run(QueryReader(A.all(), using=other_database), writer).status, outcomes) == ("COMPLETED", [False, False])
    assert edit("d", using=other_database)
    assert set(V.using(other_database).values_list("name", flat=True)) == {"new"}


@pytest.mark.parametrize("table", ["public.testapp_article", '"public"."testapp_article"'])
@pytest.mark.parametrize(
    "reader",
    [
        lambda: QueryReader(A.values("id", "code", "name")),
        lambda: SqlReader("SELECT id, code, name FROM testapp_article", key="id"),
    ],
    ids=["query", "sql"],
)
def test_rows_are_locked_however_the_writer_spells_their_table(reader, table):
    fill()
    outcomes = []

    done = run(reader(), TableWriter(table, update_only=True), trying_edits(outcomes))

    assert (done.status, outcomes) == ("COMPLETED", [False] * 4)
