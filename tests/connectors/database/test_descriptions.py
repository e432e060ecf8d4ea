import json
from datetime import UTC, date, datetime

import pytest
from django.db.models import Count, Exists, OuterRef, Sum
from django.db.models.functions import Lower
from django.utils import timezone

from jobs.readers import QueryReader, SqlReader
from jobs.records.iterable import IterableReader
from tests.connectors.database.test_query import QUERIES
from tests.testapp.models.writers import Article, Seat, Vendor

pytestmark = pytest.mark.django_db

A = Article.objects
CHEAP = A.filter(price__lt=5)


def described(queryset):
    return QueryReader(queryset).describe()


def test_a_queryset_is_described_by_its_database_its_key_and_its_conditions():
    assert described(A.filter(name__in=["b", "a"], stock=3).order_by("-pk")) == {
        "reader": "QueryReader",
        "database": "default",
        "key": "-id",
        "query": 'SELECT "testapp_article"."id" FROM "testapp_article" '
        'WHERE ("testapp_article"."name" IN (%s) AND "testapp_article"."stock" = %s)',
        "query values": "3",
        "query lists": "['a', 'b']",
        "query times": [],
    }


def test_sql_is_described_by_its_text_and_its_values():
    params = {"day": date(2026, 1, 2), "codes": ["b", "a"], "now": timezone.now()}
    reader = SqlReader("SELECT * FROM t WHERE day = :day AND code = ANY(:codes) AND at < :now", key="id", params=params)

    assert reader.describe() == {
        "reader": "SqlReader",
        "database": "default",
        "key": "id",
        "query": "SELECT * FROM t WHERE day = %s AND code = ANY(%s) AND at < %s",
        "query values": "'2026-01-02'",
        "query lists": "['a', 'b']",
        "query times": [str(params["now"])],
    }


def test_an_iterable_is_described_without_being_read():
    assert IterableReader(1 / number for number in [0]).describe() == {"reader": "iterable"}


def test_any_query_is_described_in_json_without_being_run(django_assert_num_queries):
    for queryset, _ in [*QUERIES, (A.filter(pk__in=[]), None)]:
        with django_assert_num_queries(1) as asked:
            description = described(queryset)

        assert "relpersistence" in asked[0]["sql"]
        assert json.loads(json.dumps(description)) == description == described(queryset)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (CHEAP, CHEAP.select_related("vendor")),
        (CHEAP, CHEAP.prefetch_related("vendor")),
        (CHEAP, CHEAP.only("name")),
        (CHEAP, CHEAP.values("name", "vendor__name")),
        (CHEAP, CHEAP.annotate(low=Lower("vendor__name"))),
        (Vendor.objects.order_by("pk"), Vendor.objects.annotate(n=Count("article")).order_by("pk")),
        (A.values("name").annotate(n=Count("id")), A.values("name").annotate(n=Count("id"), all=Sum("stock"))),
        (A.filter(name__in=["a", "b"]), A.filter(name__in=["b", "a"])),
        (Seat.objects.filter(pk__in=[(1, 2), (3, 4)]), Seat.objects.filter(pk__in=[(3, 4), (1, 2)])),
        (A.filter(notes__contains={"a": 1, "b": 2}), A.filter(notes__contains={"b": 2, "a": 1})),
    ],
    ids=lambda _: "",
)
def test_queries_for_the_same_rows_are_described_alike(one, other):
    assert described(one) == described(other)


def test_queries_for_other_rows_or_in_another_order_are_described_differently():
    queries = [
        A.all(),
        A.none(),
        CHEAP,
        A.filter(price__lt=6),
        A.filter(price=1, stock=2),
        A.filter(price=2, stock=1),
        A.filter(vendor__name="a"),
        A.filter(notes__contains={"a": "x" * 50 + "a"}),
        A.filter(notes__contains={"a": "x" * 50 + "b"}),
        A.filter(created__lt=datetime(2026, 1, 1, tzinfo=UTC)),
        A.filter(created__lt=datetime(2026, 1, 2, tzinfo=UTC)),
        A.filter(pk__in=range(1000)),
        A.filter(pk__in=[*range(999), 9999]),
        A.order_by(Lower("name")),
        A.order_by(Lower("code")),
        A.values("name").distinct(),
        Seat.objects.filter(pk__in=[(1, 2), (3, 4)]),
        Seat.objects.filter(pk__in=[(1, 4), (3, 2)]),
        Vendor.objects.all(),
        Vendor.objects.values("article__name"),
        Vendor.objects.annotate(n=Count("article")).filter(n__gt=1),
        Vendor.objects.filter(Exists(CHEAP.filter(vendor=OuterRef("pk")))),
    ]

    descriptions = list(map(described, queries))

    assert len(set(map(json.dumps, descriptions))) == len(queries)


def test_a_reading_of_the_clock_is_set_apart_on_another_database(other_database):
    description = QueryReader(A.filter(created__lt=timezone.now()), using=other_database).describe()

    assert (description["query values"], len(description["query times"])) == ("", 1)
