from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import pytest
from django.contrib.auth.models import Permission
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.records import fields_of, parse_value
from tests.records.test_values import Size


@dataclass(slots=True)
class Point:
    x: int
    y: Decimal | None


class Pair(NamedTuple):
    x: int
    y: None


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (Point(1, None), {"x": "1", "y": ""}),
        (Pair(1, None), {"x": "1", "y": ""}),
        ({"x": True, 2: [Decimal("0.10")]}, {"x": "true", "2": "[0.10]"}),
        (["a", 2], {"1": "a", "2": "2"}),
        ("word", {"value": "word"}),
        ({"x": Unprintable(), "y": 1}, {"x": "<Unprintable>", "y": "1"}),
        ({Unprintable(): 1}, {"value": "<dict>"}),
    ],
)
def test_any_record_has_fields(record, fields):
    assert fields_of(record) == fields


def test_a_model_instance_gives_what_is_loaded_and_runs_no_query():
    deferred = Permission.from_db("default", ["id", "content_type_id"], [3, 7])
    assert fields_of(deferred) == {"id": "3", "content_type_id": "7"}


DECIMALS = st.decimals(-(10**12), 10**12, allow_nan=False) | st.decimals(0, 999, places=3)
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
VALUES = {
    str: TEXT,
    int: st.integers(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    Decimal: DECIMALS,
    bool: st.booleans(),
    date | None: st.none() | st.dates(),
    time: st.times(),
    datetime: st.datetimes(timezones=st.just(UTC)),
    timedelta: st.timedeltas(),
    UUID: st.uuids(),
    bytes: st.binary(),
    Size: st.sampled_from(Size),
    list[Point]: st.lists(st.builds(Point, st.integers(), st.none() | DECIMALS), max_size=3),
    dict[str, list[str]]: st.dictionaries(TEXT, st.lists(TEXT, max_size=2), max_size=2),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(data=st.data())
def test_a_value_reads_back_exactly_from_its_text(kind, data):
    value = data.draw(VALUES[kind])
    assert parse_value(fields_of({"it": value})["it"], kind) == value
