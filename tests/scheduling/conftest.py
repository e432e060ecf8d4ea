import os
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User

from jobs.models import JobExecution, StoredSchedule
from jobs.operations.access import Actor
from jobs.scheduling import declarations, timetable, watching
from jobs.testing import run_execution
from tests.scheduling.receiver import MockReceiver

KEEPER = "scheduler-1"


class Scheduler:
    """Does a scheduler's rounds by hand, on a clock that the test sets, and runs what they launch."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch

    def set_clock(self, moment):
        self.now = moment
        for module in ("declarations", "timetable", "watching", "arrivals", "schedules"):
            self._monkeypatch.setattr(f"jobs.scheduling.{module}.database_time", self._time)

    def _time(self):
        self.now += timedelta(microseconds=1)
        return self.now

    def tick(self, at=None, *, run=True, name=KEEPER):
        if at:
            self.set_clock(at)
        declarations.sync(name)
        timetable.fire_due(name)
        watching.watch(name)
        if run:
            self.work()

    def work(self):
        for execution in JobExecution.objects.live().order_by("id"):
            JobExecution.objects.filter(pk=execution.pk).update(inline=True)
            execution.refresh_from_db()
            run_execution(execution)

    def schedule_of(self, job):
        return StoredSchedule.objects.get(job_name=job)


@pytest.fixture
def scheduler(db, monkeypatch):
    return Scheduler(monkeypatch)


@pytest.fixture
def member(db):
    """Makes an `Actor` for a new user in these groups."""

    def make(name, *groups):
        user = User.objects.create_user(name, password="password")
        user.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
        return Actor.of(user)

    return make


@pytest.fixture
def inbox(tmp_path, settings):
    folder = tmp_path / "inbox"
    folder.mkdir()
    settings.BATCHADMIN_INPUT_DIRS = [folder]
    return folder


@pytest.fixture
def drop(inbox):
    """Write a file of `number,text` lines into the input folder. Each has a later date than the one before."""
    dates = iter(range(1_700_000_000, 1_800_000_000))

    def write(name, numbers, header="number,text"):
        path = inbox / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{header}\n" + "".join(f"{number},t\n" for number in numbers))
        os.utime(path, (date := next(dates), date))
        return path

    return write


@pytest.fixture
def receiver(settings):
    with MockReceiver() as mock:
        settings.BATCHADMIN_ALERT_URLS = [mock.url]
        settings.BATCHADMIN_URL = "https://batch.example"
        yield mock
