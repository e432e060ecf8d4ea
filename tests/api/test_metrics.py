from datetime import timedelta

from django.db.models.functions import Now
from prometheus_client.parser import text_string_to_metric_families

from jobs.engine.claims import presence


def scrape(who):
    families = text_string_to_metric_families(who.client.get("/metrics").content.decode())
    return {
        (sample.name.removeprefix("batchadmin_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_metrics_say_what_waits_and_what_last_succeeded(caller, history):
    presence.report("w1", "worker", slots=3)

    metrics = scrape(caller("Viewer", "Payroll"))

    expected = {
        ("executions", "wages", "FAILED"): 1,
        ("executions", "wages", "QUEUED"): 1,
        ("executions", "wages", "RUNNING"): 0,
        ("open_skipped_records", "wages"): 3,
        ("firings_needing_attention", "wages"): 1,
        ("last_success_timestamp_seconds", "wages"): history.done.ended_at.timestamp(),
        ("last_success_records", "written", "wages", "load"): 2,
        ("processes", "worker"): 1,
        ("processes", "scheduler"): 0,
        ("worker_slots",): 3,
        ("queued_steps",): 1,
    }
    assert {name: metrics[name] for name in expected} == expected


def test_the_metrics_need_a_token_and_hide_what_its_user_may_not_see(caller, history, admin_client):
    assert admin_client.get("/metrics").status_code == 401
    assert caller().client.get("/metrics").status_code == 403
    assert [name for name in scrape(caller("Viewer")) if "wages" in name] == []


def test_a_stuck_worker_shows_in_the_metrics_and_among_the_workers(api):
    presence.report("slow", "worker", slots=1, stalled_since=Now() - timedelta(seconds=5))
    presence.report("stuck", "worker", slots=1, stalled_since=Now() - timedelta(minutes=5))

    assert scrape(api)[("stuck_workers",)] == 1
    assert [(each["is_stuck"], bool(each["why_stuck"])) for each in api.get("/workers")] == [
        (False, False),
        (True, True),
    ]
