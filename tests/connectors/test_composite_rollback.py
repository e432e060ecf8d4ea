"""Taking a record back from one writer must not lose what another has written."""

from contextlib import suppress

import pytest
from django.db import IntegrityError

from jobs import BadRecord
from jobs.writers import CompositeWriter, ModelWriter, RoutingWriter
from tests.support.defining import counts, numbers, traces
from tests.support.repairing import loader, run_job
from tests.testapp.models.engine import Row, Trace
from tests.testapp.models.writers import Vendor

pytestmark = pytest.mark.django_db(transaction=True)


def refusing_b(chunk):
    return {at: BadRecord("No") for at, line in enumerate(chunk) if line.text == "b"}


def tracing(chunk):
    Trace.objects.bulk_create(Trace(text=line.text) for line in chunk if line.text != "b")
    return refusing_b(chunk)


def load(csv_file, second, **options):
    job = loader(size=3, writer=lambda _: CompositeWriter(ModelWriter(Row), second), **options)
    return run_job(job, {"source": csv_file(["1,a", "2,b", "3,c"])})


def test_a_function_that_is_safe_to_repeat_writes_its_rows_again(csv_file):
    run = load(csv_file, tracing, exactly_once=True)

    assert (counts(run.steps["load"]), numbers(), traces()) == ((3, 2, 0, 1), [1, 3], ["a", "c"])


@pytest.mark.parametrize(
    "second",
    [
        lambda: tracing,
        lambda: RoutingWriter({False: ModelWriter(Trace, fields=["text"]), True: refusing_b}, lambda x: x.text == "b"),
    ],
    ids=["function", "nested"],
)
def test_any_other_that_wrote_rows_fails_the_step_and_nothing_counts_as_written(csv_file, second):
    run = load(csv_file, second())

    assert (run.status, run.steps["load"].written, numbers(), traces()) == ("FAILED", 0, [], [])
    assert "declare exactly_once=True" in run.error


def test_a_function_that_only_reads_the_database_is_called_once(csv_file):
    calls = []

    run = load(csv_file, lambda chunk: calls.append(Row.objects.count()) or refusing_b(chunk))

    assert (run.status, numbers(), calls) == ("COMPLETED", [1, 3], [3])


def test_a_swallowed_error_fails_the_step(csv_file):
    Vendor.objects.create(code="a")

    def swallow(chunk):
        with suppress(IntegrityError):
            Vendor.objects.create(code="a")

    run = load(csv_file, swallow)

    assert (run.status, run.steps["load"].written, "caught the error" in run.error) == ("FAILED", 0, True)
