from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import IntegrityError

from jobs import InputFile, Job, Pipeline, Schedule, Trigger, chunked, param, tasklet
from jobs.definition import registry
from jobs.definition.errors import DefinitionError
from jobs.engine.claims import presence
from jobs.models import AuditEntry, Firing, JobExecution, Process, StoredSchedule
from jobs.operations.refusals import BadParameters, Forbidden, NotFound, Refusal
from jobs.scheduling import schedules, timetable
from jobs.testing import Run
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, at_once, numbers, trace, traces
from tests.testapp.models.engine import Row


def jan(day, hour=8, minute=0):
    return datetime(2026, 1, day, hour, minute, tzinfo=UTC)


def outcomes():
    return [(each.due_at.day, each.outcome, each.needs_attention) for each in Firing.objects.order_by("due_at")]


@pytest.fixture(autouse=True)
def report(scheduler):
    class Report(Job, name="report"):
        day: date | None
        server: str = "home"
        token: str = param(default="", secret=True)
        source: InputFile | None

        @tasklet()
        def note(self):
            trace(f"{self.day} {self.token}".strip())

    scheduler.set_clock(jan(1, 0))
    return Report


def daily(actor=OPERATOR, **options):
    return schedules.create(actor, "report", "0 8 * * *", **{"values": {"day": "{yesterday}"}, **options})


def test_each_time_fires_once_with_the_values_of_its_day(scheduler):
    daily()
    for moment in (jan(1, 7, 59), jan(1), jan(1, 8, 1), jan(2, 8, 4)):
        scheduler.tick(moment)

    assert traces() == ["2025-12-31", "2026-01-01"]
    with pytest.raises(IntegrityError):
        Firing.objects.create(schedule=scheduler.schedule_of("report"), due_at=jan(1), outcome="launched")


@pytest.mark.django_db(transaction=True)
def test_of_many_schedulers_at_once_one_fires(scheduler, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: None)
    daily(overlap=True)
    scheduler.set_clock(jan(1))

    assert at_once([lambda: timetable.fire_due("any")] * 6) == [None] * 6
    assert (Firing.objects.count(), JobExecution.objects.count()) == (1, 1)


def test_a_crash_after_the_launch_and_before_its_record_leaves_neither(scheduler, monkeypatch):
    daily()
    with monkeypatch.context() as patch:
        patch.setattr(Firing, "save", lambda _: pytest.fail("crash"))
        with pytest.raises(pytest.fail.Exception):
            scheduler.tick(jan(1))
    assert not JobExecution.objects.exists()

    scheduler.tick()

    assert traces() == ["2025-12-31"]


def test_each_firing_of_a_job_without_a_file_is_a_new_instance(scheduler):
    daily(values={"day": "2026-01-01"})
    scheduler.tick(jan(1))
    scheduler.tick(jan(2))

    assert traces() == ["2026-01-01"] * 2


def test_a_file_that_has_not_changed_is_not_loaded_again_and_one_that_is_absent_needs_attention(scheduler, drop):
    daily(values={"source": str(path := drop("rows.csv", [1]))})
    scheduler.tick(jan(1))
    scheduler.tick(jan(2))
    path.unlink()
    scheduler.tick(jan(3))

    assert outcomes() == [(1, "launched", False), (2, "passed_over", False), (3, "refused", True)]
    assert "No such file" in Firing.objects.latest("id").detail


def test_a_file_that_goes_back_to_an_older_content_needs_attention(scheduler, drop):
    daily(values={"source": str(drop("rows.csv", []))})
    for day, content in enumerate(([1], [2], [1]), 1):
        drop("rows.csv", content)
        scheduler.tick(jan(day))

    assert outcomes()[-1] == (3, "passed_over", True)


@pytest.mark.parametrize(("values", "needs_attention"), [({}, False), ({"day": "{today}"}, True)])
def test_a_firing_is_passed_over_while_the_previous_run_is_live(scheduler, values, needs_attention):
    daily(values=values)
    scheduler.tick(jan(1), run=False)
    scheduler.tick(jan(2), run=False)

    assert outcomes() == [(1, "launched", False), (2, "passed_over", needs_attention)]


def test_after_an_outage_missed_times_are_shown_and_run_oldest_first_with_their_own_values(scheduler):
    daily()
    scheduler.tick(jan(3, 9))
    assert (outcomes(), traces()) == ([(day, "missed", True) for day in (1, 2, 3)], [])

    second = Firing.objects.get(due_at=jan(2)).pk
    schedules.retry(OPERATOR, second)
    scheduler.work()

    assert traces() == ["2025-12-31", "2026-01-01"]
    with pytest.raises(Refusal, match="cannot be tried again"):
        schedules.retry(OPERATOR, second)


def test_a_long_outage_is_one_row_that_counts_the_times(scheduler):
    schedules.create(OPERATOR, "report", "* * * * *")
    scheduler.tick(jan(2, 0))

    assert list(Firing.objects.order_by("id").values_list("outcome", "times")) == [("missed", 1439), ("launched", 1)]


def test_a_schedule_that_catches_up_runs_its_missed_times_in_order_and_one_at_a_time(scheduler):
    daily(catch_up=True)
    scheduler.tick(jan(3, 9), run=False)
    scheduler.tick(run=False)
    assert JobExecution.objects.count() == 1

    for _ in range(4):
        scheduler.tick()

    assert traces() == ["2025-12-31", "2026-01-01", "2026-01-02"]


def test_resuming_or_editing_fires_nothing(scheduler):
    schedule = schedules.pause(OPERATOR, daily(catch_up=True))
    scheduler.tick(jan(5, 8, 1))
    schedules.resume(OPERATOR, schedule)
    scheduler.tick()
    schedule = schedules.edit(OPERATOR, schedule, cron="1 8 * * *")
    scheduler.tick()

    assert (outcomes(), schedule.next_at) == ([], jan(6, 8, 1))
    actions = ["create schedule", "pause schedule", "resume schedule", "edit schedule"]
    assert list(AuditEntry.objects.order_by("id").values_list("action", flat=True)) == actions


def test_run_now_keeps_the_next_time_and_a_repeated_request_launches_once(scheduler):
    schedule = daily()
    first = schedules.run_now(OPERATOR, schedule, request_key="k")

    assert schedules.run_now(OPERATOR, schedule, request_key="k") == first
    assert scheduler.schedule_of("report").next_at == jan(1)
    with pytest.raises(Refusal, match="has not ended"):
        schedules.run_now(OPERATOR, schedule)


def test_mistakes_are_refused_field_by_field():
    with pytest.raises(BadParameters) as refused:
        schedules.create(OPERATOR, "report", "0 25 * * *", values={"day": "soon", "dya": "1", "source": "upload:1"})
    assert refused.value.errors.keys() == {"cron", "values.day", "values.dya", "values.source"}
    with pytest.raises(BadParameters, match=r"(?s)time zone.*\{yesterdy\} is not a placeholder"):
        daily(values={"day": "{yesterdy}"}, time_zone="Mars/Olympus")


def test_a_secret_reaches_the_job_and_is_stored_and_shown_nowhere(scheduler):
    schedule = daily(values={"token": "s3cret{today}"})
    schedule = schedules.edit(OPERATOR, schedule, values=schedules.document(schedule)["values"], name="nightly")
    scheduler.tick(jan(1))

    assert traces() == ["None s3cret{today}"]
    everything = [model.objects.values() for model in (StoredSchedule, Firing, AuditEntry, JobExecution)]
    assert "s3cret" not in str([*map(list, everything), schedules.document(schedule)])


def test_nobody_can_send_anothers_secret_elsewhere_by_editing(member):
    schedule = daily(member("first", "Operator"), values={"token": "s3cret"})
    second = member("second", "Operator")

    with pytest.raises(BadParameters, match="Enter token again"):
        schedules.edit(second, schedule, values={"server": "elsewhere"})
    schedules.edit(second, schedule, cron="@daily")
    with pytest.raises(BadParameters, match="Enter token again"):
        schedules.edit(second, schedule, values={"server": "elsewhere"})


def test_a_schedule_reaches_no_path_that_its_author_could_not(scheduler, member, inbox, csv_file):
    author, outside = member("author", "Operator"), csv_file([1])
    for path in (str(outside), "../rows.csv"):
        with pytest.raises(BadParameters, match="input folders"):
            daily(author, values={"source": path})

    daily(author, values={"source": "later.csv"})
    (inbox / "later.csv").symlink_to(outside)
    scheduler.tick(jan(1))

    assert "input folders" in Firing.objects.get(outcome="refused").detail


@pytest.mark.parametrize("leave", [lambda user: user.delete(), lambda user: user.groups.clear()])
def test_a_schedule_whose_author_may_no_longer_launch_is_refused(scheduler, member, leave):
    daily(author := member("author", "Operator"))
    leave(author.user)
    scheduler.tick(jan(1))

    assert (outcomes(), traces()) == ([(1, "refused", True)], [])


def test_schedules_follow_the_permissions_and_the_groups_of_their_jobs(member):
    class Payroll(Job, name="payroll", groups=["Finance"]):
        @tasklet()
        def pay(self): ...

    hidden = schedules.create(OPERATOR, "payroll", "@daily")
    outsider, viewer = member("outsider", "Operator"), member("viewer", "Viewer", "Finance")

    assert not schedules.visible_schedules(outsider).exists()
    with pytest.raises(NotFound):
        schedules.create(outsider, "payroll", "@daily")
    for act in (schedules.pause, schedules.run_now, schedules.delete, schedules.edit, schedules.acknowledge):
        with pytest.raises(NotFound):
            act(outsider, hidden)
        with pytest.raises(Forbidden):
            act(viewer, hidden)


def test_a_declared_schedule_fires_with_its_functions_and_cannot_be_edited(scheduler, report):
    values = {"day": lambda at: at.date() - timedelta(days=7), "token": "s3cret"}
    report.schedules = [Schedule("0 9 * * *", values=values, time_zone="Europe/Paris")]
    scheduler.tick()
    scheduler.tick(jan(1))

    assert traces() == ["2025-12-25 s3cret"]
    assert "s3cret" not in str(scheduler.schedule_of("report").values)
    with pytest.raises(Refusal, match="stands in the code"):
        schedules.delete(OPERATOR, scheduler.schedule_of("report"))


def test_an_operators_pause_outlives_a_change_of_the_code_and_a_rollback(scheduler, report):
    report.schedules = [Schedule("0 8 * * *")]
    scheduler.tick()
    schedules.pause(OPERATOR, scheduler.schedule_of("report"))
    report.schedules = []
    scheduler.tick()
    assert not schedules.visible_schedules(OPERATOR).filter(job_name="report").exists()

    report.schedules = [Schedule("0 9 * * *")]
    scheduler.tick()

    schedule = schedules.visible_schedules(OPERATOR).get(job_name="report")
    assert (schedule.cron, schedule.paused, schedule.next_at) == ("0 9 * * *", True, None)


def test_a_scheduler_with_other_code_takes_a_schedule_over_only_when_its_keeper_is_gone(scheduler, report):
    presence.report("old", Process.Kind.SCHEDULER)
    report.schedules = [Schedule("0 8 * * *", values={"day": "2001-01-01"})]
    scheduler.tick(name="old")

    for declared in ([], [Schedule("0 8 * * *", values={"day": "2002-02-02"})]):
        report.schedules = declared
        scheduler.tick(jan(1), name="new")
        assert (scheduler.schedule_of("report").retired_at, traces()) == (None, [])

    presence.leave("old")
    scheduler.tick(name="new")
    assert traces() == ["2002-02-02"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"schedules": Schedule("@daily")}, "must be a list"),
        ({"schedules": [Schedule("0 8 * *")]}, "not a cron line"),
        ({"schedules": [Schedule("@daily"), Schedule("@hourly")]}, "have one name"),
        ({"schedules": [Schedule("@daily", values={"dya": 1})]}, "no parameter dya"),
        ({"schedules": [Schedule("@daily", values={"day": "{then}"})]}, "not a placeholder"),
        ({"triggers": [Trigger("../*.csv")]}, "within the input folders"),
        ({"triggers": [Trigger("*.csv", parameter="day")]}, "which parameter gets the file"),
        ({"overdue_after": 60}, "must be a timedelta"),
    ],
)
def test_a_mistake_in_a_declaration_names_the_job_and_the_cure(report, declared, message):
    for name, value in declared.items():
        setattr(report, name, value)

    with pytest.raises(DefinitionError, match=f"The job report .*{message}"):
        registry.find("report")


def test_a_schedule_that_cannot_be_read_here_keeps_no_other_from_firing(scheduler):
    StoredSchedule.objects.filter(pk=daily().pk).update(time_zone="Unknown/Here", next_at=jan(1, 7))
    daily()
    scheduler.tick(jan(1))

    assert traces() == ["2025-12-31"]


def test_a_scheduler_that_lacks_a_job_leaves_its_schedule_to_the_others_for_a_while(scheduler):
    StoredSchedule.objects.filter(pk=daily().pk).update(job_name="newly_deployed")
    scheduler.tick(jan(1))
    assert outcomes() == []

    scheduler.tick(jan(1, 8, 6))
    assert outcomes() == [(1, "missed", True)]


def nightly_prices():
    class Prices(Job, name="prices"):
        day: str
        schedules = [Schedule("0 0 * * *", values={"day": "{today:%d}"})]

        @chunked()
        def load(self):
            return Pipeline(reader=[{"id": 1, "number": int(self.day)}], writer=ModelWriter(Row, key="id"))


def test_missed_firings_of_a_job_that_updates_rows_end_with_the_newest_values(scheduler):
    nightly_prices()
    scheduler.tick(jan(1, 9))
    scheduler.tick(jan(4, 9))
    missed = Firing.objects.filter(job_name="prices", needs_attention=True)
    assert missed.count() == 3

    while newest := missed.order_by("id").last():
        schedules.retry(OPERATOR, newest.pk)
        scheduler.work()

    assert (numbers(), JobExecution.objects.filter(job_name="prices", status="COMPLETED").count()) == ([4], 3)


def test_a_missed_firing_that_is_older_than_a_completed_one_is_held(scheduler):
    nightly_prices()
    scheduler.tick(jan(1, 9))
    scheduler.tick(jan(4, 0))
    schedules.retry(OPERATOR, Firing.objects.get(job_name="prices", due_at=jan(3, 0)).pk)
    scheduler.work()
    oldest, _ = JobExecution.objects.filter(status="FAILED").order_by("id")
    assert numbers() == [4]

    Run(oldest).restart(rerun_later=True)

    latest = JobExecution.objects.filter(job_name="prices", is_latest=True)
    assert (numbers(), list(latest.values_list("status", flat=True))) == ([4], ["COMPLETED"] * 4)
