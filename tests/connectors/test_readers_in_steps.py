"""The query readers in whole steps: with lists of keys, with SQL that hides a change, and behind a router."""

import pytest
from django.contrib.auth.models import Group, User
from django.db import OperationalError, connections, transaction
from django.db.models import Prefetch

from jobs import Job, Pipeline, by_range, chunked
from jobs.models import KeyPage
from jobs.readers import QueryReader, SqlReader
from jobs.testing import run_job
from jobs.writers import ModelWriter, SqlWriter
from tests.connectors.database.test_lost_edits import edit, fill, run
from tests.support.defining import at_once, deploy, numbers
from tests.testapp.models.engine import Row
from tests.testapp.models.writers import Article, Vendor

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(
    "reader",
    [
        lambda: QueryReader(Article.objects.order_by("-stock").values("stock")),
        lambda: QueryReader(Article.objects.order_by("-stock").values("stock").distinct()),
        lambda: SqlReader("SELECT stock FROM testapp_article", key="-stock"),
    ],
)
def test_a_restart_goes_on_through_the_keys_that_were_listed_and_the_list_is_then_removed(reader):
    class Copy(Job):
        @chunked(size=2)
        def copy(self):
            return Pipeline(reader=reader(), processor=lambda row: {"number": row["stock"]}, writer=ModelWriter(Row))

    Article.objects.bulk_create(Article(code=str(stock), stock=stock) for stock in (1, 7, 3, 5, 9))
    stopped = run_job(deploy(Copy), stop_after=1)
    assert (numbers(), KeyPage.objects.count()) == ([9, 7], 1)
    Article.objects.create(code="late", stock=4)
    Article.objects.filter(stock=3).delete()

    assert stopped.restart().status == "COMPLETED"
    assert (numbers(), KeyPage.objects.count()) == ([9, 7, 5, 1], 0)


def test_a_change_to_the_key_is_seen_after_an_expression_that_has_the_word_from():
    fill()
    statement = "UPDATE testapp_article SET stock = (:id IS DISTINCT FROM 0)::int, code = 'z' || code WHERE id = :id"

    failed = run(SqlReader("SELECT id, code FROM testapp_article", key="code"), SqlWriter(statement))

    assert "may update code" in failed.error
    assert sorted(Article.objects.values_list("code", flat=True)) == list("abcd")


class ToAReplica:
    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label in ("testapp", "auth") else None

    def db_for_write(self, model, **hints):
        return "default"


@pytest.fixture
def empty_replica(settings):
    fill()
    config = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    connections.settings["replica"] = connections.configure_settings({"default": config})["default"]
    settings.DATABASE_ROUTERS = [ToAReplica()]
    yield
    del connections.settings["replica"]


@pytest.mark.parametrize("partitions", [None, by_range(Article, parts=2)])
def test_a_backfill_behind_a_replica_router_reads_and_locks_the_primary(empty_replica, partitions):
    class Backfill(Job):
        @chunked(size=2, partitions=partitions, **({"max_parallel": 1} if partitions else {}))
        def fill(self):
            rows = Article.objects.prefetch_related("vendor")
            reader = QueryReader(self.partition.filter(rows) if partitions else rows)
            return Pipeline(reader=reader, processor=name_after_vendor, writer=ModelWriter(Article, update_only=True))

    def name_after_vendor(article):
        edited.append(edit(article.code))
        article.name = article.vendor.code
        return article

    edited = []

    assert (run_job(deploy(Backfill)).status, edited) == ("COMPLETED", [False] * 4)
    assert sorted(Article.objects.using("default").values_list("name", flat=True)) == list("abcd")


def test_nested_and_named_prefetches_come_from_the_primary_too(empty_replica):
    own = Prefetch("article_set", Article.objects.exclude(code="a"), to_attr="own")
    found = []

    run(QueryReader(Vendor.objects.order_by("code").prefetch_related(own, "article_set__vendor")), found.extend)

    assert [(len(each.own), each.article_set.all()[0].vendor.code) for each in found[:2]] == [(0, "a"), (1, "b")]


@pytest.mark.parametrize("rows", [User.objects.prefetch_related("groups"), User.objects.values("groups__name")])
def test_rows_behind_a_many_to_many_relation_are_locked_if_the_writer_updates_them(rows):
    def try_lock():
        with transaction.atomic():
            return len(Group.objects.filter(name="team").select_for_update(nowait=True))

    def process(_):
        tried.extend(at_once([try_lock]))
        return {"id": team.id, "name": "renamed"}

    tried, team = [], Group.objects.create(name="team")
    User.objects.create(username="member").groups.add(team)

    assert run(QueryReader(rows), ModelWriter(Group, update_only=True), process).status == "COMPLETED"
    assert [type(each) for each in tried] == [OperationalError]


@pytest.mark.parametrize("exactly_once", [False, True])
def test_the_log_says_how_many_listed_keys_had_no_row_by_their_turn(exactly_once):
    class Send(Job):
        @chunked(size=2, exactly_once=exactly_once)
        def send(self):
            return Pipeline(
                reader=SqlReader("SELECT name, code FROM testapp_article", key=["name", "code"]), writer=len
            )

    fill()
    stopped = run_job(deploy(Send), stop_after=1)
    edit("d")

    done = stopped.restart()

    assert (done.status, done.steps["send"].read) == ("COMPLETED", 3)
    assert [line for line in done.log if "no row by their turn: 1." in line]
