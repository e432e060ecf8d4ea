from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now

from jobs import BadRecord, Job, Pipeline, Skip, chunked, param
from jobs.models import Alert, Delivery, JobExecution, StepExecution
from jobs.operations.launch import launch
from jobs.operations.unattended import alerts, outbox, schedules
from jobs.testing import run_job
from tests.support.defining import OPERATOR
from tests.unattended.receiver import MailHandler, MockReceiver


@pytest.fixture(autouse=True)
def job(db):
    class Nightly(Job, name="nightly"):
        fault: str = param(default="", identifying=False)
        token: str = param(default="s3cret", secret=True)

        @chunked(skip=Skip(limit=5))
        def load(self):
            def process(record):
                if self.fault:
                    error = {"bug": KeyError, "other": ValueError, "bad": BadRecord}[self.fault]
                    raise error(f"{record} {self.token}")
                return record

            return Pipeline(reader=["private-value"], processor=process, writer=list.copy)

    return Nightly


def send():
    alerts.review()
    for each in outbox.receivers():
        outbox.deliver(each)


def wait_out_the_backoff():
    Delivery.objects.exclude(next_try_at=None).update(next_try_at=Now())


@pytest.mark.parametrize(("fault", "title"), [("bug", "failed"), ("bad", "completed with skips")])
def test_an_alert_links_to_the_run_and_holds_no_record_value_or_secret(receiver, fault, title):
    execution = run_job("nightly", {"fault": fault}).execution
    send()
    send()

    (message,) = receiver.messages
    assert message["title"] == f"{execution} {title}"
    assert message["message"].endswith(f"https://batch.example/executions/{execution.pk}/")
    stored = str([message, *Alert.objects.values(), *Delivery.objects.values()])
    assert not any(word in stored for word in ("private-value", "s3cret", "hook-token"))


def test_an_alert_goes_by_mail(settings):
    with MockReceiver(MailHandler) as server:
        settings.BATCHADMIN_ALERT_URLS = [f"mailto://{server.address}?from=batch@batch.example&to=ops@batch.example"]
        settings.BATCHADMIN_URL = "https://batch.example"
        execution = run_job("nightly", {"fault": "bug"}).execution
        send()

    (mail,) = server.messages
    assert (mail["To"], mail["Subject"]) == ("ops@batch.example", f"{execution} failed")
    assert f"https://batch.example/executions/{execution.pk}/" in mail.get_body().get_content()
    assert Delivery.objects.get().delivered_at


def test_repeats_of_one_cause_are_folded_and_counted_an_hour_later(receiver):
    for fault in ("bug", "bug", "other", "bug"):
        run_job("nightly", {"fault": fault})
        send()
    assert len(receiver.messages) == 2

    Alert.objects.update(told_at=F("told_at") - timedelta(minutes=61))
    send()
    send()

    assert ["happened 3 times" in message["message"] for message in receiver.messages] == [False, False, True]


def test_recovery_is_told_once_and_a_new_failure_after_it_at_once(receiver):
    failed = run_job("nightly", {"fault": "bug"})
    failed.restart({"fault": ""})
    run_job("nightly")
    again = run_job("nightly", {"fault": "bug"})
    send()

    assert receiver.titles == [f"{failed.execution} failed", "nightly has recovered", f"{again.execution} failed"]


def test_messages_wait_for_a_receiver_that_is_down_and_then_come_in_order(receiver):
    receiver.status = 503
    failed = run_job("nightly", {"fault": "bug"})
    run_job("nightly")
    send()
    receiver.status = 200
    send()
    assert (receiver.messages, alerts.undelivered(OPERATOR).count()) == ([], 1)

    wait_out_the_backoff()
    send()

    assert receiver.titles == [f"{failed.execution} failed", "nightly has recovered"]
    assert not alerts.undelivered(OPERATOR).exists()


def test_a_crash_while_raising_or_sending_loses_no_alert(receiver, monkeypatch):
    run_job("nightly", {"fault": "bug"})
    for place in ("post", "_send"):
        with monkeypatch.context() as patch:
            patch.setattr(outbox, place, lambda *_: pytest.fail("crash"))
            with pytest.raises(pytest.fail.Exception):
                send()

    wait_out_the_backoff()
    send()

    assert len(receiver.messages) == 1


def test_a_receiver_with_a_bad_url_says_so_and_keeps_nothing_from_the_others(receiver, settings, caplog):
    settings.BATCHADMIN_ALERT_URLS = ["nosuchservice://user:hunter2@127.0.0.1", receiver.url]
    alerts.send_test(OPERATOR)
    send()

    assert receiver.titles == ["A test alert"]
    assert "does not understand its URL" in alerts.undelivered(OPERATOR).get().error
    assert "hunter2" not in caplog.text


def test_runs_that_stay_queued_are_one_alert_and_then_a_recovery(receiver, scheduler):
    first, _ = launch(OPERATOR, "nightly"), launch(OPERATOR, "nightly")
    send()
    StepExecution.objects.update(queued_at=Now() - timedelta(minutes=16))
    send()
    send()
    scheduler.work()
    send()

    assert receiver.titles == [f"{first} is overdue", "nightly is no longer overdue"]
    assert "waited for a worker for over 15 min" in receiver.messages[0]["message"]


@pytest.mark.parametrize(("declared", "minutes"), [(None, 100), (timedelta(minutes=10), 10)])
def test_a_run_is_overdue_after_its_jobs_limit_or_else_twice_its_longest_run(receiver, job, declared, minutes):
    job.overdue_after = declared
    run_job("nightly")
    JobExecution.objects.update(created_at=F("ended_at") - timedelta(minutes=50))
    live = JobExecution.objects.filter(pk=launch(OPERATOR, "nightly").pk)
    for age, alerted in ((minutes - 1, 0), (minutes + 1, 1)):
        live.update(created_at=Now() - timedelta(minutes=age))
        send()
        assert len(receiver.messages) == alerted


def test_missed_firings_are_one_alert_and_the_next_launch_is_a_recovery(receiver, scheduler):
    scheduler.set_clock(datetime(2026, 1, 1, tzinfo=UTC))
    schedule = schedules.create(OPERATOR, "nightly", "0 8 * * *")
    scheduler.tick(datetime(2026, 1, 4, 8, tzinfo=UTC))
    send()

    assert receiver.titles == ["nightly: a run was missed", "nightly is launching again"]
    assert receiver.messages[0]["message"].endswith(f"/schedules/{schedule.pk}/")
