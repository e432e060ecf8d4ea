import errno
from functools import partial

import pytest
from django.db import connection

from batchadmin.local.backend.base import DatabaseWrapper
from jobs import Job, Skip, tasklet
from jobs.models import AuditEntry, Failure, JobExecution
from jobs.operations import control, failures
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import Forbidden, Refusal
from jobs.testing import run_execution, run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Fuse, at_once, numbers
from tests.support.repairing import loader, member
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def outage():
    fuse = Fuse(error=ConnectionError)

    class Call(Job):
        day: int

        @tasklet()
        def call(self):
            fuse() if self.day else {}[self.day]

    class Open(Call, name="open"):
        pass

    class Once(Call, name="once", restartable=False):
        pass

    class Payroll(Call, name="payroll", groups=["Finance"]):
        pass

    return fuse


def fail(job, *days):
    return [run_job(job, {"day": day}).execution for day in days]


def groups(actor=OPERATOR):
    return failures.groups_of(failures.visible_failures(actor), 10)[0]


@pytest.fixture(autouse=True)
def _no_broker(monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)


def run_the_queued():
    return [run_execution(execution).status for execution in JobExecution.objects.live()]


def cause():
    return Failure.objects.filter(error_class="ConnectionError").latest("id").fingerprint


def test_failures_with_one_cause_make_one_group_across_jobs(outage):
    first, *_ = fail("open", 1, 2, 0) + fail("payroll", 3)
    control.abandon(OPERATOR, first)

    outages, bugs = groups()

    assert (outages.executions, outages.unresolved, outages.jobs) == (3, 2, ["open", "payroll"])
    assert (outages.first_seen, bugs.newest.error_class) == (first.failures.get().occurred_at, "KeyError")


def test_an_acknowledgement_covers_the_failures_that_were_seen_and_no_later_one(outage):
    fail("open", 1, 2)
    seen = Failure.objects.latest("id").pk
    fail("open", 3)

    for _ in range(2):
        assert failures.acknowledge(OPERATOR, cause(), " The bank is down. ", up_to=seen) == 2

    (group,) = groups()
    assert (group.unacknowledged, group.acknowledgement.note) == (1, "The bank is down.")
    assert AuditEntry.objects.get(action="acknowledge").detail.endswith("in 2 executions. The bank is down.")


def test_a_group_is_restarted_but_for_those_that_are_refused(outage):
    fail("open", 1, 2, 0)
    (once,) = fail("once", 1)
    outage.mend()

    outcome = failures.restart_group(OPERATOR, cause())

    assert (outcome.done, run_the_queued()) == (2, ["COMPLETED"] * 2)
    assert [(execution, why.code) for execution, why in outcome.refused] == [(once, "not_restartable")]


def test_a_repeated_request_restarts_nothing_twice_even_if_it_has_failed_again(outage):
    fail("open", 1, 2, 3)
    request = partial(failures.restart_group, OPERATOR, cause(), up_to=Failure.objects.latest("id").pk)

    at_once([request] * 2)
    run_the_queued()

    with pytest.raises(Refusal, match="No execution is still waiting"):
        request()
    assert sorted(JobExecution.objects.values_list("attempt", flat=True)) == [1, 1, 1, 2, 2, 2]


def test_runs_that_update_one_table_take_their_turns_so_that_the_newest_values_stay(csv_file):
    fuse = Fuse(error=ConnectionError)
    keyed = lambda line: fuse() or {"id": 1, "number": line.number}  # noqa: E731
    job = loader(processor=keyed, writer=lambda _: ModelWriter(Row, key="id"))
    for number in (1, 2):
        run_job(job, {"source": csv_file([number], f"{number}.csv")})
    fuse.mend()

    assert failures.restart_group(OPERATOR, cause()).done == 2
    older, newer = JobExecution.objects.live().order_by("id")
    assert [run_execution(each).status for each in (newer, older, newer)] == ["RUNNING", "COMPLETED", "COMPLETED"]

    assert numbers() == [2]


def test_hidden_jobs_are_left_out_and_a_viewer_can_only_look(outage):
    fail("open", 1)
    (hidden,) = fail("payroll", 1)
    viewer, outsider = member("vi", "Viewer"), member("out", "Operator")

    for action in (partial(failures.acknowledge, note=""), failures.restart_group):
        with pytest.raises(Forbidden):
            action(viewer, cause())

    assert [group.jobs for group in groups(viewer)] == [["open"]]
    assert failures.acknowledge(outsider, cause(), "") == 1
    assert failures.restart_group(outsider, cause()).done == 1
    assert (hidden.failures.get().acknowledged_at, hidden.instance.executions.count()) == (None, 1)


def test_a_note_that_was_not_seen_is_never_erased(outage):
    fail("open", 1, 2)
    day, night = member("day", "Operator"), member("night", "Operator")
    failures.acknowledge(day, cause(), "The bank knows", version=0)

    with pytest.raises(Colliding, match='day has changed the note to "The bank knows"'):
        failures.acknowledge(night, cause(), "Back at 3", version=0)
    failures.acknowledge(night, cause(), "", version=0)
    failures.acknowledge(night, cause(), None)
    assert set(Failure.objects.values_list("acknowledged_by", "note")) == {("day", "The bank knows")}

    failures.acknowledge(night, cause(), "Back at 3", version=groups()[0].version)
    assert set(Failure.objects.values_list("acknowledged_by", "note")) == {("night", "Back at 3")}


def test_a_note_from_a_page_that_lacks_the_newest_failure_is_still_the_causes_note(outage):
    fail("open", 1)
    first = groups()[0].newest.pk
    fail("open", 2)
    failures.acknowledge(OPERATOR, cause(), "The bank knows")
    fail("open", 3)

    failures.acknowledge(OPERATOR, cause(), "Back at 3", up_to=first, version=1)

    assert [(group.acknowledgement.note, group.unacknowledged) for group in groups()] == [("Back at 3", 1)]


def test_a_cause_does_not_name_our_own_database_backend_or_storage(csv_file):
    def connect(_):
        DatabaseWrapper(None)

    run_job(loader(processor=connect), {"source": csv_file([1])})

    assert groups()[0].newest.cause == "AttributeError in connect (test_failures.py)"


def test_errors_from_the_writer_have_the_databases_own_class_as_their_cause(csv_file):
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE FUNCTION outage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            " RAISE 'no' USING ERRCODE = NEW.text; END $$;"
            "CREATE TRIGGER outage BEFORE INSERT ON testapp_row FOR EACH ROW EXECUTE FUNCTION outage()"
        )
        try:
            for number, state in enumerate(["53100", "55P03", "53100"]):
                run_job(loader(name=f"load_{number}"), {"source": csv_file([f"1,{state}"])})
        finally:
            cursor.execute("DROP FUNCTION outage CASCADE")

    assert {group.newest.cause: group.executions for group in groups()} == {
        "Database error DiskFull": 2,
        "Database error LockNotAvailable": 1,
    }


def test_a_cause_names_the_jobs_own_code_or_else_its_step(csv_file):
    def full(_):
        raise OSError(errno.ENOSPC, "No space")

    for name, options in {"a": {"processor": full}, "b": {"processor": len}, "c": {"processor": len}}.items():
        run_job(loader(name=name, **options), {"source": csv_file([1])})

    assert sorted(group.newest.cause for group in groups()) == [
        "OSError ENOSPC in full (test_failures.py)",
        "TypeError in the step load of b",
        "TypeError in the step load of c",
    ]


def test_runs_over_the_skip_limit_have_one_cause_and_are_restarted_with_a_higher_one(csv_file):
    job = loader(skip=Skip(limit=1))
    for number, last in enumerate(["y,t", "-1,t", "1,2,3"]):
        run_job(job, {"source": csv_file([number, "x,t", last], f"{number}.csv")})

    (group,) = groups()
    assert (group.newest.cause, group.executions) == (
        "More bad records than the skip limit in the step load of load",
        3,
    )
    assert failures.restart_group(OPERATOR, group.newest.fingerprint, skip_limit=2).done == 3
    assert run_the_queued() == ["COMPLETED"] * 3
