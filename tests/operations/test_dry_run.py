import pytest
from django.db import connection, transaction

from jobs import Expect, InputFile, InputFolder, Job, Pipeline, Skip, by_file, chunked, tasklet
from jobs.definition.runtime import Counts
from jobs.models import JobInstance, Output
from jobs.operations.dry_run import dry_run
from jobs.operations.refusals import Refusal
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Line, at_once, numbers, trace, traces
from tests.support.repairing import loader
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


def define(processor=None, writer=lambda job: ModelWriter(Row), **options):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=300, skip=Skip(limit=1), **options)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), processor=processor, writer=writer(self))

    return Load


def test_a_dry_run_tries_the_first_thousand_records_keeps_nothing_and_uses_up_no_identity(csv_file):
    job = define(lambda line: trace("seen") or (line if line.number else None))
    values = {"source": csv_file([0, "x,t", -2, *range(3, 1200)])}

    outcome = dry_run(OPERATOR, "load", values)

    assert outcome.counts == Counts(1000, 997, 1, 2)
    assert [(bad.line, bad.phase) for bad in outcome.bad] == [(3, "read"), (4, "write")]
    assert (numbers(), traces(), JobInstance.objects.count()) == ([], [], 0)
    assert run_job(job, values).execution.attempt == 1


def test_a_dry_run_sets_no_sequence(csv_file):
    define(lambda line: Row(id=line.number, number=1))

    dry_run(OPERATOR, "load", {"source": csv_file([1_000_000_000])})

    assert Row.objects.create(number=1).pk < 1_000_000_000


def test_a_dry_run_publishes_no_file(csv_file):
    define(writer=lambda job: CsvWriter(job.output("out.csv")))

    assert (dry_run(OPERATOR, "load", {"source": csv_file([1])}).counts.written, Output.objects.count()) == (1, 0)


def test_a_dry_run_reports_a_bug_with_its_line(csv_file):
    define(lambda line: Line(1 // line.number, ""))

    failure = dry_run(OPERATOR, "load", {"source": csv_file([1, 0])}).failure

    assert str(failure).startswith("rows.csv, line 3: ZeroDivisionError")


@pytest.mark.parametrize("options", [{"side_effects": True}, {"writer": lambda job: print}])
def test_only_an_exactly_once_step_has_a_dry_run(csv_file, options):
    calls = []
    define(calls.append, **options)

    with pytest.raises(Refusal, match="cannot be rolled back"):
        dry_run(OPERATOR, "load", {"source": csv_file([1])})

    assert calls == []


def test_a_dry_run_waits_for_no_lock(csv_file):
    define()
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("LOCK testapp_row IN SHARE MODE")

        (outcome,) = at_once([lambda: dry_run(OPERATOR, "load", {"source": csv_file([1])})])

    assert "waits for no lock" in str(outcome)


def test_a_dry_run_counts_chunks_against_a_limit_that_counts_chunks(csv_file):
    loader(size=3, skip=Skip(limit=1, whole_chunk=True))

    verdicts = [dry_run(OPERATOR, "load", {"source": csv_file([1, "x,t", *more])}) for more in (["y,t"], [3, "y,t"])]

    assert [outcome.is_over_limit for outcome in verdicts] == [False, True]


def test_a_step_that_needs_earlier_ones_has_no_dry_run():
    class Load(Job, name="load"):
        @tasklet()
        def count(self):
            self.context["count"] = 2

        @chunked()
        def load(self):
            return Pipeline(reader=range(self.context["count"]), writer=ModelWriter(Row))

    with pytest.raises(Refusal, match="depends on what earlier steps produce"):
        dry_run(OPERATOR, "load", {})


def verdict(values):
    outcome = dry_run(OPERATOR, "load", values)
    return outcome.would_stop, [each["code"] for each in outcome.document("load")["conflicts"]]


@pytest.mark.parametrize(
    ("lines", "codes", "first"),
    [
        ([7, 8], ["short_input"], "A launch would be held."),
        (["x,t"], ["all_bad", "short_input"], "A launch would be held."),
        ([1, 2, 3, 4, 9], ["already_loaded"], "A launch would be refused."),
        ([7, 8, "x,t", "y,t"], [], "A launch would fail."),
    ],
)
def test_a_dry_run_says_when_a_launch_would_be_held_refused_or_fail(csv_file, lines, codes, first):
    job = define(expect=Expect(share=0.75))
    run_job(job, {"source": csv_file([1, 2, 3, 4], "good.csv")})
    values = {"source": csv_file(lines)}

    assert (verdict(values), next(dry_run(OPERATOR, "load", values).verdicts())) == ((True, codes), first)
    assert verdict({"source": csv_file([7, 8, "x,t"], "sound.csv")}) == (False, [])


@pytest.mark.parametrize("partitions", [None, by_file("folder")])
def test_a_dry_run_tries_the_start_of_each_file_against_what_the_earlier_ones_wrote(csv_file, partitions):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(partitions=partitions)
        def load(self):
            reader = CsvReader(self.partition or self.folder, Line)
            return Pipeline(
                reader=reader, processor=lambda line: {"id": line.number, "number": 0}, writer=ModelWriter(Row)
            )

    csv_file(range(1, 1500), "in/a.csv")
    csv_file([2000, 2001], "in/b.csv")
    outcome = dry_run(OPERATOR, "load", {"folder": csv_file([3000, 7], "in/c.csv").parent})

    assert (outcome.counts.read, [(bad.source, bad.line) for bad in outcome.bad]) == (1004, [("c.csv", 3)])
    assert (outcome.would_stop, "only the first records of 3 files" in outcome.extent, numbers()) == (True, True, [])


def verdicts(values):
    return list(dry_run(OPERATOR, "load", values).verdicts())


@pytest.mark.parametrize(("limit", "warns"), [(100, True), (300, False)])
def test_a_dry_run_of_a_files_start_says_what_the_rest_is_likely_to_bring(csv_file, limit, warns):
    loader(size=500, skip=Skip(limit=limit))
    lines = [f"{number},t" if number % 40 else "xxxxx,t" for number in range(10_000, 20_000)]

    outcome = dry_run(OPERATOR, "load", {"source": csv_file(lines)})

    first, *more = outcome.verdicts()
    assert first == f"It would skip at least 25 records, and the limit is {limit}."
    assert outcome.likely_skips == pytest.approx(250, rel=0.15)
    assert [each.endswith("so a launch would probably fail.") for each in more] == [True] * warns


@pytest.mark.parametrize(("count", "is_whole"), [(1000, True), (1010, False)])
def test_a_dry_run_says_that_it_took_all_only_if_no_record_is_left(csv_file, count, is_whole):
    loader(size=500, processor=lambda line: None)

    outcome = dry_run(OPERATOR, "load", {"source": csv_file([f"1,{'t' * 64}"] * count)})

    assert outcome.is_whole == is_whole


def test_a_dry_run_counts_the_sound_records_of_a_chunk_that_is_skipped_whole(csv_file):
    loader(size=3, skip=Skip(limit=1, whole_chunk=True))

    assert verdicts({"source": csv_file([1, "x,t", 3, 4])}) == [
        "It would skip 1 chunk, and the limit is 1.",
        "Chunks are skipped whole, so it would also skip 2 records with no fault.",
    ]


def test_a_dry_run_does_not_promise_that_a_restart_fails_on_what_is_already_loaded(csv_file):
    job = loader(processor=lambda line: {"id": line.number, "number": 0}, skip=None)
    values = {"source": csv_file([1, 2, 3, 4, 5])}
    stopped = run_job(job, values, stop_after=1)

    assert verdicts(values) == [
        f"A launch would restart {stopped.execution}, and may not get through.",
        "The dry run began at the start, so records that are already loaded may count as bad.",
    ]


def test_a_dry_run_passes_over_the_files_that_a_launch_would(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked()
        def load(self):
            reader = CsvReader(self.folder, Line)
            return Pipeline(
                reader=reader, processor=lambda line: Row(id=line.number, number=0), writer=ModelWriter(Row)
            )

    values = {"folder": csv_file([1, 2], "in/a.csv").parent}
    run_job(Load, values)
    assert verdicts(values) == ["A launch would be refused."]
    csv_file([3], "in/b.csv")

    outcome = dry_run(OPERATOR, "load", values)

    assert (outcome.counts, outcome.would_stop) == (Counts(1, 1, 0, 0), False)
