import re
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from jobs import conf
from jobs.engine.runner import run_step
from jobs.models import JobExecution, Process
from jobs.operations.launch import launch
from tests.console.support import words
from tests.support.defining import OPERATOR


@pytest.fixture
def waiting(db):
    Process.objects.create(name="s", kind="scheduler")
    Process.objects.create(name="w", kind="worker", slots=2, queues=[""], stalled_since=Now() - timedelta(minutes=2))
    return launch(OPERATOR, "uppercase_words")


def test_a_stuck_worker_and_the_run_that_waits_for_it_need_attention_until_it_takes_a_step(as_viewer, waiting):
    overview, workers = words(as_viewer.get("/")), words(as_viewer.get("/workers/"))

    assert "2 things need attention" in overview
    for page in (overview, workers):
        assert "1 worker is stuck" in page
        assert "It has a free slot, but takes none of the steps that wait." in page
        assert "about to take it" not in page
    run_step(waiting.steps.get().pk, "w")
    assert "stuck" not in words(as_viewer.get("/")) + words(as_viewer.get("/workers/"))


def test_a_run_is_not_stuck_while_another_worker_can_take_it(as_viewer, waiting):
    Process.objects.create(name="sound", kind="worker", slots=1, queues=[""])

    assert "1 thing needs attention" in words(as_viewer.get("/"))


def test_a_worker_that_lacks_connections_says_what_the_database_said(as_viewer, waiting):
    Process.objects.filter(name="w").update(database_error='too many connections for role "batch"')

    for path in ("/", "/workers/", f"/executions/{waiting.pk}/"):
        assert 'refuses it more connections: too many connections for role "batch".' in words(as_viewer.get(path))


@pytest.mark.parametrize(
    ("heartbeat_age", "renewal_age"),
    [(13, 10), (0, 13), (None, 13)],
    ids=["a worker", "one slot, or a worker that is back under its name", "job run"],
)
def test_a_step_whose_process_is_killed_needs_attention_before_its_lease_expires(as_viewer, heartbeat_age, renewal_age):
    execution = launch(OPERATOR, "uppercase_words")
    Process.objects.create(name="s", kind="scheduler")
    Process.objects.create(name="sound", kind="worker", slots=1, queues=[""])
    JobExecution.objects.update(status="RUNNING", started_at=Now())
    claim = {"token": execution.instance.key, "lease_expires_at": Now() + conf.lease()}
    execution.steps.update(status="RUNNING", worker="w", started_at=Now(), read=9, written=9, **claim)
    paths = ["/", "/workers/", f"/executions/{execution.pk}/", f"/executions/{execution.pk}/steps/shout/"]
    assert all("9 records read" in words(as_viewer.get(path)) for path in paths)

    execution.steps.update(lease_expires_at=Now() + conf.lease() - timedelta(seconds=renewal_age))
    if heartbeat_age is not None:
        Process.objects.create(name="w", kind="worker", seen_at=Now() - timedelta(seconds=heartbeat_age))

    assert "1 thing needs attention" in words(as_viewer.get("/"))
    for path in paths:
        page = words(as_viewer.get(path))
        assert "w has gone silent. The scheduler takes its step away after 30 s of silence." in page, path
        assert not re.search(r"records read|\d/s|outside the workers", page), path
