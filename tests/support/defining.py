"""For tests that define their jobs in place."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from django.db import connection

from jobs.definition.job import declared
from jobs.operations.access import Actor
from jobs.operations.refusals import Refusal
from jobs.records.writer import Writer
from tests.testapp.models.engine import Row, Trace

OPERATOR = Actor("operator")


@dataclass
class Line:
    number: int
    text: str


class RowWriter(Writer):
    """A transactional writer that knows nothing of which record is at fault."""

    transactional = True

    def write(self, chunk):
        Row.objects.bulk_create(Row(number=getattr(record, "number", record)) for record in chunk)


def numbers():
    return list(Row.objects.order_by("id").values_list("number", flat=True))


def trace(text):
    Trace.objects.create(text=text)


def traces():
    return list(Trace.objects.order_by("id").values_list("text", flat=True))


def counts(step):
    return step.read, step.written, step.filtered, step.skipped


class Fuse:
    """Raises each time it is passed, until it is mended or has blown `times` times."""

    def __init__(self, times=None, error=RuntimeError):
        self.times, self.error, self.passes = times, error, 0

    def __call__(self, *_):
        self.passes += 1
        if self.times is None or self.passes <= self.times:
            raise self.error("blown")

    def mend(self):
        self.times = 0


def at_once(calls):
    """Make each call in a thread, with a connection of its own. Return what each returned or raised."""
    start = threading.Barrier(len(calls))

    def make(call):
        try:
            start.wait()
            return call()
        except Exception as error:  # noqa: BLE001
            return error
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(make, calls))


def deploy(body, *, name="load", **keywords):
    """Make the class `body` the job of that name, in place of any that has it."""
    declared[:] = [job for job in declared if job._options.name != name]
    return type(body.__name__, (body,), {"__qualname__": "<locals>"}, name=name, **keywords)


def refusal_of(call, *arguments, **options):
    with pytest.raises(Refusal) as refused:
        call(*arguments, **options)
    return refused.value
