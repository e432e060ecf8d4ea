import pytest
from django.db import connection, transaction

from jobs import InputFile, Job, Pipeline, Skip, chunked, tasklet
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
