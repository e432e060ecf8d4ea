"""A step goes on from a checkpoint only with the source and the target that made it."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.db.models import Max
from django.utils import timezone

from jobs import BadRecord, InputFile, InputFolder, Job, Pipeline, Skip, by_file, by_range, chunked
from jobs.readers import Batch, CsvReader, JsonLinesReader, QueryReader, Reader
from jobs.testing import run_job
from jobs.writers import CompositeWriter, CsvWriter, FixedWidthWriter, ModelWriter, Writer
from tests.support.defining import OPERATOR, Line, deploy, numbers, refusal_of
from tests.support.repairing import fix, replayed
from tests.testapp.models.engine import Pet, Row

pytestmark = pytest.mark.django_db(transaction=True)

RECORDS = [{"number": number, "text": "t"} for number in range(6)]


def exporter(writer, **options):
    class Export(Job):
        @chunked(**{"size": 2, **options})
        def export(self):
            records = [each for each in RECORDS if self.partition in (None, each["number"] // 2)]
            return Pipeline(reader=records, writer=writer(self))

    return deploy(Export)


def files_of(run):
    return {output.name: run.output(output.name).decode().split() for output in run.execution.instance.outputs.all()}


WHOLE = ["number,text", *(f"{number},t" for number in range(6))]


def test_an_output_keeps_the_name_that_it_got_first():
    run = run_job(exporter(lambda job: CsvWriter(job.output("old.csv"))), stop_after=2)
    exporter(lambda job: CsvWriter(job.output("new.csv")))

    assert files_of(run.restart()) == {"old.csv": WHOLE}


@pytest.mark.parametrize("stamp", [count().__next__, uuid4], ids=["counter", "uuid"])
@pytest.mark.parametrize("stop_after", [None, 2])
def test_partitions_whose_output_is_named_by_the_moment_make_one_file(stamp, stop_after):
    job = exporter(lambda job: CsvWriter(job.output(f"p-{stamp()}.csv")), partitions=lambda _: range(3), size=1)
    run = run_job(job, stop_after=stop_after)

    assert list(files_of(run.restart() if stop_after else run).values()) == [WHOLE]


def test_partitions_whose_outputs_are_named_by_the_partition_and_the_moment_keep_their_own_files():
    job = exporter(lambda job: CsvWriter(job.output(f"{job.partition}-{uuid4()}.csv")), partitions=lambda _: range(3))

    files = files_of(run_job(job))

    assert {name[0]: lines[1:] for name, lines in files.items()} == {"0": WHOLE[1:3], "1": WHOLE[3:5], "2": WHOLE[5:]}


FORMATS = [
    (CsvWriter, lambda out: CsvWriter(out, delimiter=";"), 'delimiter was ",", and is now ";"'),
    (lambda out: FixedWidthWriter(out, [2, 2]), lambda out: FixedWidthWriter(out, [3, 2]), "widths was [2, 2]"),
    (CsvWriter, lambda out: FixedWidthWriter(out, [3, 2]), "writer was"),
]


@pytest.mark.parametrize(("old", "new", "named"), FORMATS)
@pytest.mark.parametrize("partitions", [None, lambda _: range(3)])
def test_a_file_is_never_finished_in_another_format_and_goes_on_once_the_format_is_back(old, new, named, partitions):
    unbroken = files_of(run_job(exporter(lambda job: old(job.output("out.txt")))))
    run = run_job(exporter(lambda job: old(job.output("out.txt")), partitions=partitions), stop_after=2)

    exporter(lambda job: new(job.output("out.txt")), partitions=partitions)
    run = run.restart()
    assert (run.status, named in run.error) == ("FAILED", True)

    exporter(lambda job: old(job.output("out.txt")), partitions=partitions)
    assert files_of(run.restart()) == unbroken


def test_a_partition_whose_worker_has_other_code_writes_nothing():
    delimiter = [","]

    def writer(job):
        return CompositeWriter(
            CsvWriter(job.output("out.csv"), delimiter=delimiter[0]), lambda _: delimiter.insert(0, ";")
        )

    run = run_job(exporter(writer, partitions=lambda _: range(3)))

    assert (run.status, run.steps["export"].written) == ("FAILED", 2)
    assert 'delimiter of writer 1 was ",", and is now ";"' in run.error


class Wrapped(Writer):
    transactional = True

    def __init__(self, inner):
        self.open, self.finish, self._inner = inner.open, inner.finish, inner

    def write(self, chunk):
        return self._inner.write(chunk)


def test_a_format_that_a_wrapper_hides_is_still_not_mixed():
    run = run_job(exporter(lambda job: Wrapped(CsvWriter(job.output("out.csv")))), stop_after=1)
    exporter(lambda job: Wrapped(CsvWriter(job.output("out.csv"), delimiter=";")))

    assert "were written in another format" in run.restart().error


def test_a_step_does_not_complete_while_written_records_are_in_no_file():
    def two(job):
        return Wrapped(CompositeWriter(CsvWriter(job.output("a.csv")), CsvWriter(job.output("b.csv"))))

    run = run_job(exporter(two), stop_after=1)
    exporter(lambda job: Wrapped(CsvWriter(job.output("a.csv"))))

    assert "2 records were written to b.csv" in run.restart().error


def test_a_step_does_not_complete_if_its_file_holds_fewer_records_than_it_wrote():
    run = run_job(exporter(lambda job: CsvWriter(job.output("out.csv"))), stop_after=2)
    run.execution.instance.output_parts.earliest("id").delete()

    assert "has written 6 records, but its output holds 4" in run.restart().error


def folder_loader(leave_out=""):
    class Load(Job):
        folder: InputFolder

        @chunked(size=1)
        def load(self):
            files = [file for file in self.folder if file.name != leave_out]
            return Pipeline(reader=CsvReader(files, Line), writer=ModelWriter(Row))

    return deploy(Load)


@pytest.mark.parametrize("dropped", ["a.csv", "c.csv"])
def test_a_list_of_files_that_lost_one_is_held_and_can_be_finished_from_the_stored_list(csv_file, dropped):
    files = [csv_file([1, 2], "a.csv"), csv_file([3, 4], "b.csv"), csv_file([5, 6], "c.csv")]
    run = run_job(folder_loader(), {"folder": files}, stop_after=3)
    folder_loader(leave_out=dropped)

    run = run.restart()
    assert (run.status, f"{dropped} left out" in run.error, numbers()) == ("FAILED", True, [1, 2, 3])
    assert (run.restart(waive=["file_changed"]).status, numbers()) == ("COMPLETED", [1, 2, 3, 4, 5, 6])


def row_exporter(rows, **options):
    class Export(Job):
        @chunked(**{"size": 2, **options})
        def export(self):
            chosen = self.partition.filter(rows()) if self.partition else rows()
            return Pipeline(reader=QueryReader(chosen.values("number")), writer=CsvWriter(self.output("out.csv")))

    return deploy(Export)


@pytest.fixture
def rows():
    Row.objects.bulk_create(Row(number=1000 + number) for number in range(6))
    return {"out.csv": ["number", *(str(1000 + number) for number in range(6))]}


def test_ranges_that_were_planned_on_one_field_are_not_applied_to_another(rows):
    run = run_job(row_exporter(Row.objects.all, partitions=by_range(Row, 3, "number")), stop_after=1)
    row_exporter(Row.objects.all, partitions=by_range(Row, 3, "id"))

    refusal = refusal_of(run.restart, waive=["code_changed"])

    assert 'split was "ranges of number", and is now "ranges of id"' in str(refusal)


@pytest.mark.parametrize("partitions", [None, by_range(Row, 3)])
def test_a_changed_query_is_refused_until_someone_says_that_it_reads_the_same_rows(rows, partitions):
    run = run_job(row_exporter(lambda: Row.objects.filter(number__gte=1), partitions=partitions), stop_after=1)
    row_exporter(lambda: Row.objects.filter(number__gte=2), partitions=partitions)

    (conflict,) = refusal_of(run.restart).conflicts

    assert (conflict.code, list(conflict.facts["differences"])) == ("code_changed", ["query values"])
    assert files_of(run.restart(waive=["code_changed"])) == rows


def test_a_time_that_comes_from_the_data_is_compared():
    start = timezone.now().replace(microsecond=123_456) - timedelta(days=9)
    for number, days in enumerate([1, 5, 2, 3], 1):
        User.objects.create(id=number, username=str(number), date_joined=start + timedelta(days=days))

    class Copy(Job):
        @chunked(size=2)
        def copy(self):
            copied = User.objects.filter(id__in=Row.objects.values("number"))
            new = User.objects.filter(date_joined__gt=copied.aggregate(at=Max("date_joined", default=start))["at"])
            return Pipeline(reader=new, processor=lambda user: {"number": user.id}, writer=ModelWriter(Row))

    run = run_job(deploy(Copy), crash_after=1).restart()

    assert (run.status, "Its query times was" in run.error, numbers()) == ("FAILED", True, [1, 2])


def test_partitions_may_each_ask_for_the_ids_that_are_still_pending(rows):
    class Mark(Job):
        @chunked(partitions=lambda _: [0, 1, 2])
        def mark(self):
            pending = Row.objects.exclude(text="done").values_list("id", flat=True)
            own = Row.objects.filter(id__in=[key for key in pending if key % 3 == self.partition])
            writer = ModelWriter(Row, key="id", fields=["text"], update_only=True)
            return Pipeline(reader=own, processor=lambda row: Row(row.id, row.number, "done"), writer=writer)

    assert (run_job(deploy(Mark)).error, set(Row.objects.values_list("text", flat=True))) == ("", {"done"})


def test_a_query_that_reads_the_clock_and_a_new_chunk_size_are_no_change(rows):
    def recent():
        return Row.objects.extra(where=["%s > '2000-01-01'::timestamptz"], params=[timezone.now()])

    run = run_job(row_exporter(recent), stop_after=1)
    row_exporter(recent, size=3)

    assert files_of(run.restart()) == rows


def file_loader(reader=CsvReader, model=Row, record=Line, **options):
    class Load(Job):
        source: InputFile

        @chunked(size=2, skip=Skip(limit=5))
        def load(self):
            return Pipeline(reader=reader(self.source, record, **options), writer=ModelWriter(model))

    return deploy(Load)


@pytest.mark.parametrize(
    ("change", "named"), [({"model": Pet}, 'table was "testapp_row"'), ({"reader": JsonLinesReader}, "reader was")]
)
def test_a_load_does_not_go_on_into_another_table_or_with_another_reader(csv_file, change, named):
    run = run_job(file_loader(), {"source": csv_file([1, 2, 3])}, stop_after=1)
    file_loader(**change)

    assert named in str(refusal_of(run.restart))


def test_code_may_change_freely_while_nothing_is_committed(csv_file):
    run = run_job(file_loader(model=Pet), {"source": csv_file([1, 2, 3])})
    file_loader()

    assert (run.status, run.restart().status, numbers()) == ("FAILED", "COMPLETED", [1, 2, 3])


def test_an_encoding_that_the_code_changes_is_compared_like_another_file(csv_file):
    run = run_job(file_loader(), {"source": csv_file(["1,é", 2, "3,é"])}, stop_after=1)
    file_loader(encoding="cp1252")

    assert "line 2: This record differs in text" in run.restart().error


@dataclass
class Bare:
    number: int


@dataclass
class Gained:
    number: int
    text: str | None = "absent"


def test_a_replay_takes_a_field_that_the_record_has_gained_from_the_file(csv_file):
    run = run_job(file_loader(record=Bare), {"source": csv_file([1, "x,second", 3, "y,fourth"])})
    file_loader(record=Gained)
    fix(3, number="2"), fix(5, number="4")

    replayed(run)

    assert list(Row.objects.filter(number__in=[2, 4]).values_list("text", flat=True)) == ["second", "fourth"]


def renamed_loader():
    class Load(Job):
        source: InputFile

        @chunked()
        def renamed(self):
            return Pipeline(reader=CsvReader(self.source, Bare), writer=ModelWriter(Row))

    return deploy(Load)


@pytest.mark.parametrize("later", [lambda: file_loader(record=Gained), renamed_loader], ids=["field", "step"])
def test_a_corrected_copy_is_still_recognised_after_a_deploy(csv_file, later):
    run_job(file_loader(record=Bare), {"source": csv_file([1, 2, "x,t"])})

    refusal = refusal_of(run_job, later(), {"source": csv_file([1, 2, 3], "corrected.csv")})

    assert (refusal.code, numbers()) == ("already_loaded", [1, 2])


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_near_copy_within_one_folder_is_not_loaded_twice(csv_file, partitioned):
    class Load(Job):
        folder: InputFolder

        @chunked(partitions=by_file("folder") if partitioned else None)
        def load(self):
            return Pipeline(reader=CsvReader(self.partition or self.folder, Line), writer=ModelWriter(Row))

    values = {"folder": [csv_file([1, 2, 3], "a.csv"), csv_file([1, 2, 3, 4], "b.csv")]}
    if partitioned:
        assert "b.csv is a copy of a.csv" in str(refusal_of(run_job, deploy(Load), values))
        run = run_job("load", values, waive=["already_loaded"])
    else:
        run = run_job(deploy(Load), values)
        assert ("b.csv is a copy of a.csv" in run.error, numbers()) == (True, [1, 2, 3])
        run = run.restart(waive=["already_loaded"])
    assert (run.status, numbers()) == ("COMPLETED", [1, 2, 3, 1, 2, 3, 4])


def test_a_replay_is_refused_if_the_reader_cannot_revive_records():
    class Once(Reader):
        def open(self, checkpoint, context):
            self.done = checkpoint

        def read(self, size):
            done, self.done = self.done, True
            return None if done else Batch([BadRecord("Unreadable.")], checkpoint=True)

    class Load(Job):
        @chunked(skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=Once(), writer=ModelWriter(Row))

    run = run_job(deploy(Load))

    assert "Once has no revive() method" in str(refusal_of(replayed, run))
    assert OPERATOR.executions().count() == 1
