import json
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from jobs import InputFile, Job, Pipeline, Skip, chunked, param
from jobs.models import Firing, JobExecution, StoredTrigger
from jobs.operations import tokens
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.repair import editing
from jobs.scheduling import schedules
from jobs.testing import run_execution, run_job
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Line
from tests.testapp.models.engine import Row


class Caller:
    """Calls the API with a token. A dict that holds a file goes as a form, and any other as JSON."""

    def __init__(self, user):
        self.user = user
        self.row, self.token = tokens.create_token(OPERATOR, user, "tests")
        self.client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.token}"})

    def send(self, method, path, body=None, **headers):
        if body and any(isinstance(each, SimpleUploadedFile) for each in body.values()):
            return self.client.post(f"/api/v1{path}", body, headers=headers)
        content = "" if body is None else json.dumps(body)
        return self.client.generic(method, f"/api/v1{path}", content, "application/json", headers=headers)

    def get(self, path, expect=200):
        return self._checked(self.send("GET", path), expect)

    def post(self, path, body=None, expect=200, method="POST", **headers):
        return self._checked(self.send(method, path, body, **headers), expect)

    def _checked(self, response, expect):
        assert response.status_code == expect, response.getvalue()
        return response.json() if "json" in response["Content-Type"] and response.getvalue() else response.getvalue()


@pytest.fixture
def caller(db, django_user_model):
    def make(*groups):
        user = django_user_model.objects.create_user(f"user{django_user_model.objects.count()}")
        user.groups.set(Group.objects.get_or_create(name=name)[0] for name in groups)
        return Caller(user)

    return make


@pytest.fixture
def api(caller):
    return caller("Admin", "Payroll")


@pytest.fixture
def upload():
    def make(*lines, name="rows.csv"):
        return SimpleUploadedFile(name, "\n".join(["number,text", *lines]).encode())

    return make


@pytest.fixture
def work():
    """Does a worker's part for an execution's document."""
    return lambda document: run_execution(JobExecution.objects.get(pk=document["id"]))


@pytest.fixture(autouse=True)
def _wages():
    class Wages(Job, name="wages", groups=["Payroll"]):
        """Load the wages."""

        source: InputFile
        month: int = param(default=1, help="From 1 to 12.")
        key: str | None = param(secret=True)

        @chunked(size=2, skip=Skip(limit=2))
        def load(self):
            self.log.info("Loading %s.", self.source)
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @chunked()
        def total(self):
            return Pipeline(reader=[{"rows": Row.objects.count()}], writer=CsvWriter(self.output("total.csv")))


@pytest.fixture
def history(db, csv_file):
    """One of everything that an address can name, all of the job `wages`, by the name of its place in the path."""
    done = run_job("wages", {"source": csv_file([1, "one,t", 3], "done.csv")}).execution
    failed = run_job("wages", {"source": csv_file([4, 5, *["two,t"] * 3], "failed.csv")}).execution
    queued = launch(OPERATOR, "wages", {"source": csv_file([7], "queued.csv")})
    schedule = schedules.create(OPERATOR, "wages", "0 2 * * *", values={"source": str(csv_file([8], "nightly.csv"))})
    trigger = StoredTrigger.objects.create(job_name="wages", pattern="*.csv", settle=1, time_zone="UTC")
    firing = Firing.objects.create(
        schedule=schedule, job_name="wages", due_at=done.created_at, outcome="missed", needs_attention=True
    )
    editing.edit(OPERATOR, done.instance.skips.get(), {"text": "u"})
    path = {
        "change": done.instance.changes.get().pk,
        "job": "wages",
        "execution": done.pk,
        "step": done.steps.get(name="load").pk,
        "name": "total.csv",
        "parameter": "source",
        "index": 0,
        "skip": done.instance.skips.get().pk,
        "fingerprint": failed.failures.get().fingerprint,
        "schedule": schedule.pk,
        "trigger": trigger.pk,
        "firing": firing.pk,
    }
    return SimpleNamespace(done=done, failed=failed, queued=queued, path=path)
