"""Rows that the first release could store, and that its fixture happens not to have."""

import hashlib
import json
from contextlib import closing

import pytest

from tests.scheduling.receiver import MockReceiver
from tests.support.processes import wait_for
from tests.upgrade.client import FIXTURE, Site

TOKENS = json.loads((FIXTURE / "shown.json").read_bytes())["tokens"]

DELIVERIES = """
    INSERT INTO batch_delivery
        (alert_id, receiver, receiver_label, title, body, attempts, error, created_at, next_try_at, delivered_at)
    VALUES
        (7, %(key)s, 'Receiver 1 (json)', 'load_from #20 failed', E'First.\\nhttps://old.example/executions/20/',
            1, '', now() - interval '2 h', NULL, now()),
        (7, %(key)s, 'Receiver 1 (json)', 'load_from #25 failed', E'Second.\\nAgain.\\n/executions/25/',
            3, 'It could not be reached.', now() - interval '1 h', now(), NULL),
        (7, 'removed', 'Receiver 2 (slack)', 'load_from #25 failed', E'Second.\\nAgain.\\n/executions/25/',
            1, '', now() - interval '1 h', NULL, now())
"""
SERIES = """
    INSERT INTO batch_firing
        (job_name, schedule_id, due_at, times, file_name, outcome, reason, detail, needs_attention, reviewed)
    SELECT 'call_partner', schedule, '1980-12-31 23:00+00', 40, '', 'missed',
        'No scheduler was there to fire it. So it went 40 times, up to ' || last || ' 00:00 CET.', '', true, true
    FROM (VALUES (1, '2020-01-01'), (2, '1981-02-09')) series (schedule, last)
"""


@pytest.fixture(scope="module")
def hook():
    with MockReceiver() as mock:
        yield mock


@pytest.fixture(scope="module")
def site(tmp_path_factory, hook):
    settings = {"BATCHADMIN_ALERT_URLS": hook.url, "BATCHADMIN_URL": "https://batch.example"}
    with closing(Site(tmp_path_factory.mktemp("upgrade"), **settings)) as site:
        site.sql((FIXTURE / "database.sql").read_bytes())
        site.sql(DELIVERIES, {"key": hashlib.sha256(hook.url.encode()).hexdigest()})
        site.sql(SERIES)
        site.run("migrate")
        site.token = TOKENS["admin"]
        site.serve()
        yield site


def test_each_stored_message_keeps_its_text_and_state_and_a_waiting_one_is_sent(site, hook):
    messages = site.api("/alerts/messages?limit=1000")["items"]
    assert {each["alert_id"] for each in messages} == {each["id"] for each in site.api("/alerts?limit=1000")["items"]}
    assert [
        (each["title"], each["body"], [delivery["state"] for delivery in each["deliveries"]])
        for each in messages
        if each["alert_id"] == 7
    ] == [
        ("load_from #25 failed", "Second.\nAgain.", ["failing", "delivered"]),
        ("load_from #20 failed", "First.", ["delivered"]),
    ]
    assert "Alerts are failing" in site.sign_in("admin")("/")[1]

    site.start("scheduler")

    first = wait_for(lambda: hook.messages, "the waiting message")[0]
    assert first["message"] == "Second.\nAgain.\nhttps://batch.example/executions/25/"


def test_a_stored_series_can_be_run_unless_its_cron_line_has_changed(site):
    unchanged, changed = (
        next(each for each in site.api(f"/firings?schedule={number}")["items"] if each["times"] == 40)
        for number in (1, 2)
    )

    assert unchanged["last_due_at"].startswith("2019-12-31T23:00")
    assert "The last was due 1981-02-09 00:00 CET. They cannot be run" in changed["reason"]
    assert [site.request(f"/firings/{each['id']}/retry", {})[0] for each in (unchanged, changed)] == [200, 409]
