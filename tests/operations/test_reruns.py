"""A later run is only run again if that does nothing twice, and then ends as it did the first time."""

from dataclasses import dataclass

import pytest

from jobs import InputFile, Job, Pipeline, chunked, tasklet
from jobs.models import JobExecution
from jobs.operations import bulk, control
from jobs.operations.restart import restart
from jobs.readers import CsvReader
from jobs.testing import Run, run_execution, run_job
from jobs.writers import ModelWriter, SqlWriter
from tests.support.defining import OPERATOR, deploy, numbers, refusal_of, trace, traces
from tests.testapp.models.engine import Row, Trace

pytestmark = pytest.mark.django_db(transaction=True)

KEYS = {1: [1, 2, 3, 4], 2: [3], 3: [4]}
IN_ORDER = [1, 1, 2, 3]


@dataclass
class Price:
    id: int
    number: int


class Prices(Job):
    day: int

    @chunked(size=2)
    def prices(self):
        return Pipeline(reader=[Price(key, self.day) for key in KEYS[self.day]], writer=ModelWriter(Row, key="id"))


@pytest.fixture(autouse=True)
def _no_broker(monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)


def restart_all():
    bulk.apply(OPERATOR, "restart", JobExecution.objects.all())
    for execution in JobExecution.objects.live().order_by("id"):
        run_execution(execution)


def test_a_tasklet_with_side_effects_keeps_its_run_from_being_repeated():
    class Paying(Prices):
        @tasklet(side_effects=True)
        def pay(self):
            trace(f"paid {self.day}")

    monday = run_job(deploy(Paying), {"day": 1}, stop_after=1)
    run_job("load", {"day": 2})

    assert "the step pay of load #" in str(refusal_of(monday.restart, rerun_later=True))
    assert traces() == ["paid 2"]


def test_a_repeated_run_does_not_leave_its_values_in_a_step_that_the_older_run_had_completed():
    class Both(Job):
        day: int

        @chunked()
        def products(self):
            return Pipeline(reader=[{"id": 1, "text": str(self.day)}], writer=ModelWriter(Trace, key="id"))

        prices = Prices.prices

    monday = run_job(deploy(Both), {"day": 1}, crash_after=2)
    for day in (2, 3):
        run_job("load", {"day": day})

    monday.restart(rerun_later=True)

    assert (numbers(), traces()) == (IN_ORDER, ["3"])


@pytest.fixture
def deliver(tmp_path):
    """Deploys a job that reads one path, and puts a day's prices there."""
    path = tmp_path / "prices.csv"

    class FromPath(Job):
        day: int

        @chunked(size=2)
        def prices(self):
            return Pipeline(reader=CsvReader(InputFile.at(path), Price), writer=ModelWriter(Row, key="id"))

    deploy(FromPath)
    return lambda day, keys: path.write_text("id,number\n" + "".join(f"{key},{day}\n" for key in keys))


def test_a_repeated_run_reads_the_file_that_it_had(deliver):
    runs = []
    for day, keys in KEYS.items():
        deliver(day, keys)
        runs.append(run_job("load", {"day": day}, crash_after=1 if day == 1 else None))

    runs[0].restart(rerun_later=True, waive=["file_changed"])

    assert numbers() == IN_ORDER


def test_a_run_that_begins_a_step_again_is_held_if_its_path_has_another_file(deliver):
    runs = []
    for day in (1, 2, 3):
        deliver(day, range(3 * day - 2, 3 * day + 1))
        runs.append(run_job("load", {"day": day}, crash_after=1))

    restart_all()

    tuesday = Run(runs[1].execution.instance.executions.latest("id"))
    assert "prices.csv has changed since prices read it" in tuesday.error
    assert tuesday.restart(waive=["file_changed", "stale"]).status == "COMPLETED"
    assert Row.objects.filter(number=2).count() == 3


def test_a_run_that_has_begun_a_step_again_takes_a_corrected_file(deliver):
    deliver(1, [1, 2, 3])
    monday = run_job("load", {"day": 1}, crash_after=1)
    deliver(2, [1, 2, "x"])
    tuesday = run_job("load", {"day": 2})
    monday.restart(rerun_later=True, waive=["file_changed"])
    deliver(2, [1, 2, 3])

    Run(tuesday.execution.instance.executions.latest("id")).restart()

    assert numbers() == [2, 2, 2]


def test_an_abandoned_run_is_not_run_again_and_its_values_stay():
    monday = run_job(deploy(Prices), {"day": 1}, stop_after=1)
    control.abandon(OPERATOR, run_job("load", {"day": 2}, stop_after=1).execution)

    assert "was abandoned" in str(refusal_of(monday.restart, rerun_later=True))


def test_the_older_run_is_stale_again_once_the_run_that_was_to_follow_it_is_abandoned():
    monday = run_job(deploy(Prices), {"day": 1}, stop_after=1)
    run_job("load", {"day": 2})
    again = restart(OPERATOR, monday.execution, rerun_later=True)
    follower = JobExecution.objects.latest("id")
    for execution in (follower, again):
        control.stop(OPERATOR, execution)

    control.abandon(OPERATOR, follower)

    assert refusal_of(restart, OPERATOR, again).code == "stale"


def add_one(row):
    row.number += 1
    return row


ONES = [{"id": key, "n": 1} for key in KEYS[1]]
UPSERT = "INSERT INTO testapp_row AS r VALUES (:id, :n, '') ON CONFLICT (id) DO UPDATE SET number = r.number + :n"
ADDING = {
    "update": lambda: (ONES, None, SqlWriter("UPDATE testapp_row SET number = number + :n WHERE id = :id")),
    "upsert": lambda: (ONES, None, SqlWriter(UPSERT)),
    "query": lambda: (Row.objects.all(), add_one, ModelWriter(Row, key="id", fields=["number"])),
    "lookup": lambda: (KEYS[1], lambda key: add_one(Row.objects.get(id=key)), ModelWriter(Row, key="id")),
}


@pytest.mark.parametrize("parts", ADDING.values(), ids=ADDING)
def test_restart_all_never_adds_to_a_row_twice(parts):
    Row.objects.bulk_create(Row(id=key, number=0) for key in KEYS[1])

    class Adding(Job):
        day: int

        @chunked(size=2)
        def add(self):
            reader, processor, writer = parts()
            return Pipeline(reader=reader, processor=processor, writer=writer)

    for day in (1, 2):
        run_job(deploy(Adding), {"day": day}, crash_after=1)

    restart_all()

    assert numbers()[:2] == [2, 2]
