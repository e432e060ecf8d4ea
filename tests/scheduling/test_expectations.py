from datetime import UTC, datetime, timedelta

import pytest

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import Price
from jobs import Expect, InputFile, InputFolder, Job, Pipeline, by_file, chunked, tasklet
from jobs.models import AuditEntry, JobExecution, StoredTrigger
from jobs.operations.refusals import Refusal
from jobs.operations.reports import report
from jobs.readers import CsvReader
from jobs.scheduling import schedules
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, numbers, trace, traces
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db


def loader(expect):
    class Load(Job, name="load_rows"):
        source: InputFile
        region: str = "north"

        @chunked(size=2, expect=expect)
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    return Load


@pytest.mark.parametrize(("count", "written"), [(0, 0), (4, 0), (5, 5), (6, 6)])
def test_a_short_file_is_held_before_any_write(csv_file, count, written):
    run = run_job(loader(Expect(at_least=5)), {"source": csv_file(range(count))})

    assert len(numbers()) == written
    held = f"Held before writing. rows.csv has {count} records, and load expects at least 5."
    assert (report(OPERATOR, run.execution).headline == held) == (not written)


def test_a_share_is_of_the_last_good_run_with_the_same_other_parameters(csv_file):
    job = loader(Expect(share=0.5))
    good = run_job(job, {"source": csv_file(range(10))})
    run_job(job, {"source": csv_file(range(100, 140)), "region": "south"})

    short = run_job(job, {"source": csv_file(range(200, 204), "short.csv")})

    assert f"expects at least 5 (50% of the 10 that #{good.execution.pk} read)" in short.error
    assert run_job(job, {"source": csv_file(range(300, 305))}).status == "COMPLETED"


def test_a_held_run_goes_on_only_with_an_override_which_is_audited(csv_file):
    run = run_job(loader(Expect(at_least=5)), {"source": csv_file([1, 2, 3])}).restart()
    assert (run.status, numbers()) == ("FAILED", [])

    run = run.restart(override=True, crash_after=0).restart()

    assert (run.status, numbers()) == ("COMPLETED", [1, 2, 3])
    assert "short_input" in AuditEntry.objects.get(action="override").detail


def test_an_override_is_for_one_file_and_a_complete_file_needs_none(csv_file):
    run = run_job(loader(Expect(at_least=5)), {"source": csv_file([1, 2, 3])}).restart(override=True, crash_after=0)

    run = run.restart({"source": csv_file([1])})
    assert "has 1 record," in run.error

    assert run.restart({"source": csv_file(range(5))}).status == "COMPLETED"


def test_a_short_file_is_held_before_an_earlier_step_can_empty_the_table(csv_file):
    class Replace(Job, name="replace_rows"):
        source: InputFile

        @tasklet()
        def empty(self):
            trace("emptied")

        @chunked(expect=Expect(at_least=5))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    run = run_job(Replace, {"source": csv_file([1])})
    assert (run.status, traces()) == ("FAILED", [])

    assert (run.restart(override=True).status, traces(), numbers()) == ("COMPLETED", ["emptied"], [1])


@pytest.mark.parametrize(("at_least", "written"), [(4, [1, 2, 3, 4]), (5, [])])
def test_partitions_are_counted_together(csv_file, at_least, written):
    class Split(Job, name="split_rows"):
        folder: InputFolder

        @chunked(partitions=by_file("folder"), expect=Expect(at_least=at_least))
        def load(self):
            return Pipeline(reader=CsvReader(self.partition, Line), writer=ModelWriter(Row))

    run_job(Split, {"folder": [csv_file([1, 2], "a.csv"), csv_file([3, 4], "b.csv")]})

    assert numbers() == written


def test_sync_prices_loads_its_sample_and_holds_the_short_one():
    assert run_job("sync_prices", {"source": "sample"}).steps["load"].written == 500
    before = Price.objects.get(code="P0001", supplier__code="SOUTH").price

    held = run_job("sync_prices", {"source": "sample:prices_short.csv"})
    assert "has 8 records, and load expects at least 250" in held.error
    assert Price.objects.get(code="P0001").price == before

    held.restart(override=True)
    assert (Price.objects.count(), Price.objects.get(code="P0001").price != before) == (500, True)


def test_waiving_one_conflict_never_lifts_another():
    held = run_job("sync_prices", {"source": "sample:prices_short.csv"})
    run_job("sync_prices", {"source": "sample"})

    def left_after(**choice):
        with pytest.raises(Refusal) as refused:
            held.restart(**choice)
        return [conflict.code for conflict in refused.value.conflicts]

    assert left_after(override=True) == ["short_input", "stale"]
    assert left_after(waive=["short_input"]) == ["stale"]
    held = held.restart(waive=["stale"])
    assert "has 8 records" in held.error
    assert held.restart(waive=["stale", "short_input"]).status == "COMPLETED"


def test_a_held_feed_does_not_keep_the_next_nights_file_from_loading(scheduler, inbox):
    scheduler.tick(datetime(2026, 1, 1, tzinfo=UTC))
    schedules.resume(OPERATOR, StoredTrigger.objects.get(job_name="sync_prices"))
    (inbox / "prices").mkdir()
    for sample in ("prices_short.csv", "prices.csv"):
        (inbox / "prices" / "feed.csv").write_bytes((SAMPLES / sample).read_bytes())
        scheduler.tick()
        scheduler.tick(scheduler.now + timedelta(minutes=1))

    assert list(JobExecution.objects.order_by("id").values_list("status", flat=True)) == ["FAILED", "COMPLETED"]
    assert len(list(inbox.glob("prices/loaded/*"))) == 2
