"""Every file that a step reads is a stored copy, and is checked."""

import threading
from pathlib import Path

import pytest
from django.db import OperationalError, connection

from jobs import InputFile, InputFolder, Job, Pipeline, Skip, chunked, tasklet
from jobs.engine import runner
from jobs.files import storage
from jobs.models import JobExecution
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.testing import run_execution, run_job
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Line, deploy, numbers, refusal_of
from tests.support.repairing import fix, loader, replayed
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


def path_loader(path):
    class Load(Job):
        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=CsvReader(InputFile.at(path), Line), writer=ModelWriter(Row))

    return deploy(Load)


@pytest.mark.parametrize("changed", [[2, 3, 4, 5], [0, 1, 2, 3, 4, 5]])
def test_a_path_whose_committed_records_have_changed_is_held_and_can_be_finished_from_the_copy(csv_file, changed):
    run = run_job(path_loader(csv_file([1, 2, 3, 4, 5])), stop_after=1)
    csv_file(changed)

    run = run.restart()
    assert (run.status, "line 2: This record differs" in run.error, numbers()) == ("FAILED", True, [1, 2])
    assert (run.restart(waive=["file_changed"]).status, numbers()) == ("COMPLETED", [1, 2, 3, 4, 5])


def test_a_path_that_was_corrected_in_place_goes_on_with_its_corrections(csv_file):
    run = run_job(path_loader(csv_file(["one,t", 2, "three,t", 4])))
    csv_file([1, 2, 3, 4])

    run = run.restart()

    assert (run.status, numbers(), run.skips[0].edits) == ("COMPLETED", [2, 3, 4], {"number": "1"})


def test_a_restart_and_a_replay_need_no_file_on_their_own_machine(csv_file):
    path = csv_file(["x,t", 2, 3])
    run = run_job(path_loader(path), stop_after=1)
    path.unlink()

    run = run.restart()
    fix(2, number="1")

    assert (run.status, replayed(run).status, numbers()) == ("COMPLETED", "COMPLETED", [2, 3, 1])


def test_a_worker_that_takes_a_step_over_reads_the_copy_whatever_the_path_holds(csv_file):
    path_loader(csv_file([1, 2, 3, 4]))
    execution, drain = launch(OPERATOR, "load", inline=True), threading.Event()
    runner.run_step(execution.steps.get().pk, "first", drain, before_commit=drain.set)
    csv_file([7, 8, 9])

    assert (run_execution(execution).status, numbers()) == ("COMPLETED", [1, 2, 3, 4])


def test_partitions_read_one_copy_of_a_path_that_changes_between_them(csv_file):
    path = csv_file(["1,a", "2,a", "3,b", "4,b"])

    class Load(Job):
        @chunked(partitions=lambda _: ["a", "b"])
        def load(self):
            def own(line):
                csv_file(["1,a", "2,b", "3,a", "4,b"])
                return line if line.text == self.partition else None

            return Pipeline(reader=CsvReader(InputFile.at(path), Line), processor=own, writer=ModelWriter(Row))

    assert (run_job(deploy(Load)).status, numbers()) == ("COMPLETED", [1, 2, 3, 4])


def test_a_path_that_no_worker_has_stored_is_named_with_the_cure(tmp_path):
    assert "rows.csv cannot be read on" in run_job(path_loader(tmp_path / "rows.csv")).error


@pytest.mark.parametrize(("second", "loaded"), [([1, 2, 3, 4], [1, 2, 3, 4]), ([2, 3, 4], [1, 2, 3])])
def test_an_earlier_steps_output_is_read_and_compared_like_any_file(second, loaded):
    fetched = [[1, 2, 3], second, second]

    class Load(Job):
        @tasklet(always=True)
        def fetch(self):
            self.output("in.csv").write("number,text\n" + "".join(f"{number},t\n" for number in fetched.pop(0)))

        @chunked(size=2)
        def load(self):
            return Pipeline(reader=CsvReader(self.output("in.csv"), Line), writer=ModelWriter(Row))

    run = run_job(deploy(Load), stop_after=1).restart()
    if second[0] != 1:
        assert "This record differs" in run.error
        run = run.restart(waive=["file_changed"])

    assert (run.status, numbers()) == ("COMPLETED", loaded)


def on_disk(path):
    return Path(storage.backend().path(path))


DAMAGES = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-4]),
    "changed": lambda path: path.write_bytes(path.read_bytes()[:-4] + b"9,t\n"),
    "gone": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_input_fails_the_step_by_name_and_the_same_bytes_mend_it(csv_file, damage):
    values = {"source": csv_file([1, 2, 3, 4])}
    run = run_job(loader(), values, stop_after=1)
    DAMAGES[damage](on_disk(run.execution.parameters["source"]["path"]))

    run = run.restart()
    assert (run.status, "The stored file rows.csv" in run.error, numbers()) == ("FAILED", True, [1, 2])
    assert (run.restart(values).status, numbers()) == ("COMPLETED", [1, 2, 3, 4])


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_part_fails_the_step_and_names_its_file(csv_file, damage):
    job = loader(writer=lambda job: CsvWriter(job.output("out.csv")))
    run = run_job(job, {"source": csv_file([1, 2, 3, 4])}, stop_after=1)
    DAMAGES[damage](on_disk(run.execution.instance.output_parts.get().path))

    run = run.restart()

    assert (run.status, "The stored file out.csv" in run.error) == ("FAILED", True)


@pytest.fixture
def in_cp1252(tmp_path):
    path = tmp_path / "old" / "rows.csv"
    path.parent.mkdir()
    path.write_text("number,text\n1,t\n2,t\n3,José\n", encoding="cp1252")
    return {"source": path, "source.encoding": "cp1252"}


def last_text():
    return Row.objects.latest("id").text


@pytest.mark.parametrize("is_new_file", [True, False])
def test_at_a_restart_an_encoding_stays_with_its_file(csv_file, in_cp1252, is_new_file):
    run = run_job(loader(), in_cp1252, stop_after=1)

    run = run.restart({"source": csv_file([1, 2, "3,José"])} if is_new_file else {})

    assert (run.status, last_text()) == ("COMPLETED", "José")


@pytest.mark.parametrize("is_new_file", [True, False])
def test_at_a_launch_like_another_an_encoding_stays_with_its_file(csv_file, in_cp1252, is_new_file):
    earlier = run_job(loader(), in_cp1252).execution
    values = {"source": csv_file(["9,José"])} if is_new_file else {}

    run = run_execution(launch(OPERATOR, "load", values, like=earlier, new=True, inline=True))

    assert (run.status, last_text()) == ("COMPLETED", "José")


def folder_loader():
    class Load(Job):
        folder: InputFolder

        @chunked(size=1)
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    return deploy(Load)


def test_a_folders_corrected_file_has_its_own_encoding_and_the_others_keep_theirs(csv_file, in_cp1252):
    values = {"folder": [csv_file(["x,t"], "a.csv"), in_cp1252["source"], csv_file([8], "0.csv")]}
    run = run_job(folder_loader(), {**values, "folder.encoding": "cp1252"})

    run = run.restart({"folder": csv_file(["9,Zoë"], "a.csv")}, stop_after=1).restart()

    assert list(Row.objects.exclude(text="t").values_list("text", flat=True)) == ["Zoë", "José"]


def test_a_restart_that_brings_a_file_of_a_new_name_is_refused_but_not_for_one_that_was_loaded(csv_file):
    folder = csv_file([7], "in/loaded.csv").parent
    run_job(folder_loader(), {"folder": folder})
    csv_file([1, "x,t"], "in/a.csv")
    run = run_job("load", {"folder": folder})
    csv_file([1, 2], "in/a.csv")
    stranger = csv_file([3], "in/b.csv")

    assert "b.csv was not among the files" in str(refusal_of(run.restart, {"folder": folder}))
    stranger.unlink()
    assert (run.restart({"folder": folder}).status, numbers()) == ("COMPLETED", [7, 1, 2])


def test_a_launch_whose_commit_goes_through_after_its_answer_was_lost_keeps_its_file(csv_file, monkeypatch):
    loader()
    stored = []

    def lose_the_answer():
        stored.append(JobExecution.objects.get().parameters["source"]["path"])
        monkeypatch.undo()
        raise OperationalError("The connection was lost.")

    monkeypatch.setattr(connection, "commit", lose_the_answer)
    with pytest.raises(OperationalError):
        launch(OPERATOR, "load", {"source": csv_file([1])}, inline=True)

    assert on_disk(stored[0]).exists()


@pytest.fixture
def bytes_stored(small_disk, settings):
    backend = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": small_disk}}
    settings.STORAGES = {**settings.STORAGES, "batchadmin": backend}
    return lambda: sum(path.stat().st_size for path in small_disk.rglob("*") if path.is_file())


def test_a_launch_that_fills_the_disk_is_refused_and_leaves_room_for_the_next(csv_file, bytes_stored):
    refusal = refusal_of(run_job, loader(), {"source": csv_file(range(100_000), "large.csv")})

    assert (str(refusal), bytes_stored()) == (
        "There is no room on the disk for large.csv. Free some space, and try again.",
        0,
    )
    assert run_job("load", {"source": csv_file([1, 2, 3])}).status == "COMPLETED"


def test_a_join_that_fills_the_disk_fails_plainly_and_leaves_only_the_parts(bytes_stored):
    class Export(Job):
        @chunked()
        def export(self):
            records = [{"text": "x" * 998}] * 150
            return Pipeline(reader=records, writer=CsvWriter(self.output("out.csv")))

    run = run_job(deploy(Export))

    assert (run.error, bytes_stored()) == (
        "There is no room on the disk for out.csv. Free some space, and try again.",
        150_000,
    )
