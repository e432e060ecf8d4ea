"""SqlReader in a step whose writer updates the table that it reads."""

import pytest
from django.db import OperationalError, connections, transaction

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, Skipped, Update
from jobs.readers import SqlReader
from tests.support.defining import at_once
from tests.support.writing import sql
from tests.testapp.models.writers import Article

pytestmark = pytest.mark.django_db

PRICE = OpenContext(updates=[Update("default", "testapp_article", frozenset({"price"}))])
OUTER_JOIN = "SELECT a.id, a.price FROM testapp_article a LEFT JOIN testapp_vendor v ON v.id = a.vendor_id"


@pytest.fixture
def ids():
    sql("CREATE VIEW offer AS SELECT id, price, price AS cost FROM testapp_article")
    yield [Article.objects.create(code=code).id for code in "abcde"]
    sql("DROP VIEW offer")


def is_locked(pk):
    def probe():
        try:
            with transaction.atomic():
                list(Article.objects.filter(pk=pk).select_for_update(nowait=True))
        finally:
            connections["default"].close()

    return isinstance(at_once([probe])[0], OperationalError)


@pytest.mark.django_db(transaction=True)
def test_any_query_reads_current_rows_and_locks_them(ids, subtests):
    queries = [
        OUTER_JOIN,
        "SELECT id, max(price) AS price FROM testapp_article GROUP BY id",
        "WITH every AS MATERIALIZED (SELECT * FROM testapp_article) SELECT id, price FROM every",
        'SELECT DISTINCT code AS "50%", id + 0 AS id, price FROM testapp_article',
        "SELECT id, price FROM offer",
    ]
    for price, query in enumerate(queries, 1):
        with subtests.test(query):
            reader = SqlReader(query, key="id")
            reader.open(None, PRICE)
            with transaction.atomic():
                first = reader.read(1)
                reader.read(1)
            Article.objects.update(price=price)

            with transaction.atomic():
                records = reader.read(1).records + reader.revive([Skipped("", None, {}, key=first.keys(0))])
                locked = [is_locked(pk) for pk in (ids[0], ids[2], ids[4])]

            assert [(record["id"], record["price"]) for record in records] == [(ids[2], price), (ids[0], price)]
            assert locked == [True, True, False]


@pytest.mark.django_db(transaction=True)
def test_a_row_that_comes_into_a_page_while_it_is_being_locked_is_locked_too(ids):
    def delete_after_locking(execute, statement, *rest):
        result = execute(statement, *rest)
        if "FOR NO KEY UPDATE" in statement:
            Article.objects.filter(id__in=ids[:2]).delete()
        return result

    reader = SqlReader(OUTER_JOIN, key="id")
    reader.open(None, PRICE)

    with transaction.atomic(), connections["default"].execute_wrapper(delete_after_locking):
        assert [record["id"] for record in reader.read(1).records] == [ids[2]]
        assert is_locked(ids[2])


@pytest.mark.parametrize(
    "query",
    [
        "SELECT name AS id, max(price) FROM testapp_article GROUP BY name",
        "SELECT id, price FROM testapp_article UNION SELECT 0, 0",
        "SELECT v.id, (SELECT max(price) FROM testapp_article WHERE vendor_id = v.id) FROM testapp_vendor v",
        "SELECT DISTINCT id, cost FROM offer",
    ],
)
def test_a_query_that_reads_updated_values_and_cannot_lock_them_is_refused(ids, query):
    with pytest.raises(DefinitionError, match="cannot lock"):
        SqlReader(query, key="id").open(None, PRICE)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT name AS id, count(*) FROM testapp_article GROUP BY name", 1),
        ("SELECT id, price * 2 AS price FROM testapp_article WHERE price >= 0 ORDER BY id", 5),
        ("SELECT 1 AS id, 2 AS price WHERE NOT EXISTS (SELECT FROM testapp_article WHERE price = 2)", 1),
    ],
)
def test_a_query_whose_key_stays_and_whose_values_are_safe_is_read(ids, query, count):
    reader = SqlReader(query, key="id")
    reader.open(None, PRICE)

    assert len(reader.read(10).records) == count


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, price AS cost FROM testapp_article",
        'SELECT id, round(a.PRICE * 2, 1) "cost" FROM testapp_article a',
        "SELECT id, -p AS cost FROM (SELECT id, coalesce(price, 0) AS p FROM testapp_article OFFSET 0) inside",
        "SELECT * FROM (SELECT id, price FROM testapp_article) renamed (id, cost)",
        "SELECT id, cost FROM offer",
    ],
)
def test_a_key_that_is_made_from_an_updated_column_is_refused(ids, query):
    with pytest.raises(DefinitionError, match="may update price"):
        SqlReader(query, key=["cost", "id"]).open(None, PRICE)


def test_on_mysql_an_updated_table_behind_views_is_refused(other_database):
    with connections[other_database].cursor() as cursor:
        cursor.execute("CREATE TABLE goods (id int PRIMARY KEY, price int)")
        cursor.execute("CREATE VIEW priced AS SELECT g.id, g.price FROM goods g")
        cursor.execute("CREATE VIEW offer AS SELECT * FROM priced")
    reader = SqlReader("SELECT id, price FROM offer", key="id", using=other_database)

    reader.open(None, OpenContext(updates=[Update(other_database, "other", frozenset({"price"}))]))
    with pytest.raises(DefinitionError, match="cannot lock"):
        reader.open(None, OpenContext(updates=[Update(other_database, "goods", frozenset({"price"}))]))
