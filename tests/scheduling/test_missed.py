"""Each time that a schedule was due is accounted for, and can be run once."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs import Job, Schedule, tasklet
from jobs.models import Firing, JobExecution
from jobs.operations import retention
from jobs.operations.refusals import Refusal
from jobs.scheduling import schedules, timetable
from tests.console.support import document, signed_in, texts, words
from tests.scheduling.support import send
from tests.support.defining import OPERATOR, at_once, trace, traces

START = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def report(scheduler):
    class Report(Job, name="report"):
        period: str = ""

        @tasklet()
        def note(self):
            trace(self.period)

    scheduler.set_clock(START)
    return Report


def hourly(**options):
    return schedules.create(OPERATOR, "report", "@hourly", values={"period": "{now:%d %H}"}, **options)


def after(hours):
    """Too late for the last of them to be fired."""
    return START + (hours + 0.5) * HOUR


def periods(first, last):
    return [f"{START + hour * HOUR:%d %H}" for hour in range(first, last + 1)]


def run_what_waits(scheduler):
    for _ in range(200):
        if not Firing.objects.filter(outcome="waiting").exists():
            return
        scheduler.tick()


def press_run(client, page="/"):
    """The first button that runs firings."""
    first, *_ = document(client.get(page)).xpath("//form[.//button[starts-with(., 'Run all')]]/@action")
    return client.post(first, follow=True)


def test_44_missed_firings_run_oldest_first_each_once_and_a_new_time_waits_behind_them(scheduler, receiver):
    hourly()
    scheduler.tick(after(44))
    send()
    client = signed_in("Operator")
    assert receiver.titles == ["report: 44 runs were missed"]
    assert "Run all 44…" in words(client.get("/"))

    assert "44 firings wait to run. The next is that of Thu 1 Jan" in words(press_run(client))
    scheduler.tick(run=False)
    scheduler.tick(START + 45 * HOUR, run=False)
    assert JobExecution.objects.count() == 1
    run_what_waits(scheduler)

    assert traces() == periods(1, 45)
    assert not Firing.objects.exclude(outcome="launched", times=1).exists()


@pytest.mark.django_db(transaction=True)
def test_two_operators_and_several_schedulers_at_once_run_each_firing_once(scheduler, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: None)
    hourly(overlap=True)
    scheduler.tick(after(32))
    number = Firing.objects.get().pk

    answers = at_once([lambda: schedules.retry(OPERATOR, number)] * 2)
    for _ in range(32):
        at_once([lambda: timetable.fire_due("any")] * 2)

    assert sorted(isinstance(answer, Refusal) for answer in answers) == [False, True]
    assert [run.parameters["period"] for run in JobExecution.objects.order_by("id")] == periods(1, 32)


def test_a_months_outage_of_a_minutely_schedule_takes_a_few_rows_and_queries(scheduler):
    schedules.create(OPERATOR, "report", "* * * * *", values={"period": "{now:%d %H:%M}"})
    scheduler.set_clock(START + timedelta(days=31))
    with CaptureQueriesContext(connection) as queries:
        timetable.fire_due("any")
        schedules.retry(OPERATOR, Firing.objects.get(times=44_639).pk)
    scheduler.work()
    scheduler.tick()
    scheduler.tick()

    assert len(queries) < 100
    assert traces() == ["01 00:00", "01 00:01", "01 00:02"]
    assert sorted(Firing.objects.values_list("times", flat=True)) == [1, 1, 1, 44_637]


def test_an_outage_longer_than_one_row_holds_loses_no_time(scheduler, monkeypatch):
    monkeypatch.setattr(timetable, "MOST_TIMES_A_ROUND", 40)
    schedule = hourly()
    scheduler.set_clock(after(85))

    schedules.pause(OPERATOR, schedule)

    assert list(Firing.objects.order_by("due_at").values_list("times", flat=True)) == [40, 40, 1, 1, 1, 1, 1]


def test_the_console_runs_an_earlier_series_first_and_the_api_only_when_asked(scheduler):
    hourly()
    scheduler.tick(after(32))
    scheduler.tick(after(34))
    client = signed_in("Operator")
    first_single = Firing.objects.get(due_at=START + 33 * HOUR)

    assert client.post(f"/api/v1/firings/{first_single.pk}/retry").json()["execution"]["status"] == "QUEUED"
    scheduler.work()
    assert "Run all 33…" in words(client.get("/"))
    press_run(client)
    run_what_waits(scheduler)

    assert traces() == periods(33, 33) + periods(1, 32) + periods(34, 34)


def test_waiting_firings_rest_in_a_pause_outlive_pruning_and_can_be_cancelled_and_run_again(scheduler):
    schedule, client = hourly(), signed_in("Operator")
    page = f"/schedules/{schedule.pk}/"
    scheduler.tick(after(33))
    press_run(client)
    scheduler.tick()
    schedules.pause(OPERATOR, schedule)
    scheduler.tick()
    retention.prune(OPERATOR, timedelta())
    assert "32 firings wait to run" in texts(client.get(page), "//*[@id='waiting']")[0]

    client.post(f"{page}change/", {"action": "cancel"})
    schedules.resume(OPERATOR, schedule)
    scheduler.tick()
    assert (traces(), "Run all 32…" in words(client.get(page))) == (periods(1, 1), True)

    press_run(client, page)
    run_what_waits(scheduler)
    assert traces() == periods(1, 33)


@pytest.mark.parametrize("hours", [3, 33])
@pytest.mark.parametrize("catch_up", [False, True])
@pytest.mark.parametrize("change", ["cron", "zone", "pause"])
def test_changing_a_schedule_during_an_outage_loses_none_of_its_times(scheduler, change, catch_up, hours):
    schedule = hourly(catch_up=catch_up)
    scheduler.set_clock(after(hours))
    if change == "pause":
        schedules.resume(OPERATOR, schedules.pause(OPERATOR, schedule))
    else:
        schedules.edit(OPERATOR, schedule, **{"cron": "@yearly"} if change == "cron" else {"time_zone": "Etc/UTC"})
    if not catch_up:
        scheduler.tick()
        assert traces() == []
        press_run(signed_in("Operator"))
        scheduler.work()
    run_what_waits(scheduler)

    assert traces() == periods(1, hours)


def test_a_deploy_that_changes_a_cron_line_loses_none_of_its_times(scheduler, report):
    report.schedules = [Schedule("@hourly")]
    scheduler.tick()
    report.schedules = [Schedule("@yearly")]
    scheduler.tick(after(2))

    assert list(Firing.objects.values_list("outcome", "needs_attention")) == [("missed", True)] * 2


@pytest.mark.parametrize(("has_scheduler", "catch_up"), [(True, False), (False, False), (False, True)])
def test_run_now_is_the_run_of_a_missed_firing_with_the_same_values(scheduler, has_scheduler, catch_up):
    schedule = schedules.create(OPERATOR, "report", "@monthly", values={"period": "{last_month}"}, catch_up=catch_up)
    scheduler.set_clock(datetime(2026, 2, 3, tzinfo=UTC))
    if has_scheduler:
        scheduler.tick()

    schedules.run_now(OPERATOR, schedule)
    scheduler.work()
    scheduler.tick()

    assert traces() == ["2026-01"]
    with pytest.raises(Refusal, match="cannot be tried again"):
        schedules.retry(OPERATOR, Firing.objects.get().pk)


@pytest.mark.parametrize(("layout", "left"), [("%d %H", 32), ("%d %H:%M", 33)])
def test_run_now_takes_the_last_time_of_a_series_only_if_its_values_are_the_same(scheduler, layout, left):
    schedule = schedules.create(OPERATOR, "report", "@hourly", values={"period": f"{{now:{layout}}}"})
    scheduler.tick(after(33))

    schedules.run_now(OPERATOR, schedule)

    missed = Firing.objects.get(outcome="missed")
    assert (missed.times, missed.last_due_at) == (left, START + left * HOUR)


def test_a_series_keeps_its_times_across_a_change_of_the_clocks(scheduler):
    scheduler.set_clock(datetime(2026, 3, 1, tzinfo=UTC))
    schedules.create(OPERATOR, "report", "30 2 * * *", values={"period": "{today}"}, time_zone="Europe/Paris")
    scheduler.tick(datetime(2026, 4, 1, 12, tzinfo=UTC))
    schedules.retry(OPERATOR, Firing.objects.get().pk)
    run_what_waits(scheduler)

    assert traces() == [f"2026-03-{day:02}" for day in range(1, 32)] + ["2026-04-01"]
