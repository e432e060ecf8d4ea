from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now

from jobs import BadRecord, Job, Pipeline, Skip, chunked, param
from jobs.alerts import alerts, outbox
from jobs.alerts.receivers import Address
from jobs.models import Alert, AlertMessage, Delivery, JobExecution, StepExecution
from jobs.operations import failures
from jobs.operations.launch import launch
from jobs.scheduling import schedules
from jobs.testing import run_job
from tests.console.support import document, signed_in, texts, words
from tests.scheduling.support import send, wait_out_the_backoff
from tests.support.defining import OPERATOR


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


@pytest.mark.parametrize(("fault", "title"), [("bug", "failed"), ("bad", "completed with skips")])
def test_an_alert_links_to_the_run_and_holds_no_record_value_or_secret(receiver, fault, title):
    execution = run_job("nightly", {"fault": fault}).execution
    send()
    send()

    (message,) = receiver.messages
    assert message["title"] == f"{execution} {title}"
    assert message["message"].endswith(f"https://batch.example/executions/{execution.pk}/")
    stored = str([message, *Alert.objects.values(), *AlertMessage.objects.values(), *Delivery.objects.values()])
    assert not any(word in stored for word in ("private-value", "s3cret", "hook-token"))


def test_repeats_of_one_cause_are_folded_and_counted_an_hour_later(receiver):
    for fault in ("bug", "bug", "other", "bug"):
        run_job("nightly", {"fault": fault})
        send()
    assert len(receiver.messages) == 2

    Alert.objects.update(notified_at=F("notified_at") - timedelta(minutes=61))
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
    assert (receiver.messages, len(outbox.failing())) == ([], 1)

    wait_out_the_backoff()
    send()

    assert receiver.titles == [f"{failed.execution} failed", "nightly has recovered"]
    assert not outbox.failing()


def test_a_crash_while_raising_or_sending_loses_no_alert(receiver, monkeypatch):
    run_job("nightly", {"fault": "bug"})
    for owner, name in ((outbox, "post"), (Address, "send")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *_: pytest.fail("crash"))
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
    assert "does not understand its URL" in outbox.failing()[0].error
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


def alerts_page():
    """Each message's row, the oldest first."""
    return texts(signed_in("Viewer").get("/alerts/"), "//li[starts-with(@id, 'message-')]")[::-1]


def test_a_repeat_that_was_never_sent_is_not_shown_as_delivered(receiver):
    first, second = (run_job("nightly", {"fault": "bug"}).execution for _ in range(2))
    send()
    assert f"1 repeat: {second} failed · just now Not sent yet." in alerts_page()[0]

    run_job("nightly")
    send()

    failure, recovery = alerts_page()
    sent, repeat = failure.split("1 repeat: ")
    assert (f"{first} failed" in sent, "delivered" in sent) == (True, True)
    assert repeat == f"{second} failed · just now Not sent. The alert ended before its next message."
    assert receiver.titles == [f"{first} failed", "nightly has recovered"]
    assert "The job had failed 2 times." in recovery


def test_each_message_of_one_alert_has_its_own_state(receiver):
    first, second = (run_job("nightly", {"fault": "bug"}).execution for _ in range(2))
    send()
    receiver.status = 500
    Alert.objects.update(notified_at=F("notified_at") - timedelta(minutes=61))
    send()

    older, newer = alerts_page()
    assert (f"{first} failed" in older, "delivered" in older, "repeat" in older) == (True, True, False)
    assert (f"{second} failed" in newer, "delivered" in newer, "failed 1 time" in newer) == (True, False, True)
    listed = signed_in("Viewer").get("/api/v1/alerts/messages").json()["items"]
    assert [each["deliveries"][0]["state"] for each in listed] == ["failing", "delivered"]


def test_the_overview_says_that_alerts_are_failing_until_one_arrives_or_the_receiver_is_removed(receiver, settings):
    def is_failing():
        return "Alerts are failing" in words(signed_in("Viewer").get("/"))

    receiver.status = 500
    alerts.send_test(OPERATOR)
    assert not is_failing()
    send()
    assert is_failing()

    settings.BATCHADMIN_ALERT_URLS = []
    assert (is_failing(), "no longer in the settings" in alerts_page()[0]) == (False, True)

    settings.BATCHADMIN_ALERT_URLS = [receiver.url]
    AlertMessage.objects.update(created_at=Now() - timedelta(days=4))
    outbox.give_up_on_the_old()
    assert (is_failing(), "given up" in alerts_page()[0]) == (True, True)

    receiver.status = 200
    alerts.send_test(OPERATOR)
    send()
    assert not is_failing()


def test_a_recovery_counts_only_the_failed_runs_that_the_overview_lists(receiver):
    acknowledged = run_job("nightly", {"fault": "other"}).execution
    failures.acknowledge(OPERATOR, acknowledged.failures.get().fingerprint, "Known.")
    run_job("nightly", {"fault": "bug"})
    run_job("nightly")
    send()

    assert "1 failed run still needs attention." in receiver.messages[-1]["message"]
    assert len(texts(signed_in("Viewer").get("/"), "//*[@id='attention']//a[starts-with(., 'nightly #')]")) == 1


def test_an_alert_stops_linking_to_a_schedule_that_is_deleted(receiver, scheduler):
    scheduler.set_clock(datetime(2026, 1, 1, tzinfo=UTC))
    schedule = schedules.create(OPERATOR, "nightly", "0 8 * * *")
    scheduler.tick(datetime(2026, 1, 2, 9, tzinfo=UTC))
    alerts.review()

    def links():
        return set(document(signed_in("Viewer").get("/alerts/")).xpath("//li[starts-with(@id, 'message-')]//a/@href"))

    assert links() == {f"/schedules/{schedule.pk}/"}
    schedules.delete(OPERATOR, schedule)
    send()

    assert (links(), "The schedule no longer exists" in alerts_page()[0]) == (set(), True)
    assert receiver.messages[0]["message"].endswith("https://batch.example/alerts/")
    assert not Alert.objects.get().is_open
