from datetime import timedelta

import pytest
from django.db.models.functions import Now

from jobs.engine.runner import run_step
from jobs.models import Process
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
