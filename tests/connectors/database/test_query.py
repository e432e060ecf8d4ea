import random
import tracemalloc
from decimal import Decimal

import pytest
from django.db import OperationalError, connections, transaction
from django.db.models import Avg, Count, F, Max, Window
from django.db.models.functions import Lower, Rank, TruncDate
from django.test.utils import CaptureQueriesContext

from jobs import BadRecord, JobError
from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, Skipped, Update
from jobs.readers import QueryReader, SqlReader
from jobs.records import fields_of
from jobs.writers import Chunk, ModelWriter
from tests.connectors.database.queries import batches, records, restarting
from tests.support.databases import create_tables
from tests.support.defining import at_once
from tests.support.writing import sql
from tests.testapp.models.writers import Article, Entry, Seat, Specimen, Vendor

pytestmark = pytest.mark.django_db


def fill(using="default"):
    pick = random.Random(1).choice
    vendors = [Vendor.objects.using(using).create(code=str(n), name=name) for n, name in enumerate("bab")]
    for n in range(23):
        values = {"name": pick("aAbc"), "stock": pick([None, 1, 2, 4]), "vendor": pick([None, *vendors])}
        Article.objects.using(using).create(code=f"c{n * 7 % 23}", price=Decimal(pick(range(4))) / 4, **values)
    Seat.objects.using(using).bulk_create(Seat(row=n % 3, place=n // 3) for n in range(8))


@pytest.fixture
def using(database):
    create_tables(database, Vendor, Article, Seat)
    fill(database)
    return database


A = Article.objects
# Each query, and the ordering that makes Django give the same rows in the same order.
QUERIES = [
    (A.all(), ["pk"]),
    (A.order_by("-pk"), ["-pk"]),
    (A.order_by("stock"), ["stock", "pk"]),
    (A.order_by("-stock", "name"), ["-stock", "name", "pk"]),
    (A.order_by("-stock", "price").reverse(), [F("stock").desc(), "price", "-pk"]),
    (A.order_by(F("stock").asc(nulls_first=True)), [F("stock").asc(nulls_first=True), "pk"]),
    (A.order_by(F("stock").desc(nulls_last=True)), [F("stock").desc(nulls_last=True), "pk"]),
    (A.order_by(Lower("name").desc(), "created"), [Lower("name").desc(), "created", "pk"]),
    (A.order_by("vendor"), ["vendor", "pk"]),
    (A.select_related("vendor").only("name", "vendor__code").order_by("-vendor__code"), ["-vendor__code", "pk"]),
    (A.annotate(worth=F("price") * F("stock")).order_by("worth"), ["worth", "pk"]),
    (A.annotate(third=F("price") / 3).order_by("-third"), ["-third", "pk"]),
    (A.values(), ["pk"]),
    (A.values("name", "vendor__name").order_by("name"), ["name", "pk"]),
    (A.values_list("name", flat=True), ["pk"]),
    (A.values_list("stock", Lower("name")).order_by("-price"), ["-price", "pk"]),
    (A.values_list("pk", "name", named=True), ["pk"]),
    (A.values("stock").distinct(), ["stock"]),
    (A.values("stock").distinct().order_by("price"), ["price", "stock"]),
    (A.values("stock").annotate(n=Count("id")), ["stock"]),
    (A.values("stock", "vendor").annotate(n=Count("id")).order_by("-n"), ["-n", "stock", "vendor_id"]),
    (A.values("vendor__code").annotate(mean=Avg("stock")).order_by("mean"), ["mean", "vendor__code"]),
    (A.values("stock").annotate(n=Count("id")).filter(n__gt=3).values_list("n", flat=True), ["stock"]),
    (A.values(day=TruncDate("created"), low=Lower("name")).annotate(top=Max("price")), ["day", "low"]),
    (Vendor.objects.all(), ["-name", "pk"]),
    (Vendor.objects.annotate(n=Count("article")).order_by("-n"), ["-n", "pk"]),
    (Vendor.objects.annotate(n=Count("article")).values("code", "n"), ["pk"]),
    (Vendor.objects.filter(article__stock=1), ["-name", "pk"]),
    (Vendor.objects.filter(article__stock=1).order_by("pk"), ["pk"]),
    (Vendor.objects.filter(article__stock=1).distinct(), ["-name", "pk"]),
    (Seat.objects.all(), ["row", "place"]),
    (Seat.objects.order_by("-place"), ["-place", "row"]),
    (A.none(), ["pk"]),
]


def test_any_query_gives_its_rows_once_and_in_order_with_or_without_restarts(using, subtests):
    def seen(rows):
        return [(type(row), fields_of(row), [*getattr(row, "__dict__", ())]) for row in rows]

    for number, (queryset, ordering) in enumerate(QUERIES):
        with subtests.test(number=number):
            expected = seen(queryset.using(using).order_by(*ordering))
            for size in (1, 4):
                assert seen(records(QueryReader(queryset, using=using), size)) == expected
            assert seen(restarting(lambda rows=queryset: QueryReader(rows, using=using), 3)) == expected


@pytest.mark.parametrize(
    ("queryset", "words"),
    [
        (A.all()[:5], "sliced"),
        (A.values("name").distinct().order_by("?"), "random"),
        (A.union(A.all()), "union"),
        (A.order_by("name").distinct("name"), "distinct"),
        (A.annotate(rank=Window(Rank(), order_by="price")), "window"),
        (Vendor.objects.order_by("article__name"), "many rows"),
        (Vendor.objects.values("id", "article__name").annotate(n=Count("article")).order_by("n"), "an aggregate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_query_that_cannot_be_paged_is_refused(queryset, words):
    with pytest.raises(DefinitionError, match=words):
        QueryReader(queryset).open(None, OpenContext())


READERS = {
    "by pk": lambda: QueryReader(Entry.objects.filter(text="").values("id", "number")),
    "by number": lambda: QueryReader(Entry.objects.filter(text="").order_by("number").values("id", "number")),
    "sql": lambda: SqlReader("SELECT id, number FROM testapp_entry WHERE text = :text;", key="id", params={"text": ""}),
}


@pytest.mark.parametrize("make", READERS.values(), ids=READERS)
def test_rows_that_leave_the_filter_or_arrive_later_do_not_disturb_the_read(make):
    ids = [Entry.objects.create(number=n // 3).id for n in range(10)]
    found, checkpoint, progress = [], None, []
    while batch := next(batches(make(), 4, checkpoint), None):
        found += [record["id"] for record in batch.records]
        Entry.objects.filter(id__in=found).update(text="done")
        Entry.objects.create(number=2)
        checkpoint = batch.checkpoint
        progress.append(batch.progress)

    assert found == ids
    assert progress[-1] == 1
    assert progress == sorted(set(progress))


@pytest.mark.parametrize("make", READERS.values(), ids=READERS)
def test_a_skipped_row_is_fetched_again_with_its_corrections(make):
    first, second, third = (Entry.objects.create(number=n).id for n in range(3))
    (batch,) = batches(make(), 5)
    Entry.objects.filter(id=first).update(number=9)
    Entry.objects.filter(id=third).delete()
    wanted = [(0, None), (1, {"number": "12"}), (1, {"number": "x"}), (2, None)]
    reader = make()
    reader.open(batch.checkpoint, OpenContext())

    revived = reader.revive([Skipped("", None, {}, key=batch.keys(n), edits=edits) for n, edits in wanted])

    assert revived[:2] == [{"id": first, "number": 9}, {"id": second, "number": 12}]
    assert [(type(error), error.field) for error in revived[2:]] == [(BadRecord, "number"), (BadRecord, "")]


REPEATING = {
    "joined values": lambda: QueryReader(Vendor.objects.values("code", "article__stock")),
    "joined tuples": lambda: QueryReader(Vendor.objects.order_by("pk").values_list("article__code")),
    "joined annotation": lambda: QueryReader(Vendor.objects.annotate(stock=F("article__stock"))),
    "joined filter": lambda: QueryReader(Vendor.objects.filter(article__price__gt=0)),
    "distinct by its order": lambda: QueryReader(A.values("stock").distinct().order_by("price")),
    "grouped by its order": lambda: QueryReader(A.values("stock").annotate(n=Count("id")).order_by("price")),
    "sql": lambda: SqlReader("SELECT price, nullif(left(name, stock - 1), 'a') FROM testapp_article", key="price"),
}


@pytest.mark.parametrize("make", REPEATING.values(), ids=REPEATING)
def test_rows_that_share_a_key_are_told_apart_and_each_is_fetched_again(make):
    def keyed(size):
        return [(batch.keys(n), record) for batch in batches(make(), size) for n, record in enumerate(batch.records)]

    def seen(record):
        return record, getattr(record, "stock", None), fields_of(record)

    fill()
    found = keyed(4)
    reader = make()
    reader.open(None, OpenContext())

    revived = reader.revive([Skipped("", None, {}, key=key) for key, _ in found])

    assert len(dict(found)) == len(found) > 8
    assert dict(keyed(100)) == dict(found)
    assert list(map(seen, revived)) == [seen(record) for _, record in found]


def test_equal_instances_each_get_their_own_corrections():
    vendor = Vendor.objects.create(code="v")
    A.bulk_create(Article(code=code, vendor=vendor) for code in "ab")
    reader = QueryReader(Vendor.objects.filter(article__price=0))
    batch = next(batches(reader, 5))

    revived = reader.revive([Skipped("", None, {}, key=batch.keys(n), edits={"name": str(n)}) for n in range(2)])

    assert [each.name for each in revived] == ["0", "1"]


def test_many_rows_of_one_key_are_not_compared_again_and_again(monkeypatch):
    compared = []
    ties = SqlReader._ties
    monkeypatch.setattr(SqlReader, "_ties", lambda *rows: compared.append(1) or ties(*rows))

    (batch,) = batches(SqlReader("SELECT 1 AS k, n FROM generate_series(1, 2000) n", key="k"), 20)

    assert len(set(map(batch.keys, range(2000)))) == 2000
    assert len(compared) < 5 * 2000


@pytest.mark.parametrize(
    "reader",
    [QueryReader(Entry.objects.values("number", "text").distinct()), SqlReader("TABLE testapp_entry", key="number")],
    ids=["query", "sql"],
)
def test_few_large_rows_are_in_memory_when_few_are_asked_for(reader, monkeypatch):
    monkeypatch.setitem(connections["default"].settings_dict, "DISABLE_SERVER_SIDE_CURSORS", True)
    sql("INSERT INTO testapp_entry (number, text) SELECT n, repeat('x', 100000) FROM generate_series(1, 150) n")
    tracemalloc.start()
    try:
        count = sum(len(batch.records) for batch in batches(reader, 2))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert count == 150
    assert peak < 30 * 100_000


def test_sql_in_the_order_of_an_index_is_read_with_no_temporary_file(monkeypatch):
    sql("INSERT INTO testapp_entry (number, text) SELECT n, '' FROM generate_series(1, 5000) n; ANALYZE testapp_entry")
    monkeypatch.delattr("tempfile.TemporaryFile")

    found = records(SqlReader("SELECT * FROM testapp_entry", key="-id"), 1000)

    assert [record["number"] for record in found] == list(range(5000, 0, -1))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_date_times_come_as_django_gives_them(zone, monkeypatch):
    def use_zone():
        for name in ("timezone", "timezone_name"):
            vars(connection).pop(name, None)
        connection.ensure_timezone()

    connection = connections["default"]
    A.create(code="a")
    try:
        with monkeypatch.context() as patch:
            patch.setitem(connection.settings_dict, "TIME_ZONE", zone)
            use_zone()
            expected = A.get().created.isoformat()
            by_query = records(QueryReader(A.all()), 5)[0].created
            by_sql = records(SqlReader("SELECT id, created FROM testapp_article", key="id"), 5)[0]["created"]
    finally:
        use_zone()

    assert by_query.isoformat() == by_sql.isoformat() == expected


def test_rows_are_fetched_by_a_primary_key_of_any_type():
    ids = [Specimen.objects.create(text=text).id for text in "abc"]

    assert records(QueryReader(Specimen.objects.order_by("text").values_list("id", flat=True)), 2) == ids


def test_a_large_grouped_query_is_not_run_once_per_chunk():
    Entry.objects.bulk_create(Entry(number=n) for n in range(3000))

    with CaptureQueriesContext(connections["default"]) as queries:
        found = records(QueryReader(Entry.objects.values("number").annotate(n=Count("id"))), 10)

    assert found == [{"number": n, "n": 1} for n in range(3000)]
    assert len(queries) < 10


@pytest.mark.parametrize(
    "reader",
    [QueryReader(Seat.objects.all()), SqlReader("SELECT * FROM testapp_seat", key=["row", "place"])],
    ids=["query", "sql"],
)
def test_a_late_page_does_not_go_through_the_rows_before_it(reader):
    def rows_touched():
        counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'testapp_seat'"
        return sql(counts)[0][0]

    sql("INSERT INTO testapp_seat SELECT n / 4, n % 4, false FROM generate_series(1, 20000) n; ANALYZE testapp_seat")
    reader.open(None, OpenContext(updates=[Update("default", "testapp_seat", frozenset({"taken"}))]))
    reader.read(5000)
    before = rows_touched()

    assert len(reader.read(10).records) == 10
    assert rows_touched() - before < 100


def test_related_rows_are_prefetched_for_each_chunk(django_assert_num_queries):
    fill()
    vendors = records(QueryReader(Vendor.objects.prefetch_related("article_set")), 2)
    expected = A.exclude(vendor=None).count()

    with django_assert_num_queries(0):
        assert sum(len(vendor.article_set.all()) for vendor in vendors) == expected


def test_a_restart_with_another_order_is_refused():
    fill()
    batch = next(batches(QueryReader(A.order_by("stock")), 2))

    with pytest.raises(JobError, match="order has changed"):
        QueryReader(A.order_by("-stock")).open(batch.checkpoint, OpenContext())


@pytest.mark.parametrize(
    "reader",
    [QueryReader(A.values(low=Lower("name")).distinct()), SqlReader("SELECT * FROM testapp_article", key="name")],
)
def test_a_step_that_updates_the_column_by_which_it_finds_rows_is_refused(reader):
    with pytest.raises(DefinitionError, match="may update name"):
        reader.open(None, OpenContext(updates=[Update("default", "testapp_article", frozenset({"name"}))]))


@pytest.mark.parametrize(
    ("reader", "words"),
    [
        (QueryReader(Specimen.objects.values("double").distinct()), "finds rows"),
        (SqlReader("SELECT * FROM testapp_specimen", key="double"), "finds rows"),
        (QueryReader(Specimen.objects.values("text").annotate(top=Max("number"))), "aggregates"),
    ],
)
def test_a_step_that_updates_what_its_order_or_its_groups_are_computed_from_is_refused(reader, words):
    with pytest.raises(DefinitionError, match=f"may update number.*{words}"):
        reader.open(None, OpenContext(updates=[Update("default", "testapp_specimen", frozenset({"number"}))]))


def test_sql_on_another_database_refuses_a_moving_alias_and_rows_that_it_cannot_lock(other_database):
    create_tables(other_database, Entry)
    open_context = OpenContext(updates=[Update(other_database, "testapp_entry", frozenset({"number"}))])

    with pytest.raises(DefinitionError, match="may update number"):
        SqlReader("SELECT `number` + 1 n FROM testapp_entry", key="n", using=other_database).open(None, open_context)
    with pytest.raises(DefinitionError, match="cannot lock"):
        SqlReader("SELECT * FROM (SELECT * FROM testapp_entry) e", key="id", using=other_database).open(
            None, open_context
        )


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("kind", ["query", "sql"])
def test_rows_that_will_be_updated_are_locked_from_the_read_to_the_write(using, kind, dry_run):
    def is_locked(pk):
        def probe():
            try:
                with transaction.atomic(using):
                    list(A.using(using).filter(pk=pk).select_for_update(nowait=True))
            finally:
                connections[using].close()

        return isinstance(at_once([probe])[0], OperationalError)

    first, *_, last = A.using(using).order_by("pk").values_list("pk", flat=True)
    writer = ModelWriter(Article, update_only=True, fields=["stock"], using=using)
    writer.open(OpenContext(dry_run=dry_run))
    reader = SqlReader("SELECT id, stock FROM testapp_article", key="id", using=using)
    if kind == "query":
        reader = QueryReader(A.select_related("vendor"), using=using)
    reader.open(None, OpenContext(updates=writer.updates, dry_run=dry_run))

    with transaction.atomic():
        batch = reader.read(2)
        locked = is_locked(first), is_locked(last)
        writer.write(Chunk(batch.records))

    assert (locked, is_locked(first)) == ((not dry_run, False), False)
    reader.close()


def test_an_update_writes_only_what_the_processor_changed():
    fill()
    writer = ModelWriter(Article, update_only=True)
    writer.open(OpenContext())
    first, second, third = next(batches(QueryReader(A.all()), 3, updates=writer.updates)).records
    A.update(name="edited")
    first.stock = 99
    second.notes["seen"] = True

    assert writer.write(Chunk([first, second, third])) == {}

    stored = list(A.order_by("pk")[:3])
    assert (stored[0].stock, stored[1].notes, stored[2].changed) == (99, {"seen": True}, third.changed)
    assert {article.name for article in stored} == {"edited"}


@pytest.mark.parametrize("key", ["id", "-id", "name", "stock", ("-stock", "price"), ("name", "-created")], ids=str)
def test_sql_gives_each_row_once_when_keys_tie_or_are_null(using, key):
    def make():
        return SqlReader("SELECT * FROM testapp_article WHERE code LIKE 'c%' -- all", key=key, using=using)

    unbroken = list(batches(make(), 4))

    ids = sorted(A.using(using).values_list("id", flat=True))
    assert sorted(record["id"] for batch in unbroken for record in batch.records) == ids
    assert sorted(record["id"] for record in restarting(make, 4)) == ids
    assert len({batch.keys(n) for batch in unbroken for n in range(len(batch.records))}) == len(ids)


@pytest.mark.parametrize(
    ("query", "key", "words"),
    [("SELECT 1 AS a", "b", "not among"), ("SELECT 1 AS a, 2 AS a", "a", "two")],
)
def test_sql_that_cannot_be_paged_is_refused(query, key, words):
    with pytest.raises(DefinitionError, match=words):
        records(SqlReader(query, key=key), 2)
