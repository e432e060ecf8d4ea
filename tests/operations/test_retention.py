import json
import os
import time
from datetime import timedelta
from io import BytesIO, StringIO
from pathlib import Path

import pytest
from django.core.files import File
from django.core.management import call_command
from django.db import transaction
from django.db.models import F

from jobs import InputFile, InputFolder, Job, Pipeline, Skip, chunked, tasklet
from jobs.files import storage
from jobs.models import AuditEntry, Firing, JobExecution, JobInstance, LogLine, SkipCause, SkippedRecord, StoredFile
from jobs.operations import control, identity, retention, sweeping
from jobs.operations.inputs.files import upload
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.operations.restart import restart
from jobs.operations.retention import Pruner, prune
from jobs.readers import CsvReader
from jobs.repair import editing
from jobs.repair.selection import Selection
from jobs.scheduling import schedules
from jobs.testing import TESTER, run_execution, run_job
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Fuse, Line, at_once, numbers
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db
MONTH = timedelta(days=30)


@pytest.fixture(autouse=True)
def files(settings, tmp_path):
    """Lists the files in a storage that no other test uses."""
    settings.MEDIA_ROOT = tmp_path / "media"
    return lambda: [path for path in settings.MEDIA_ROOT.rglob("*") if path.is_file()]


@pytest.fixture
def fuse():
    return Fuse(times=0)


@pytest.fixture(autouse=True)
def _jobs(fuse):
    class Load(Job, name="load"):
        source: InputFile

        @chunked(size=2, skip=Skip(limit=10))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @chunked(size=2)
        def copy(self):
            self.log.info("Copying.")
            numbers = ({"number": number} for number in range(4))
            return Pipeline(
                reader=numbers,
                processor=lambda row: (row["number"] == 3 and fuse()) or row,
                writer=CsvWriter(self.output("copy.csv")),
            )

    class Tick(Job, name="tick"):
        @tasklet()
        def tick(self):
            fuse()


def let_pass(days):
    gone = timedelta(days=days)
    JobExecution.objects.update(created_at=F("created_at") - gone, ended_at=F("ended_at") - gone)
    AuditEntry.objects.update(at=F("at") - gone)
    StoredFile.objects.update(created_at=F("created_at") - gone)


def kept():
    return list(JobExecution.objects.order_by("id"))


def load(csv_file, lines, name=None):
    return run_job("load", {"source": csv_file(lines, name or f"{lines[0]}.csv")})


@pytest.mark.django_db(transaction=True)
def test_nothing_is_pruned_until_a_period_is_set(csv_file, files):
    load(csv_file, [1]), load(csv_file, [2])
    let_pass(9_000)

    assert str(prune(OPERATOR, None)) == "0 executions and 0 files"
    assert (len(kept()), len(files())) == (2, 4)


@pytest.mark.django_db(transaction=True)
def test_old_runs_go_with_their_files_and_recent_ones_stay(csv_file, files):
    load(csv_file, [1]), load(csv_file, [2])
    let_pass(2)
    recent = [load(csv_file, [3]), load(csv_file, [4])]
    let_pass(29)

    assert retention.count_prunable(MONTH) == 2
    assert str(prune(OPERATOR, MONTH)) == "2 executions and 4 files"

    assert kept() == [run.execution for run in recent]
    assert (len(files()), StoredFile.objects.count(), LogLine.objects.count()) == (4, 4, 2)
    assert recent[0].output("copy.csv").split() == [b"number", b"0", b"1", b"2", b"3"]
    assert AuditEntry.objects.get(action="prune").detail == "2 executions and 4 files."


def test_what_is_live_restartable_or_has_open_skips_stays_and_so_does_the_last_good_run(csv_file, fuse):
    skipping = load(csv_file, [1, "bad,t"])
    fuse.times = None
    failed = load(csv_file, [2])
    fuse.mend()
    stopped = run_job("load", {"source": csv_file([3, 4, 5], "s.csv")}, stop_after=1)
    live = launch(OPERATOR, "tick", inline=True)
    last = load(csv_file, [6])
    let_pass(400)

    assert str(prune(OPERATOR, MONTH)) == "0 executions and 0 files"

    assert kept() == [skipping.execution, failed.execution, stopped.execution, live, last.execution]
    assert failed.restart().output("copy.csv").split() == [b"number", b"0", b"1", b"2", b"3"]


def test_an_abandoned_run_goes_with_its_unfinished_parts(csv_file, fuse, files):
    fuse.times = None
    failed = load(csv_file, [1]).restart()
    control.abandon(OPERATOR, failed.execution)
    assert any("parts" in path.parts for path in files())
    let_pass(31)

    assert prune(OPERATOR, MONTH).executions == 2
    assert files() == []


def test_a_failure_of_a_job_that_cannot_be_restarted_goes():
    class Once(Job, name="once", restartable=False):
        day: int

        @tasklet()
        def fail(self):
            raise RuntimeError

    run_job(Once, {"day": 1})
    let_pass(31)

    assert prune(OPERATOR, MONTH).executions == 1
    with pytest.raises(Refusal, match="abandoned, though its history has been pruned"):
        run_job(Once, {"day": 1})


def test_the_period_starts_again_when_the_last_skip_is_dismissed(csv_file, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 2)
    skipping, _ = load(csv_file, [1, *["bad,t"] * 5]), load(csv_file, [2])
    let_pass(400)
    editing.dismiss(OPERATOR, Selection(skipping.execution), "Not ours.")
    assert prune(OPERATOR, MONTH).executions == 0
    let_pass(31)

    batches = retention._batches(OPERATOR, MONTH, retention.Pruned())
    next(batches)
    assert SkipCause.objects.get().dismissed == SkippedRecord.objects.count() == 3

    assert prune(OPERATOR, MONTH).executions == 1
    assert not SkippedRecord.objects.exists()


@pytest.mark.parametrize(
    ("lines", "code"), [([1, 2, 3], "already_complete"), ([1, 2, 3, 4], "already_loaded")], ids=["same", "corrected"]
)
def test_a_pruned_file_is_still_not_loaded_twice(csv_file, lines, code):
    load(csv_file, [1, 2, 3]), load(csv_file, [9])
    let_pass(31)
    assert prune(OPERATOR, MONTH).executions == 1

    with pytest.raises(Refusal, match="pruned") as refusal:
        load(csv_file, lines, "again.csv")

    assert (refusal.value.code, numbers()) == (code, [1, 2, 3, 9])


def test_a_folders_pruned_files_are_still_passed_over(csv_file, tmp_path):
    class LoadAll(Job, name="load_all"):
        folder: InputFolder

        @chunked()
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    for number in (1, 2):
        csv_file([number], f"in/{number}.csv")
        run_job(LoadAll, {"folder": tmp_path / "in"})
    let_pass(31)
    assert prune(OPERATOR, MONTH).executions == 1

    with pytest.raises(Refusal, match="is already loaded"):
        run_job(LoadAll, {"folder": tmp_path / "in" / "1.csv"})
    csv_file([3], "in/3.csv")
    run_job(LoadAll, {"folder": tmp_path / "in"})

    assert numbers() == [1, 2, 3]


def test_an_old_run_still_cannot_overwrite_a_pruned_newer_one(csv_file, fuse):
    old = run_job("load", {"source": csv_file([1, 2, 3])}, stop_after=1).execution
    old.steps.update(ordered=True)
    load(csv_file, [7]), (last := load(csv_file, [8]))
    last.execution.steps.update(name="renamed", partition_number=F("id"))
    let_pass(31)
    assert prune(OPERATOR, MONTH).executions == 1

    with pytest.raises(Refusal, match="a later run has completed it since"):
        restart(OPERATOR, old, inline=True)


@pytest.mark.django_db(transaction=True)
def test_an_upload_that_was_never_launched_expires_after_a_day(files):
    upload(OPERATOR, File(BytesIO(b"number,text\n1,t\n"), "forgotten.csv"))
    run_job("load", {"source": upload(TESTER, File(BytesIO(b"number,text\n2,t\n"), "launched.csv"))})
    let_pass(2)
    upload(OPERATOR, File(BytesIO(b"number,text\n3,t\n"), "fresh.csv"))

    assert prune(OPERATOR, None).files == 1
    assert sorted(StoredFile.objects.values_list("name", flat=True)) == ["copy.csv", "fresh.csv", "launched.csv"]
    assert len(files()) == 3


@pytest.mark.django_db(transaction=True)
def test_a_file_that_a_crash_left_behind_goes_once_it_is_old(csv_file, files):
    load(csv_file, [1])
    storage.save("inputs/ab", BytesIO(b"old"))
    for path in files():
        os.utime(path, (0, time.time() - 31 * 86_400))
    fresh = storage.save("inputs/ab", BytesIO(b"a launch is about to claim this"))

    assert (prune(OPERATOR, None).files, prune(OPERATOR, MONTH).files) == (0, 1)
    assert len(files()) == 3
    assert Path(storage.backend().path(fresh)).exists()


@pytest.mark.django_db(transaction=True)
def test_files_still_go_when_pruning_itself_crashed(csv_file, files, monkeypatch):
    load(csv_file, [1]), load(csv_file, [2])
    let_pass(31)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr(storage, "delete_folder", Fuse())
        prune(OPERATOR, MONTH)

    assert str(prune(OPERATOR, MONTH)) == "0 executions and 2 files"
    assert len(files()) == 2


def test_the_scheduler_prunes_a_little_at_each_call(settings, monkeypatch):
    settings.BATCHADMIN_RETENTION_DAYS = 30
    monkeypatch.setattr(retention, "EXECUTIONS_AT_ONCE", 2)
    monkeypatch.setattr(Pruner, "WORK_SECONDS", 0)
    for _ in range(5):
        run_job("tick")
    let_pass(31)
    duty = Pruner()

    assert [duty() or len(kept()) for _ in range(5)] == [5, 3, 1, 1, 1]


def test_the_command_counts_first_if_asked():
    run_job("tick"), run_job("tick")
    let_pass(10)

    def job_prune(*arguments):
        call_command("job", "prune", "--json", *arguments, stdout=(out := StringIO()), stderr=StringIO())
        return json.loads(out.getvalue())["executions"]

    assert [job_prune(), job_prune("--days=11"), job_prune("--days=9", "--dry-run"), len(kept())] == [0, 0, 1, 2]
    assert [job_prune("--days=9"), len(kept())] == [1, 1]


@pytest.mark.django_db(transaction=True)
def test_several_may_prune_beside_launches(csv_file, monkeypatch):
    monkeypatch.setattr(retention, "EXECUTIONS_AT_ONCE", 2)
    monkeypatch.setattr(sweeping, "FILES_AT_ONCE", 2)
    old = [load(csv_file, [number]).execution for number in range(12)]
    let_pass(31)
    again = [lambda each=each: launch(OPERATOR, "load", like=each, new=True, inline=True) for each in old[::2]]

    outcomes = at_once([*[lambda: prune(OPERATOR, MONTH)] * 3, *again])
    outcomes.append(prune(OPERATOR, MONTH))

    assert [each for each in outcomes if isinstance(each, Exception) and not isinstance(each, Refusal)] == []
    assert sum(each.executions for each in outcomes if isinstance(each, retention.Pruned)) == 11
    for execution in kept():
        assert storage.read_file(execution.inputs.get().path).startswith(b"number")
    assert JobInstance.objects.filter(outcome="COMPLETED").count() == 12


@pytest.mark.django_db(transaction=True)
def test_an_instance_that_an_operator_is_working_on_is_left_for_later():
    old, _ = run_job("tick").execution, run_job("tick")
    let_pass(31)

    with transaction.atomic():
        identity.advisory_lock("tick", old.instance.non_file_identity)
        assert at_once([lambda: prune(OPERATOR, MONTH).executions]) == [0]

    assert prune(OPERATOR, MONTH).executions == 1


@pytest.mark.django_db(transaction=True)
def test_an_old_upload_is_not_pruned_from_under_its_launch():
    reference = upload(OPERATOR, File(BytesIO(b"number,text\n1,t\n"), "late.csv"))
    let_pass(2)

    with transaction.atomic():
        execution = launch(OPERATOR, "load", {"source": reference}, inline=True)
        assert at_once([lambda: prune(OPERATOR, None).files]) == [0]

    assert storage.read_file(execution.inputs.get().path) == b"number,text\n1,t\n"


def test_each_schedule_keeps_its_last_good_run_and_loses_its_older_firings():
    rare, frequent = (schedules.create(OPERATOR, "tick", "0 2 * * *", name=name) for name in ("rare", "frequent"))
    runs = [run_execution(schedules.run_now(OPERATOR, each)).execution for each in (rare, frequent, frequent)]
    let_pass(31)
    Firing.objects.update(created_at=F("created_at") - 2 * MONTH)

    prune(OPERATOR, MONTH)

    assert kept() == [firing.execution for firing in Firing.objects.order_by("id")] == [runs[0], runs[2]]
