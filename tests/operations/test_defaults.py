"""An instance keeps the values that it was launched with, whatever the job's parameters become."""

import threading
from contextlib import suppress
from datetime import date, timedelta

import pytest
from django.db.models.functions import Now

from jobs import InputFile, InputFolder, Job, Pipeline, Skip, chunked, param, tasklet
from jobs.engine.errors import Unwind
from jobs.models import JobInstance, SkippedRecord
from jobs.operations.inline import run_here
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.readers import CsvReader
from jobs.testing import Run, run_job
from jobs.writers import ModelWriter, PerRecordWriter
from tests.support.defining import OPERATOR, Fuse, Line, deploy, numbers, refusal_of
from tests.testapp.models.engine import Row


class Killed(Unwind):
    pass


pytestmark = pytest.mark.django_db(transaction=True)


def loader(default="north", note="old", kind=InputFile, **gained):
    class Load(Job):
        source: kind
        region: str = default
        remark: str = param(default=note, identifying=False)

        @chunked(size=2)
        def load(self):
            def label(line):
                return {"number": line.number, "text": f"{self.region} {self.remark}"}

            return Pipeline(reader=CsvReader(self.source, Line), processor=label, writer=ModelWriter(Row))

    annotations = {"__annotations__": dict.fromkeys(gained, date)}
    return deploy(type("Gained", (Load,), annotations | {name: value for name, value in gained.items() if value}))


def texts():
    return list(Row.objects.order_by("id").values_list("text", flat=True))


@pytest.mark.parametrize("first", [{}, {"region": "north"}])
def test_after_a_default_has_changed_each_value_still_means_its_own_instance(csv_file, first):
    values = {"source": csv_file([1, 2, 3])}
    run_job(loader("north"), values | first, stop_after=1)
    job = loader("south", note="new")

    assert run_job(job, {**values, "region": "south"}).execution.attempt == 1
    assert run_job(job, {**values, "region": "north"}).execution.attempt == 2
    assert texts() == ["north old"] * 2 + ["south new"] * 3 + ["north old"]
    for region in ("north", "south"):
        assert refusal_of(run_job, job, {**values, "region": region}).code == "already_complete"


@pytest.mark.parametrize("stop_after", [1, None])
def test_a_launch_that_leaves_out_a_value_whose_default_has_changed_is_asked_which_it_means(csv_file, stop_after):
    values = {"source": csv_file([1, 2, 3])}
    run_job(loader("north"), values, stop_after=stop_after)

    refusal = refusal_of(run_job, loader("south"), values)

    assert (refusal.code, "region=north as the default. The default is now south" in str(refusal)) == (
        "default_changed",
        True,
    )


@pytest.mark.parametrize("given", [{}, {"region": "north"}])
def test_a_corrected_copy_is_recognised_after_a_default_has_changed(csv_file, given):
    run_job(loader("north"), {"source": csv_file([1, 2, 3])})

    refusal = refusal_of(run_job, loader("south"), {"source": csv_file([1, 2, 3, 4], "more.csv"), **given})

    assert refusal.code == "already_loaded"


def test_a_folders_loaded_files_are_recognised_after_a_default_has_changed(csv_file):
    folder = csv_file([1, 2], "in/a.csv").parent
    run_job(loader("north", kind=InputFolder), {"source": folder})
    csv_file([3, 4], "in/b.csv")

    with suppress(Refusal):
        run_job(loader("south", kind=InputFolder), {"source": folder})

    assert numbers().count(1) == 1


GAINED = [({"day": None}, {"day": "2026-01-01"}), ({"day": param(default=date.today)}, {})]


@pytest.mark.parametrize(("gained", "given"), GAINED, ids=["required", "function"])
def test_a_launch_that_may_be_an_unfinished_run_from_before_a_new_parameter_is_asked(csv_file, gained, given):
    values = {"source": csv_file([1, 2, 3])}
    run = run_job(loader(), values, stop_after=1)
    job = loader(**gained)

    refusal = refusal_of(run_job, job, values | given)

    assert (refusal.code, refusal.execution) == ("unfinished", run.execution)
    assert (run.restart(given).status, numbers()) == ("COMPLETED", [1, 2, 3])
    assert refusal_of(run_job, job, values | given).code == "already_complete"


@pytest.mark.parametrize(("gained", "given"), GAINED, ids=["required", "function"])
def test_a_file_that_was_loaded_before_a_new_parameter_is_not_loaded_again(csv_file, gained, given):
    values = {"source": csv_file([1, 2, 3])}
    run_job(loader(), values)

    assert refusal_of(run_job, loader(**gained), values | given).code == "already_loaded"


def test_a_job_with_no_parameter_asks_before_it_starts_over_beside_a_half_done_run():
    class Nightly(Job):
        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=[{"number": number} for number in (1, -2, 3)], writer=ModelWriter(Row))

    run = run_job(deploy(Nightly), stop_after=1)

    assert refusal_of(run_job, "load").execution == run.execution
    assert (run.restart().status, numbers(), SkippedRecord.objects.count()) == ("COMPLETED", [1, 3], 1)
    assert run_job("load").status == "COMPLETED"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("lease_has_run_out", [False, True])
@pytest.mark.parametrize("killed_at", [2, 4])
def test_a_job_with_no_parameter_does_not_start_over_after_its_process_was_killed(killed_at, lease_has_run_out):
    sent, fuse = [], Fuse(1, error=Killed)

    def send(number, key):
        if number == killed_at:
            fuse()
        sent.append(number)

    class Nightly(Job):
        @chunked(size=3, updates=False)
        def load(self):
            return Pipeline(reader=range(1, 6), writer=PerRecordWriter(send))

    deploy(Nightly)
    execution = launch(OPERATOR, "load", inline=True)
    with pytest.raises(Killed):
        run_here(execution, threading.Event())
    if lease_has_run_out:
        execution.steps.update(lease_expires_at=Now() - timedelta(seconds=1))

    assert refusal_of(run_job, "load").execution == execution
    if lease_has_run_out:
        assert (Run(execution).restart().status, sent) == ("COMPLETED", [1, 2, 3, 4, 5])


def test_a_job_with_no_parameter_whose_last_run_committed_no_record_just_runs_again():
    fuse = Fuse(1)

    class Nightly(Job):
        @tasklet()
        def work(self):
            fuse()

    assert [run_job(deploy(Nightly)).status for _ in range(2)] == ["FAILED", "COMPLETED"]
    assert JobInstance.objects.count() == 2


def test_a_job_that_ran_with_no_parameter_runs_again_once_it_has_one():
    class Nightly(Job):
        @tasklet()
        def work(self):
            pass

    class Regional(Nightly):
        region: str = "north"

    assert [run_job(deploy(job)).status for job in (Nightly, Nightly, Regional)] == ["COMPLETED"] * 3
