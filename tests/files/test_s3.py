import gzip
import hashlib
import io
import random
from datetime import timedelta

import pytest
from botocore.exceptions import IncompleteReadError
from botocore.response import StreamingBody
from django.db.models import F

from jobs import InputFile, Job, Pipeline, chunked
from jobs.files import ranges, storage
from jobs.models import AuditEntry, JobExecution, StoredFile
from jobs.operations import control
from jobs.operations.launch import launch
from jobs.operations.retention import prune
from jobs.readers import CsvReader
from jobs.testing import run_execution, run_job
from jobs.writers import CsvWriter
from tests.support.defining import OPERATOR, Line

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _bucket(s3, settings):
    bucket = {"BACKEND": "batchadmin.s3.Storage", "OPTIONS": {"bucket_name": s3.name}}
    settings.STORAGES = {**settings.STORAGES, "default": bucket}


@pytest.fixture
def copy():
    class Copy(Job, name="copy"):
        source: InputFile

        @chunked(size=1000)
        def copy(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=CsvWriter(self.output("copy.csv")))

    return Copy


def after_each_download(hook):
    storage.backend().bucket.meta.client.meta.events.register("after-call.s3.GetObject", hook)


def test_a_run_downloads_its_input_about_once_and_its_output_not_at_all(copy, csv_file):
    source, sizes = csv_file([f"{number},{'x' * 1000}" for number in range(8000)]), []
    after_each_download(lambda parsed, **_: sizes.append(parsed["ContentLength"]))

    run = run_job(copy, {"source": source})

    assert 2 <= sum(sizes) / source.stat().st_size < 2.5  # The input, and the parts that are joined.
    assert run.output("copy.csv").split() == source.read_bytes().split()
    for file, content in zip(
        StoredFile.objects.order_by("id"), [source.read_bytes(), run.output("copy.csv")], strict=True
    ):
        assert (file.size, file.sha256) == (len(content), hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize("size", [0, 1, 50_000])
def test_any_reads_and_seeks_give_what_a_local_file_gives(size, monkeypatch):
    monkeypatch.setattr(ranges, "FIRST_RANGE", 3_000)
    monkeypatch.setattr(ranges, "LARGEST_RANGE", 12_000)
    dice = random.Random(size)
    local = io.BytesIO(dice.randbytes(size))

    with storage.open_file(storage.save("test", local)) as remote:
        local.seek(0)
        for _ in range(20):
            seek = (dice.randint(0, size + 9), io.SEEK_SET), (0, io.SEEK_CUR), (-dice.randint(0, size), io.SEEK_END)
            place, length = dice.choice(seek), dice.choice([0, 1, 5_000, 20_000, -1])
            assert (remote.seek(*place), remote.read(length)) == (local.seek(*place), local.read(length))


def test_a_download_that_breaks_off_is_repeated_and_never_taken_for_the_end_of_the_file():
    path, breaks = storage.save("test", io.BytesIO(b"whole")), [1, 2, 3, 4]

    def break_off(parsed, **_):
        if breaks and breaks.pop():
            parsed["Body"] = StreamingBody(io.BytesIO(parsed["Body"].read()[:2]), parsed["ContentLength"])

    after_each_download(break_off)

    with pytest.raises(IncompleteReadError):
        storage.read_file(path)
    assert storage.read_file(path) == b"whole"


def test_a_storage_that_compresses_its_objects_gives_them_back_unpacked(settings):
    options = {"gzip": True, "gzip_content_types": ["application/octet-stream"]}
    bucket = settings.STORAGES["default"]
    settings.STORAGES = {**settings.STORAGES, "default": {**bucket, "OPTIONS": bucket["OPTIONS"] | options}}

    assert storage.read_file(storage.save("test", io.BytesIO(b"plain"))) == b"plain"


def test_a_restart_goes_on_in_a_corrected_file(copy, csv_file, tmp_path):
    failed = run_job(copy, {"source": csv_file([*range(1500), "bad,t"])})
    plain = csv_file(range(1501)).read_bytes()
    (corrected := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(plain))

    run = failed.restart({"source": corrected})

    assert (failed.steps["copy"].written, run.status) == (1000, "COMPLETED")
    assert run.output("copy.csv").split() == plain.split()


def test_a_worker_with_another_storage_says_so_and_a_restart_goes_on(copy, csv_file, settings):
    execution, shared = launch(OPERATOR, "copy", {"source": csv_file([1])}, inline=True), settings.STORAGES
    settings.STORAGES = {**shared, "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"}}

    failed = run_execution(execution)

    assert "Give every worker and console the same storage" in failed.error
    settings.STORAGES = shared
    assert failed.restart().status == "COMPLETED"


def test_pruning_leaves_only_the_last_good_runs_objects(copy, csv_file, s3):
    run_job(copy, {"source": csv_file([1], "a.csv")})
    control.abandon(OPERATOR, run_job(copy, {"source": csv_file([*range(10, 1500), "bad,t"], "b.csv")}).execution)
    last = run_job(copy, {"source": csv_file([2], "c.csv")}).execution
    gone = timedelta(days=31)
    JobExecution.objects.update(created_at=F("created_at") - gone, ended_at=F("ended_at") - gone)
    AuditEntry.objects.update(at=F("at") - gone)

    assert str(prune(OPERATOR, timedelta(days=30))) == "2 executions and 4 files"

    assert {each.key for each in s3.objects.all()} == {last.inputs.get().path, last.instance.outputs.get().file.path}
