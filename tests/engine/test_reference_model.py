"""Whatever the records, chunk size, faults and interruptions, the engine ends where a plain loop does."""

import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobs import BadRecord, InputFolder, Job, Pipeline, Retry, Skip, by_file, chunked
from jobs.definition.job import declared
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import Line, RowWriter, counts, numbers
from tests.testapp.models.engine import Row

FATES = ["sound", "sound", "sound", "flaky", "filtered", "unreadable", "ragged", "refused", "unwritable"]
PHASES = {"unreadable": "read", "ragged": "read", "refused": "process", "unwritable": "write"}
BREAKS = st.lists(st.tuples(st.sampled_from(["stop_after", "crash_after"]), st.integers(0, 4)), max_size=4)


def line_for(number, fate):
    return {"unreadable": "x,", "ragged": f"{number},,", "unwritable": f"{-number},"}.get(fate, f"{number},") + fate


def reference(files, size, whole_chunk, target):
    """The numbers written, the count filtered, and the places skipped."""
    phases = {fate: phase for fate, phase in PHASES.items() if target != "file" or phase != "write"}
    written, filtered, skipped = [], 0, []
    for name, records in files.items():
        for start in range(0, len(records), size):
            chunk = list(enumerate(records[start : start + size], start + 2))
            spoiled = whole_chunk and any(fate in phases for _, (_, fate) in chunk)
            for line, (number, fate) in chunk:
                if spoiled or fate in phases:
                    skipped.append((name, line))
                elif fate == "filtered":
                    filtered += 1
                else:
                    written.append(-number if fate == "unwritable" else number)
    return written, filtered, skipped


def define(target, *, partitioned, **options):
    tried = set()

    def process(line):
        if line.text == "flaky" and line.number not in tried:
            tried.add(line.number)
            raise TimeoutError
        if line.text == "refused":
            raise BadRecord("Refused.")
        return None if line.text == "filtered" else line

    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(
            retry=Retry(on=TimeoutError, backoff=0), partitions=by_file("folder") if partitioned else None, **options
        )
        def load(self):
            writers = {"copy": ModelWriter(Row), "halved": RowWriter(), "file": CsvWriter(self.output("out.csv"))}
            reader = CsvReader(self.partition if partitioned else self.folder, Line)
            return Pipeline(reader=reader, processor=process, writer=writers[target])

    return Load


@pytest.mark.django_db(transaction=True)
@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(
    fates=st.lists(st.lists(st.sampled_from(FATES), max_size=12), min_size=1, max_size=3),
    size=st.integers(1, 5),
    breaks=BREAKS,
    target=st.sampled_from(["copy", "halved", "file"]),
    shape=st.sampled_from(["plain", "plain", "partitioned", "atomic", "threads"]),
    whole_chunk=st.booleans(),
    limit=st.sampled_from([0, 2, 100]),
)
def test_the_table_the_file_the_counts_and_the_skips_equal_the_reference(
    fates, size, breaks, target, shape, whole_chunk, limit
):
    serial = iter(range(1, 100))
    files = {f"{index}.csv": [(next(serial), fate) for fate in each] for index, each in enumerate(fates)}
    Row.objects.all().delete()
    options = {"atomic": shape == "atomic", "threads": 3 if shape == "threads" else 1}
    job = define(
        target, partitioned=shape == "partitioned", size=size, skip=Skip(limit, whole_chunk=whole_chunk), **options
    )
    interruptions = iter([{how: after} for how, after in breaks])
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name, records in files.items():
                Path(folder, name).write_text("\n".join(["number,text", *(line_for(*record) for record in records)]))
            run = run_job(job, {"folder": folder}, new=True, waive=["all_bad"], **next(interruptions, {}))
        for _ in range(len(breaks) + 1):
            if run.status != "COMPLETED":
                run = run.restart(
                    skip_limit=100 if "limit is" in run.error else None, waive=["all_bad"], **next(interruptions, {})
                )
    finally:
        declared.remove(job)

    written, filtered, skipped = reference(files, size, whole_chunk, target)
    assert run.status == "COMPLETED", run.error
    if target == "file":
        rows = csv.DictReader(io.StringIO(run.output("out.csv").decode("utf-8-sig")))
        assert [int(row["number"]) for row in rows] == written
    else:
        assert (sorted(numbers()) if shape == "partitioned" else numbers()) == written
    assert counts(run.steps["load"]) == (sum(map(len, fates)), len(written), filtered, len(skipped))
    assert sorted((skip.source, skip.line) for skip in run.skips) == skipped
    assert sum(cause.open for cause in run.execution.instance.skip_causes.all()) == len(skipped)
