"""A replay must not put a line's values over those of a later line with the same key."""

import random
from dataclasses import dataclass

import pytest

from jobs import InputFolder, Job, Pipeline, Skip, by_file, chunked
from jobs.models import AuditEntry, SkippedRecord
from jobs.operations.refusals import Refusal
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import CompositeWriter, CsvWriter, ModelWriter, RoutingWriter, SqlWriter, TableWriter, WrappingWriter
from tests.support.defining import Line, counts, trace, traces
from tests.support.repairing import at_line, fix, fix_numbers, loader, replayed, states
from tests.testapp.models.engine import Row
from tests.testapp.models.writers import Vendor

pytestmark = pytest.mark.django_db(transaction=True)

UPSERT = "INSERT INTO testapp_row (id, number, text) VALUES (:id, :number, '') ON CONFLICT (id) DO UPDATE SET number"
WRITERS = {
    "model": lambda _: ModelWriter(Row, key="id"),
    "pk": lambda _: ModelWriter(Row, key="pk"),
    "update only": lambda _: TableWriter("testapp_row", update_only=True),
    "sql update": lambda _: SqlWriter("UPDATE testapp_row SET number = abs(:number) WHERE id = :id"),
    "sql with": lambda _: SqlWriter("WITH u AS (UPDATE testapp_row SET number = :number WHERE id = :id) SELECT 1"),
    "sql upsert": lambda _: SqlWriter(f"{UPSERT} = excluded.number"),
    "composite": lambda job: CompositeWriter(ModelWriter(Row, key="id"), CsvWriter(job.output("rows.csv"))),
}


def keyed(line):
    """The key is made by the processor, and stays text, so that "01" and "1" are the same only in the table."""
    return {"id": line.text, "number": line.number}


def upserter(writer="model", **options):
    return loader(**{"processor": keyed, "writer": WRITERS[writer], **options})


def table():
    return dict(Row.objects.values_list("id", "number"))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_line_whose_key_came_again_stays_open_and_names_the_later_line(csv_file, writer):
    Row.objects.bulk_create(Row(id=key, number=0) for key in (1, 2))
    run = run_job(upserter(writer), {"source": csv_file(["x10,1", "20,2", "x21,2", "11,01"])})
    fix_numbers()

    again = replayed(run)

    assert (table(), counts(again.steps["load"]), states()) == ({1: 11, 2: 21}, (2, 1, 0, 1), ["open", "repaired"])
    assert at_line(2).message.startswith("A later record (rows.csv, line 5) has the same key")


def test_it_is_written_only_by_an_override_which_does_not_cover_records_that_nobody_was_told_of(csv_file):
    run = run_job(upserter(), {"source": csv_file(["x10,1", "x20,2", "11,1", "21,2"])})
    fix_numbers()
    replayed(run, ids=[at_line(2).pk])

    with pytest.raises(Refusal, match="1 record would overwrite the values of a later record"):
        replayed(run)
    replayed(run, override=True)

    assert (table(), states(), at_line(2).note) == ({1: 10, 2: 21}, ["repaired", "open"], "")
    assert AuditEntry.objects.filter(action="override").count() == 1


@pytest.mark.parametrize("partitions", [None, by_file("folder")])
def test_a_later_file_counts_and_an_earlier_one_does_not(csv_file, partitions):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(skip=Skip(limit=3), partitions=partitions, **({"max_parallel": 1} if partitions else {}))
        def load(self):
            reader = CsvReader(self.partition or self.folder, Line)
            return Pipeline(reader=reader, processor=keyed, writer=ModelWriter(Row, key="id"))

    csv_file(["11,1", "x21,2"], "in/b.csv")
    run = run_job(Load, {"folder": csv_file(["x10,1", "20,2"], "in/a.csv").parent})
    fix_numbers()

    replayed(run)

    assert (table(), states()) == ({1: 11, 2: 21}, ["open", "repaired"])


def test_a_line_that_a_failed_run_has_not_come_to_holds_nothing_back(csv_file):
    run = run_job(upserter(skip=Skip(limit=1)), {"source": csv_file(["x10,1", "20,2", "x30,3", "11,1"])})
    fix_numbers()

    assert (replayed(run).status, table()) == ("COMPLETED", {1: 10, 2: 20})


def test_a_row_that_a_later_line_deleted_is_not_brought_back(csv_file):
    def writer(_):
        routes = {True: ModelWriter(Row, key="id"), False: SqlWriter("DELETE FROM testapp_row WHERE id = :id")}
        return RoutingWriter(routes, by=lambda record: record["number"] > 0)

    run = run_job(loader(processor=keyed, writer=writer), {"source": csv_file(["9,1", "x10,1", "x20,2", "0,1"])})
    fix_numbers()

    replayed(run)

    assert table() == {2: 20}


def test_a_running_average_depends_on_its_order(csv_file):
    average = "UPDATE testapp_row SET number = number + (:number - number) / 2 WHERE id = :id"
    Row.objects.create(id=1, number=0)
    run = run_job(loader(processor=keyed, writer=lambda _: SqlWriter(average)), {"source": csv_file(["x80,1", "8,1"])})
    fix_numbers()

    replayed(run)

    assert (table(), states()) == ({1: 4}, ["open"])


def test_amounts_that_are_added_up_are_replayed_in_any_order(csv_file):
    job = loader(processor=keyed, writer=lambda _: SqlWriter(f"{UPSERT} = testapp_row.number + excluded.number"))
    run = run_job(job, {"source": csv_file(["x10,1", "5,1"])})
    fix_numbers()

    assert (replayed(run).status, table()) == ("COMPLETED", {1: 15})


def test_looking_for_later_lines_leaves_no_trace_of_the_processor(csv_file):
    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=1))
        def load(self):
            def process(line):
                trace(line.text)
                self.context["seen"] = self.context.get("seen", 0) + 1
                return keyed(line)

            lines = [Line(-1, "1"), Line(20, "2")]
            return Pipeline(reader=lines, processor=process, writer=ModelWriter(Row, key="id"))

    run = run_job(Load)
    fix(1, number="10")

    again = replayed(run)

    assert (table(), traces(), again.steps["load"].context) == ({1: 10, 2: 20}, ["1", "2", "1"], {"seen": 3})


@dataclass
class Named:
    code: str
    name: int


def test_a_later_line_counts_although_the_processor_now_drops_it_as_unchanged(tmp_path):
    def changed(vendor):
        return None if Vendor.objects.filter(code=vendor.code, name=vendor.name).exists() else vendor

    (tmp_path / "vendors.csv").write_text("code,name\na,x\na,2\n")
    job = loader(record=Named, processor=changed, writer=lambda _: ModelWriter(Vendor, key="code"))
    run = run_job(job, {"source": tmp_path / "vendors.csv"})
    fix(2, name="1")

    assert (replayed(run).status, Vendor.objects.get().name) == ("COMPLETED", "2")


def test_a_processor_with_side_effects_is_not_called_again_and_a_key_that_cannot_be_told_holds_back(csv_file):
    calls = []
    job = upserter(processor=lambda line: calls.append(line.number) or keyed(line), side_effects=True)
    run = run_job(job, {"source": csv_file(["x10,1", "11,1"])})
    fix_numbers()

    replayed(run)

    assert (calls, table(), "may have the same key" in at_line(2).message) == ([11], {1: 11}, True)


@pytest.mark.parametrize("seed", range(3))
def test_in_whatever_order_lines_are_replayed_the_table_ends_as_after_a_clean_load(csv_file, seed):
    dice = random.Random(seed)
    lines = [(number, dice.randint(1, 8)) for number in range(24)]
    source = csv_file([f"{dice.choice(['', 'x'])}{number},{key}" for number, key in lines])
    run = run_job(upserter(size=dice.randint(1, 9)), {"source": source})
    fix_numbers()
    ids = list(SkippedRecord.objects.order_by("id").values_list("id", flat=True))
    dice.shuffle(ids)

    for share in range(3):
        replayed(run, ids=ids[share::3])

    assert table() == {key: number for number, key in lines}


def load_and_replay(source, **options):
    run = run_job(loader(**options), {"source": source})
    fix_numbers()
    assert (run.status, replayed(run).status) == ("COMPLETED", "COMPLETED")


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"rate": 1000}], ids=str)
def test_a_key_that_the_processor_changes_is_never_taken_as_it_was_read(csv_file, options):
    def tenth(line):
        return {"id": int(line["id"]) // 10, "number": line["number"]}

    source = csv_file([])
    source.write_text("id,number\n10,-1\n11,2\n")
    run = run_job(upserter(record=dict, processor=tenth, **options), {"source": source})
    fix(2, number="1")

    replayed(run)

    assert (table(), states()) == ({1: 2}, ["open"])


def test_a_later_line_counts_although_the_processor_both_maps_and_now_drops_it(csv_file):
    def changed(line):
        return None if Row.objects.filter(id=line.text, number=line.number).exists() else keyed(line)

    load_and_replay(csv_file(["x10,1", "11,1"]), processor=changed, writer=WRITERS["model"])

    assert table() == {1: 11}


def test_lines_that_were_filtered_out_all_along_hold_nothing_back(csv_file):
    source = csv_file(["0,3", "0,4", "x10,1", "0,1", "20,2"])

    load_and_replay(source, processor=lambda line: keyed(line) if line.number else None, writer=WRITERS["model"])

    assert table() == {1: 10, 2: 20}


def test_a_step_that_deletes_and_inserts_keeps_the_later_line(csv_file):
    def writer(_):
        return CompositeWriter(
            SqlWriter("DELETE FROM testapp_row WHERE text = :text", missing_ok=True), ModelWriter(Row)
        )

    load_and_replay(csv_file(["x10,a", "x20,b", "11,a"]), size=1, writer=writer)

    assert dict(Row.objects.values_list("text", "number")) == {"a": 11, "b": 20}


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize(
    "delete",
    [
        lambda: SqlWriter("DELETE FROM public.testapp_row WHERE id = :id"),
        lambda: SqlWriter("DELETE FROM testapp_row WHERE text = :text"),
        lambda: WrappingWriter(SqlWriter("DELETE FROM testapp_row WHERE id = :id")),
    ],
    ids=["with its schema", "by another column", "wrapped"],
)
def test_a_deleted_row_stays_deleted_however_it_was_found(csv_file, delete, key):
    def writer(_):
        return RoutingWriter({True: ModelWriter(Row, key=key), False: delete()}, by=lambda record: record["number"] > 0)

    source = csv_file(["9,1", "x10,1", "0,1"])
    load_and_replay(source, processor=lambda line: {**keyed(line), "text": line.text}, writer=writer)

    assert (table(), states()) == ({}, ["open"])


def test_a_value_is_not_set_over_a_later_addition(csv_file):
    def writer(_):
        add = SqlWriter("UPDATE testapp_row SET number = number + :number WHERE id = :id")
        return RoutingWriter({True: ModelWriter(Row, key="id"), False: add}, by=lambda record: record["number"] >= 100)

    load_and_replay(csv_file(["100,1", "x200,1", "5,1"]), processor=keyed, writer=writer)

    assert (table(), states()) == ({1: 105}, ["open"])


def test_a_wrapped_upsert_compares_the_keys_that_it_writes(csv_file):
    class Keyed(WrappingWriter):
        def change(self, record):
            return keyed(record)

    load_and_replay(csv_file(["x10,1", "x20,2", "21,02"]), writer=lambda _: Keyed(ModelWriter(Row, key="id")))

    assert (table(), states()) == ({1: 10, 2: 21}, ["repaired", "open"])
