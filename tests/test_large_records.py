"""Memory follows the size of a batch, and not the number of large records."""

import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from django.test import Client
from django.urls import reverse

from jobs import InputFile, Job, Pipeline, Skip, chunked, tasklet
from jobs.models import SkippedRecord
from jobs.operations import tokens
from jobs.readers import CsvReader, QueryReader, SqlReader
from jobs.records import limits
from jobs.records.iterable import IterableReader
from jobs.repair import editing
from jobs.repair.corrections import apply_corrections
from jobs.repair.rejects import rejects_csv
from jobs.repair.rejects_workbook import rejects_workbook
from jobs.repair.selection import Selection
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.console.support import document, signed_in
from tests.support.databases import create_tables
from tests.support.defining import OPERATOR, Line
from tests.support.reading import batches
from tests.support.repairing import cells_of, member, refusing, replayed
from tests.testapp.models.engine import Row
from tests.testapp.models.writers import Article, Entry

pytestmark = [pytest.mark.django_db, pytest.mark.long]

BATCH = 400_000
RECORD = 250_000
SMALL, LARGE = 110, 40
TOTAL = SMALL + LARGE


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_SIZE", BATCH)


@contextmanager
def in_bounded_memory():
    """The large records together take 10 MB."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * BATCH


def text_of(number):
    return "x" * (RECORD if SMALL <= number < TOTAL else 1)


@pytest.fixture
def skipped(csv_file):
    """Runs a job that updates rows, and skips many small records and then the large ones."""

    def run(size=None, afterwards=id):
        class Load(Job, name="load"):
            source: InputFile

            @chunked(size=size, skip=Skip(limit=TOTAL))
            def load(self):
                writer = ModelWriter(Row, key="id")
                return Pipeline(reader=CsvReader(self.source, Line), processor=as_row, writer=writer)

            @tasklet()
            def report(self):
                afterwards(self)

        lines = [f"x{number},{text_of(number)}" for number in range(TOTAL)]
        return run_job(Load, {"source": csv_file([*lines, TOTAL])})

    def as_row(line):
        return {"id": line.number, "number": len(line.text)}

    return run


def corrections(path):
    """A file that corrects each number, and leaves the other columns out."""
    ids = SkippedRecord.objects.order_by("id").values_list("id", flat=True)
    path.write_text("(skip),number\n" + "".join(f"skip-{pk},{number}\n" for number, pk in enumerate(ids)))
    return path.open("rb")


@pytest.mark.parametrize("size", [None, 1000])
def test_a_replay_and_its_search_for_later_keys(skipped, tmp_path, size):
    run = skipped(size)
    with corrections(tmp_path / "corrected.csv") as file:
        apply_corrections(OPERATOR, run.execution, file, "corrected.csv")

    with in_bounded_memory():
        replay = replayed(run)

    assert replay.status == "COMPLETED"
    assert dict(Row.objects.values_list("id", "number")) == {n: len(text_of(n)) for n in range(TOTAL + 1)}


def test_downloading_rejects_and_uploading_them_again(skipped, tmp_path):
    run, path = skipped(), tmp_path / "rejects.csv"

    with in_bounded_memory(), path.open("wb") as file:
        file.writelines(rejects_csv(OPERATOR, Selection(run.execution)))
    path.write_bytes(path.read_bytes().replace(b"xx,", b"xy,"))
    with in_bounded_memory(), path.open("rb") as file:
        found = apply_corrections(OPERATOR, run.execution, file, "rejects.csv")

    assert (len(found.open), found.changed) == (TOTAL, LARGE)


def test_downloading_rejects_as_a_workbook():
    run = refusing([{"text": f"{number}{'x' * 20_000}"} for number in range(500)])

    with in_bounded_memory():
        file = rejects_workbook(OPERATOR, Selection(run.execution))

    with file:
        assert len(cells_of(file.read())) == 501


def test_uploading_short_corrections_to_large_records(skipped, tmp_path):
    run = skipped()

    with corrections(tmp_path / "corrected.csv") as file, in_bounded_memory():
        assert apply_corrections(OPERATOR, run.execution, file, "corrected.csv").changed == TOTAL


@pytest.mark.parametrize("length", [1, RECORD // 4])
def test_setting_a_field_in_all_records(skipped, length):
    run = skipped()

    with in_bounded_memory():
        assert editing.set_field(OPERATOR, Selection(run.execution), "number", "7" * length) == TOTAL


def test_the_consoles_pages_lead_to_every_record_in_both_directions(skipped):
    def follow(url, link):
        lines = []
        while url:
            with in_bounded_memory():
                page = document(client.get(url))
            lines.append([int(line) for line in page.xpath("//table//th[@scope='row']/a/text()")])
            last, url = url, next((f"/skips/{each[each.index('?') :]}" for each in page.xpath(link)), None)
        return lines, last

    run, client = skipped(), signed_in("Operator")
    start = f"/skips/?execution={run.execution.pk}&after={SkippedRecord.objects.get(line=SMALL - 10).pk}"
    client.get(f"/skips/?execution={run.execution.pk}")

    forwards, last = follow(start, "//a[contains(@href, 'after=')]/@href")
    backwards, _ = follow(last, "//a[contains(@href, 'before=')]/@href")

    assert [line for page in forwards for line in page] == list(range(SMALL - 9, TOTAL + 2))
    assert [line for page in reversed(backwards) for line in page] == list(range(2, TOTAL + 2))


def test_a_later_step_that_goes_through_the_skips(skipped):
    lengths = []

    def report(job):
        with in_bounded_memory():
            lengths.extend(len(each.fields["text"]) for each in job.result("load").skips())

    assert skipped(afterwards=report).status == "COMPLETED"
    assert lengths == [len(text_of(number)) for number in range(TOTAL)]


def test_the_apis_pages_lead_to_every_record(skipped):
    _, token = tokens.create_token(OPERATOR, member("caller", "Operator").user, "tests")
    client, url = Client(headers={"Authorization": f"Bearer {token}"}), f"/api/v1/executions/{skipped().execution.pk}"
    client.get(url)
    lines, after = [], 0

    while after is not None:
        with in_bounded_memory():
            page = client.get(f"{url}/skips", {"limit": 1000, **({"after": after} if after else {})}).json()
        lines, after = lines + [item["line"] for item in page["items"]], page["next"]

    assert lines == list(range(2, TOTAL + 2))


def test_the_dialog_that_sets_a_field(skipped):
    run, client = skipped(), signed_in("Operator")
    url = f"{reverse('batch:set_field')}?execution={run.execution.pk}"
    client.get(url)

    with in_bounded_memory():
        assert client.get(f"{url}&q=xx").status_code == 200


@dataclass
class Letter:
    number: int
    text: str


SHAPES = {
    "text": lambda _, text: text,
    "tuple": lambda *values: values,
    "dataclass": Letter,
    "nested": lambda number, text: {"id": number, "parts": [SimpleNamespace(body=text.encode())]},
    "instance": lambda number, text: Entry(number=number, text=text),
}


@pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)
def test_reading_an_iterable_and_resuming_it(make):
    def reader():
        return IterableReader(make(number, text_of(number)) for number in range(TOTAL))

    with in_bounded_memory():
        found = [(len(batch.records), batch.checkpoint) for batch in batches(reader(), 1000)]
        left = [len(batch.records) for batch in batches(reader(), 1000, found[-2][1])]

    assert (sum(count for count, _ in found), left) == (TOTAL, [found[-1][0]])


ENTRIES = Entry.objects
QUERIES = {
    "instances": lambda db: QueryReader(ENTRIES.all(), using=db),
    "values in another order": lambda db: QueryReader(ENTRIES.order_by("number").values("number", "text"), using=db),
    "distinct values": lambda db: QueryReader(ENTRIES.values("number", "text").distinct(), using=db),
    "sql by an index": lambda db: SqlReader("SELECT * FROM testapp_entry", key="id", using=db),
    "sql with no index": lambda db: SqlReader("SELECT * FROM testapp_entry", key=["number", "id"], using=db),
}


@pytest.fixture
def using(database):
    create_tables(database, Entry)
    return database


@pytest.mark.parametrize("make", QUERIES.values(), ids=QUERIES)
def test_reading_a_query_whose_large_rows_lie_among_small_ones(make, using):
    def number_of(record):
        return record.number if isinstance(record, Entry) else record["number"]

    count = TOTAL + 2000
    ENTRIES.using(using).bulk_create((Entry(number=n, text=text_of(n)) for n in range(count)), batch_size=50)
    make(using).describe()  # The SQL parser is loaded at its first use.

    with in_bounded_memory():
        found = [list(map(number_of, batch.records)) for batch in batches(make(using), 200)]

    assert [number for batch in found for number in batch] == list(range(count))
    assert len(found[-2]) == 200


@pytest.mark.parametrize(
    "make",
    [lambda: QueryReader(Article.objects.all()), lambda: SqlReader("TABLE testapp_article", key="id")],
    ids=["query", "sql"],
)
def test_reading_json_that_the_database_keeps_compressed(make):
    Article.objects.bulk_create(Article(code=str(n), notes={"text": text_of(n)}) for n in range(TOTAL))

    with in_bounded_memory():
        assert sum(len(batch.records) for batch in batches(make(), 1000)) == TOTAL


def test_many_rows_of_one_key_stay_in_one_batch_however_large(using):
    ENTRIES.using(using).bulk_create(Entry(number=n // 10, text="x" * RECORD) for n in range(30))

    found = batches(SqlReader("SELECT * FROM testapp_entry", key="number", using=using), 100)

    assert [[record["number"] for record in batch.records] for batch in found] == [[n] * 10 for n in range(3)]
