"""Runs take a step that updates rows in their order, so the newest values stay."""

from functools import partial

import pytest

from jobs import Job, Pipeline, Skip, chunked, tasklet
from jobs.definition import registry
from jobs.engine.claims import recovery
from jobs.models import JobExecution, SkippedRecord, StepExecution
from jobs.operations import bulk, control
from jobs.operations.launch import launch
from jobs.operations.reports import report
from jobs.testing import run_execution, run_job
from jobs.writers import CompositeWriter, ModelWriter
from tests.support.defining import OPERATOR, at_once, deploy, refusal_of, trace, traces
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)

KEYS = [1, 2, 3, 4]


@pytest.fixture
def down():
    """The days whose fetch fails."""
    return set()


@pytest.fixture
def prices(down):
    """Deploys a job that sets the rows `KEYS` to its day: on odd days from the first, on even days from the last."""

    def define(writer=lambda: ModelWriter(Row, key="id"), step=(), bad=(), **keywords):
        class Prices(Job):
            day: int
            region: str = "north"

            @tasklet()
            def fetch(self):
                assert self.day not in down

            @chunked(size=2, skip=Skip(limit=9), **dict(step))
            def load(self):
                keys = [key for key in KEYS[:: 1 if self.day % 2 else -1] if self.partition in (None, key % 2)]
                records = [{"id": key, "number": -1 if key in bad else self.day} for key in keys]
                return Pipeline(reader=records, writer=writer())

        return deploy(Prices, **keywords)

    return define


def days():
    return list(Row.objects.order_by("id").values_list("number", flat=True))


def save(records):
    for record in records:
        Row(**record).save()


def start(day, **values):
    return launch(OPERATOR, "load", {"day": day, **values}, inline=True)


def remedies(refusal):
    return [remedy.action for conflict in refusal.conflicts for remedy in conflict.remedies]


def work_off():
    """Run what is live, the newest first, so that only waiting can keep the order."""
    while live := list(JobExecution.objects.live().order_by("-id")):
        for execution in live:
            run_execution(execution)


@pytest.fixture(autouse=True)
def _no_broker(monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)


SHAPES = [{}, {"step": {"partitions": lambda _: [0, 1]}}, {"writer": lambda: save}]
SHAPE_NAMES = ["plain", "partitioned", "function"]


@pytest.mark.parametrize("shape", SHAPES, ids=SHAPE_NAMES)
def test_a_run_that_failed_before_its_update_cannot_overwrite_a_later_one(prices, down, shape):
    down.add(1)
    monday = run_job(prices(**shape), {"day": 1})
    tuesday = run_job("load", {"day": 2})
    down.clear()

    refusal = refusal_of(monday.restart)

    assert (refusal.code, refusal.execution, days()) == ("stale", tuesday.execution, [2] * 4)
    assert (monday.restart(waive=["stale"]).status, days()) == ("COMPLETED", [1] * 4)


@pytest.mark.parametrize("shape", SHAPES, ids=SHAPE_NAMES)
def test_a_later_run_waits_with_no_worker_until_the_earlier_one_is_past_the_step(prices, shape):
    prices(**shape)
    monday, tuesday = start(1), start(2)

    run_execution(tuesday)
    waiting = StepExecution.objects.get(execution=tuesday, name="load")
    assert (waiting.status, waiting.token, days()) == ("WAITING", None, [])
    assert report(OPERATOR, tuesday).headline == f"Waiting until #{monday.pk}, an earlier run, has got past load."

    run_execution(monday)
    waiting.refresh_from_db()
    assert (waiting.status, run_execution(tuesday).status, days()) == ("QUEUED", "COMPLETED", [2] * 4)


def test_runs_that_start_at_once_end_with_the_last_ones_values(prices):
    prices()
    executions = [start(day) for day in range(1, 7)]

    at_once([partial(run_execution, execution) for execution in reversed(executions)])
    work_off()

    assert (set(JobExecution.objects.values_list("status", flat=True)), days()) == ({"COMPLETED"}, [6] * 4)


def test_a_waiting_run_goes_on_when_the_earlier_one_fails_and_can_be_stopped(prices, down):
    prices()
    down.add(1)
    monday, tuesday, wednesday = start(1), start(2), start(3)
    run_execution(tuesday), run_execution(wednesday)

    control.stop(OPERATOR, tuesday)
    assert (tuesday.status, run_execution(wednesday).status) == ("STOPPED", "RUNNING")
    run_execution(monday)
    assert (run_execution(wednesday).status, days()) == ("COMPLETED", [3] * 4)


def test_the_scheduler_queues_a_step_whose_earlier_run_ended_without_telling_it(prices):
    prices()
    monday, tuesday = start(1), start(2)
    run_execution(tuesday)
    monday.steps.update(status="STOPPED")
    JobExecution.objects.filter(pk=monday.pk).update(status="STOPPED", ended_at=monday.created_at)

    recovery.sweep()

    assert tuesday.steps.get(name="load").status == "QUEUED"


@pytest.mark.parametrize("free", [{"independent": True}, {"step": {"updates": False}, "writer": lambda: save}])
def test_runs_that_are_declared_not_to_meet_neither_wait_nor_are_held(prices, free):
    old = run_job(prices(**free), {"day": 1}, stop_after=1)
    start(2)

    assert run_job("load", {"day": 3}).status == old.restart().status == "COMPLETED"


def test_a_step_that_only_inserts_does_not_wait(prices):
    prices(lambda: ModelWriter(Row, fields=["number"]))
    start(1)

    assert run_job("load", {"day": 2}).status == "COMPLETED"


def test_a_tasklet_that_says_it_updates_takes_its_turn():
    class Merge(Job):
        day: int

        @tasklet(updates=True)
        def merge(self):
            trace(str(self.day))

    deploy(Merge)
    start(1), start(2)
    work_off()

    assert traces() == ["1", "2"]


def test_ordered_by_goes_by_the_value_among_runs_with_the_same_other_values(prices):
    prices(ordered_by="day")
    start(10), start(9)
    work_off()
    assert days() == [10] * 4

    assert refusal_of(run_job, "load", {"day": 2}).code == "stale"
    assert run_job("load", {"day": 2, "region": "south"}).status == "COMPLETED"


def test_runs_from_before_ordered_by_was_declared_take_their_places_by_it(prices):
    run_job(prices(), {"day": 5})

    assert refusal_of(run_job, prices(ordered_by="day"), {"day": 3}).code == "stale"


def test_runs_do_not_wait_for_each_other_if_ordered_by_is_declared_while_one_waits(prices):
    prices()
    tenth, ninth = start(10), start(9)
    run_execution(ninth)
    prices(ordered_by="day")

    for execution in (tenth, ninth, tenth):
        run_execution(execution)

    assert (list(JobExecution.objects.live()), days()) == ([], [10] * 4)


def test_a_step_is_held_as_it_starts_if_nothing_could_tell_before(prices):
    run_job(prices(lambda: ModelWriter(Row, fields=["number"]), ordered_by="day"), {"day": 5})

    run = run_job(prices(ordered_by="day"), {"day": 3})

    assert (run.status, run.steps["load"].read) == ("FAILED", 0)
    assert "would bring back older values" in report(OPERATOR, run.execution).headline


@pytest.mark.parametrize("shape", SHAPES[:2], ids=SHAPE_NAMES[:2])
def test_an_older_run_can_go_first_with_the_later_ones_run_again_after_it(prices, shape):
    prices(bad=[3], **shape)
    monday = run_job("load", {"day": 1}, stop_after=1)
    run_job("load", {"day": 2})
    wednesday = run_job("load", {"day": 3}, stop_after=1)
    assert remedies(refusal_of(monday.restart)) == ["rerun_later", "waive", "abandon"]

    assert monday.restart(rerun_later=True).status == "COMPLETED"

    ended = JobExecution.objects.filter(pk__gt=wednesday.execution.pk).order_by("ended_at")
    assert [(each.parameters["day"], each.status) for each in ended] == [(day, "COMPLETED") for day in (1, 2, 3)]
    assert (days(), SkippedRecord.objects.open().count()) == ([3] * 3, 3)


def test_an_older_day_can_be_launched_with_the_later_ones_run_again(prices):
    run_job(prices(ordered_by="day"), {"day": 5})

    run_job("load", {"day": 3}, rerun_later=True)

    assert (JobExecution.objects.filter(status="COMPLETED").count(), days()) == (3, [5] * 4)


def appending():
    return CompositeWriter(ModelWriter(Row, key="id"), ModelWriter(Row, fields=["number"]))


@pytest.mark.parametrize("writer", [lambda: save, appending], ids=["function", "appending"])
def test_later_runs_are_not_run_again_if_that_might_double_records(prices, down, writer):
    down.add(1)
    monday = run_job(prices(writer), {"day": 1})
    run_job("load", {"day": 2})

    refusal = refusal_of(monday.restart, rerun_later=True)

    assert ("might do its work twice" in str(refusal), remedies(refusal)) == (True, ["waive", "abandon"])


@pytest.mark.parametrize("committed", [0, 1])
def test_restart_all_runs_them_in_order_and_ends_with_the_newest_values(prices, committed):
    for day in (1, 2, 3, 4):
        run_job(prices(), {"day": day}, crash_after=committed)

    outcome = bulk.apply(OPERATOR, "restart", JobExecution.objects.all())
    work_off()

    assert (outcome.done, outcome.refused, days()) == (4, [], [4] * 4)
    assert not JobExecution.objects.filter(is_latest=True).exclude(status="COMPLETED")


def test_restart_all_does_not_run_a_completed_run_again_unasked(prices):
    run_job(prices(), {"day": 1}, crash_after=1)
    run_job("load", {"day": 2})

    outcome = bulk.apply(OPERATOR, "restart", JobExecution.objects.all())

    assert ([refusal.code for _, refusal in outcome.refused], days()) == (["stale"], [2] * 4)


@pytest.mark.parametrize(
    ("keywords", "mistake"),
    [({"ordered_by": "dya"}, "not a parameter"), ({"ordered_by": "day", "independent": True}, "both ordered_by and")],
)
def test_a_mistake_in_the_order_is_named(prices, keywords, mistake):
    prices(**keywords)

    assert mistake in str(registry.survey()[1][0])
