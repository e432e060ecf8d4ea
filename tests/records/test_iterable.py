import json
import logging
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
from django.utils import timezone

from jobs import BadRecord, JobError
from jobs.records.iterable import IterableReader
from tests.support.reading import batches
from tests.testapp.models.engine import Row


@dataclass(slots=True)
class Member:
    group: str
    name: Any


@dataclass
class Known:
    id: int | None
    name: Any


class Pair(NamedTuple):
    group: str
    name: Any


class Plain:
    def __init__(self, group, name):
        self.group, self.name = group, name


SHAPES = {
    "tuple": lambda *values: values,
    "list": lambda *values: list(values),
    "named tuple": Pair,
    "dict": lambda group, name: {"group": group, "name": name},
    "dict with no id yet": lambda group, name: {"id": None, "group": group, "name": name},
    "nested": lambda group, name: {"group": group, "members": [SimpleNamespace(name=name)]},
    "dataclass": Member,
    "dataclass with no id yet": lambda _, name: Known(None, name),
    "object": Plain,
    "unsaved instance": lambda _, name: Row(number=1, text=name),
}
each_shape = pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)


def checkpoint_after(records, size=1000):
    *_, last = batches(IterableReader(records), size)
    return json.loads(json.dumps(last.checkpoint))


def rest(records, checkpoint):
    return [record for batch in batches(IterableReader(records), 2, checkpoint) for record in batch.records]


@each_shape
@pytest.mark.parametrize("later", ["abcde", "xcde", "cbde", "b"])
def test_a_restart_is_refused_if_any_record_before_the_checkpoint_differs(make, later):
    checkpoint = checkpoint_after([make("north", name) for name in "bcd"])

    with pytest.raises(JobError, match=r"The input has changed: its first 3 records.*Put it back.*an id"):
        rest([make("north", name) for name in later], checkpoint)


@each_shape
def test_a_restart_goes_on_if_only_readings_of_the_clock_differ(make):
    def records(count):
        return [make("north", timezone.now().replace(microsecond=count)) for _ in range(count)]

    assert len(rest(records(5), checkpoint_after(records(3)))) == 2


@pytest.mark.parametrize(
    "make",
    [Known, lambda key, name: {"name": name, "id": key}, lambda key, name: {"pk": key, "name": name}, Row],
)
def test_records_with_an_id_are_compared_by_that_alone(make):
    checkpoint = checkpoint_after([make(key, 1) for key in (0, 1, 2)])

    assert len(rest([make(key, 2) for key in (0, 1, 2, 3)], checkpoint)) == 1
    with pytest.raises(JobError, match="The input has changed"):
        rest([make(key, 1) for key in (1, 0, 2, 3)], checkpoint)


def test_a_stated_time_is_compared():
    checkpoint = checkpoint_after([("a", datetime(2026, 1, 1, tzinfo=UTC))])

    with pytest.raises(JobError, match="The input has changed"):
        rest([("a", datetime(2026, 1, 2, tzinfo=UTC))], checkpoint)


def mixed():
    @dataclass
    class Node:
        others: list = field(default_factory=list)

    node, words = Node(), {"one", "two", "three", "four"}
    node.others.append(node)
    values = ["é", 1.5, None, words, dict.fromkeys(words, 1), date(2026, 1, 2), Decimal(1), b"", object(), node]
    values += [logging.getLogger("a"), mixed]
    return [1, 2, (), {}, BadRecord("No."), *values, *(make("g", each) for make in SHAPES.values() for each in values)]


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_checkpoint_does_not_depend_on_the_size_of_chunks(size):
    assert checkpoint_after(mixed(), size) == checkpoint_after(mixed())


def test_the_checkpoint_is_the_same_in_another_process(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")
    code = "import django; django.setup(); from tests.records.test_iterable import *; print(checkpoint_after(mixed()))"

    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert printed.strip() == str(checkpoint_after(mixed()))


def test_a_stored_checkpoint_stays_valid():
    records = [1, ("a", date(2026, 1, 2)), {"id": 7}, {"b": {2, 1}, "a": None}, Member("g", "n"), "last"]

    assert rest(records, {"count": 5, "digest": "6f74e2bb2591494d"}) == ["last"]


def test_a_checkpoint_with_no_digest_is_checked_by_its_last_record_and_then_gains_one():
    stored = [2, "d4735e3a265e16ee"]

    (batch,) = batches(IterableReader([1, 2, 3]), 5, stored)

    assert (batch.records, batch.checkpoint) == ([3], checkpoint_after([1, 2, 3]))
    for shifted in ([0, 1, 2, 3], [2]):
        with pytest.raises(JobError, match="The input has changed"):
            rest(shifted, stored)
