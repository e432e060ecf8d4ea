"""The writers and the database readers, run by the engine."""

from decimal import Decimal

import pytest

from jobs import BadRecord, Job, Pipeline, Retry, Skip, by_range, chunked, param, writers
from jobs.models import Failure, Receipt
from jobs.readers import QueryReader
from jobs.testing import run_job
from tests.support.defining import counts
from tests.testapp.models.writers import Article, Entry, Vendor

pytestmark = pytest.mark.django_db(transaction=True)

# No writer can store half a character, so the fourth is a bad record everywhere.
RECORDS = [{"number": n, "text": text} for n, text in enumerate(["é", "a,b", "語", "\ud800", '"', "😀", "z"])]
FRAME = {"totals": "number", "footer": lambda summary: [summary.count, summary.totals["number"]]}
WRITERS = {
    "csv": lambda out: writers.CsvWriter(out, encoding="utf-8-sig", **FRAME),
    "fixed": lambda out: writers.FixedWidthWriter(out, [3, 4], unit="bytes", header="H", **FRAME),
    "jsonl": lambda out: writers.JsonLinesWriter(out, **FRAME),
    "json": lambda out: writers.JsonWriter(out, **FRAME),
    "xml": lambda out: writers.XmlWriter(out, **FRAME),
    "excel": lambda out: writers.ExcelWriter(out, **FRAME),
    "model": lambda out: writers.ModelWriter(Entry),
    "table": lambda out: writers.TableWriter("testapp_entry"),
    "sql": lambda out: writers.SqlWriter("INSERT INTO testapp_entry (number, text) VALUES (:number, :text)"),
    "composite": lambda out: writers.CompositeWriter(
        writers.CsvWriter(out, fields=["number"]), writers.ModelWriter(Entry)
    ),
    "routing": lambda out: writers.RoutingWriter(
        {0: writers.CsvWriter(out), 1: writers.ModelWriter(Entry)}, by=lambda record: record["number"] % 2
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_run_that_crashes_in_any_chunk_gives_what_an_unbroken_one_does(name):
    class Write(Job, name="write"):
        @chunked(size=3, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=RECORDS, writer=WRITERS[name](self.output("out")))

    def outcome(run):
        assert (run.status, counts(run.steps["load"])) == ("COMPLETED", (7, 6, 0, 1)), run.error
        rows = list(Entry.objects.order_by("id").values_list("number", "text"))
        Entry.objects.all().delete()
        return rows, b"" if name in ("model", "table", "sql") else run.output("out")

    unbroken = outcome(run_job(Write))

    assert any(unbroken)
    for chunks in range(3):
        assert outcome(run_job(Write, crash_after=chunks).restart()) == unbroken


def test_outside_calls_are_not_repeated_after_a_crash():
    sent = []

    class Send(Job, name="send"):
        @chunked(size=2)
        def send(self):
            return Pipeline(reader=range(5), writer=writers.PerRecordWriter(lambda *call: sent.append(call), threads=2))

    assert run_job(Send, crash_after=1).restart().status == "COMPLETED"

    assert sorted(record for record, _ in sent) == [0, 1, 2, 3, 4]
    assert len({key for _, key in sent}) == 5


@pytest.mark.parametrize("wrap", [lambda writer: writer, writers.CompositeWriter], ids=["alone", "composite"])
def test_an_outside_call_that_fails_the_step_names_its_record(wrap):
    def send(record, key):
        if record["code"] == "c":
            raise ConnectionError("The service is down")

    class Send(Job, name="send"):
        @chunked()
        def send(self):
            return Pipeline(
                reader=[{"code": code} for code in "abcd"],
                processor=lambda record: None if record["code"] == "a" else record,
                writer=wrap(writers.PerRecordWriter(send, threads=2)),
            )

    assert "record 3: ConnectionError: The service is down." in run_job(Send).error
    assert Failure.objects.get().fields == {"code": "c"}


def test_a_refusal_that_outlives_a_crash_holds_no_secret():
    class Send(Job, name="send"):
        token: str = param(secret=True)

        @chunked(skip=Skip(limit=1))
        def send(self):
            def refuse(record, key):
                raise BadRecord(f"No access for {self.token}.", field="email")

            return Pipeline(reader=[1], writer=writers.PerRecordWriter(refuse))

    crashed = run_job(Send, {"token": "hunter2"}, crash_after=0)

    assert "hunter2" not in Receipt.objects.get().refusal
    assert [(skip.message, skip.field) for skip in crashed.restart().skips] == [("No access for ••••••.", "email")]


@pytest.mark.parametrize(("own", "steps"), [(Retry(OSError, backoff=0), None), (None, Retry(OSError, backoff=0))])
def test_a_call_that_always_fails_is_skipped_after_its_retries_if_the_step_names_its_error(own, steps):
    calls = []

    def send(record, key):
        calls.append(record)
        if record == 1:
            raise ConnectionError

    class Send(Job, name="send"):
        @chunked(skip=Skip(limit=1, on=ConnectionError), retry=steps)
        def send(self):
            return Pipeline(reader=range(3), writer=writers.PerRecordWriter(send, retry=own))

    run = run_job(Send)

    assert (run.status, counts(run.steps["send"]), calls) == ("COMPLETED", (3, 2, 0, 1), [0, 1, 1, 1, 2])


def test_without_skips_the_first_refusal_fails_the_step_and_its_chunk_is_rolled_back():
    class Load(Job, name="load"):
        @chunked(size=2)
        def load(self):
            return Pipeline(reader=[{"code": code} for code in "abca"], writer=writers.ModelWriter(Vendor))

    run = run_job(Load)

    assert 'code is "a", which already exists.' in run.error
    assert sorted(Vendor.objects.values_list("code", flat=True)) == ["a", "b"]


def test_a_backfill_changes_each_row_once_across_a_crash():
    Article.objects.bulk_create(Article(code=n, name=str(n % 2), price=n) for n in range(7))

    def raise_price(article):
        article.price += Decimal("0.50")
        return article

    class Backfill(Job, name="backfill"):
        @chunked(size=2)
        def fill(self):
            reader = QueryReader(Article.objects.order_by("name"))
            writer = writers.ModelWriter(Article, update_only=True, fields=["price"])
            return Pipeline(reader=reader, processor=raise_price, writer=writer)

    run = run_job(Backfill, crash_after=2).restart()

    assert counts(run.steps["fill"]) == (7, 7, 0, 0), run.error
    assert sorted(Article.objects.values_list("price", flat=True)) == [n + Decimal("0.5") for n in range(7)]


def test_partitions_make_one_file_with_one_header_and_footer():
    Entry.objects.bulk_create(Entry(number=n) for n in range(5))

    class Export(Job, name="export"):
        @chunked(size=2, partitions=by_range(Entry, parts=2))
        def export(self):
            rows = (self.partition.filter(Entry.objects.all()) if self.partition else Entry.objects).values("number")
            return Pipeline(reader=QueryReader(rows), writer=writers.CsvWriter(self.output("out.csv"), **FRAME))

    assert run_job(Export).output("out.csv").decode().split() == ["number", "0", "1", "2", "3", "4", "5,10"]


def test_the_log_gets_a_line_for_each_record():
    class Say(Job, name="say"):
        @chunked()
        def say(self):
            return Pipeline(reader=["100%s", ("a", "b")], writer=writers.LogWriter())

    assert {"100%s", "('a', 'b')"} <= set(run_job(Say).log)
