from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs import BadRecord
from jobs.definition.errors import DefinitionError
from jobs.definition.read_options import ReadOptions
from jobs.records.conversion import convert
from jobs.records.kinds import BadValue, Conventions, Notation
from jobs.records.schema import schema_of


def converted(record, *rows):
    return convert(schema_of(record), list(zip(*rows, strict=True)), lambda field: Notation())


def test_an_empty_cell_is_none_or_the_default_or_empty_text_or_bad():
    @dataclass(kw_only=True, frozen=True)
    class Row:
        optional: int | None = 5
        counted: int = 7
        tags: list[str] = field(default_factory=list)
        text: str
        needed: int

    first, second, bad = converted(Row, ["", "", "", "", "1"], [None, None, "", "", "2"], ["", "", "", "", ""])
    assert first == Row(optional=None, counted=7, tags=[], text="", needed=1)
    assert second.optional == 5
    assert first.tags is not second.tags
    assert (str(bad), bad.field) == ("needed is empty.", "needed")


@pytest.mark.parametrize(
    ("error", "message", "name", "cause"),
    [
        (BadRecord("-1 is too low.", field="age"), "-1 is too low.", "age", "age is not valid"),
        (ValidationError("-1 is too low"), "-1 is too low.", "", "Not a valid record"),
        (ValidationError({"age": "too low"}), "age is not valid. Too low.", "age", "age is not valid"),
    ],
)
def test_a_records_own_check_refuses_only_that_record(error, message, name, cause):
    @dataclass
    class Row:
        age: int

        def __post_init__(self):
            if self.age < 0:
                raise error

    good, refused, unread = converted(Row, ["1"], ["-1"], ["x"])
    assert (good.age, unread.cause) == (1, "age is not a whole number")
    assert (str(refused), refused.field, refused.cause) == (message, name, cause)


def test_a_bug_in_a_records_own_check_is_not_a_bad_record():
    row = make_dataclass("Row", [("age", int)], namespace={"__post_init__": lambda self: int("x")})
    with pytest.raises(ValueError, match="invalid literal"):
        converted(row, ["1"])


def test_a_class_that_is_no_dataclass_is_the_developers_mistake():
    with pytest.raises(DefinitionError, match="@dataclass"):
        schema_of(str)


SAMPLES = {
    int: ["12", "-3", "0", "1_2", "１２", "1" * 1001, "12.0", "1,234", "1.234.567", " 1 234 ", "1e1"],
    float: ["1.5", "1,5", "1.234", "-0", "nan", "1e5", "9" * 400],
    Decimal: ["1.50", "1,50", "1.234", "1,234", "-0.0", "5.", "NaN", "1_0", "-1.234,50", "1,23,456.7", " 1.234"],
    date: ["2024-01-31", "2024-W05-3", "31/01/2024", "01/02/2024", "2024031", "31/01/24", "45376", "0000-01-01"],
    datetime: [
        "2024-03-31 02:30:00",
        "2024-01-31T24:00:00",
        "2024-01-31T09:00:00+01:99",
        "2024-01-31T09:00:00.5Z",
        "2024-01-31 09:00-0160",
        "2024-01-31 09:00:00+01",
        "01/02/2024 17:05",
        "1/31/2024 5:05 PM",
        "31.01.2024 17:05:00 +01:00",
    ],
    time: ["09:30", "24:00", "09:30:60", "0930", "9:30 am", "09:30:00.25-01:60"],
    bool: ["yes", "0"],
    Literal["a", "1"]: ["a", "A"],
    str: ["a", "\0", "\ud800"],
}


@st.composite
def columns(draw, samples):
    """Mostly alike, as a column must be to take the quick way."""
    text = draw(st.sampled_from(samples))
    at = draw(st.integers(0, len(text)))
    slip = text[:at] + draw(st.text("0169-+.,:_ eTZ\n٣", max_size=2)) + text[at + draw(st.integers(0, 1)) :]
    return draw(st.lists(st.sampled_from([text, text, slip, slip, "", None, *samples[:1]]), min_size=1, max_size=3))


NOTATIONS = st.builds(
    Notation,
    st.just(ZoneInfo("Europe/Berlin")),
    st.sampled_from(
        [
            ReadOptions(),
            ReadOptions(date_order="MDY", decimal_mark=","),
            ReadOptions(century=1950, date_serials=1900, empty_values="0,a"),
        ]
    ),
    st.sampled_from([Conventions(), Conventions(date_order="DMY", decimal_mark="."), Conventions(decimal_mark=",")]),
    st.booleans(),
)


@pytest.mark.parametrize("kind", SAMPLES, ids=str)
def test_a_whole_column_converts_just_as_its_cells_do_one_by_one(kind):
    schemas = [schema_of(make_dataclass("Row", [("value", hint)])) for hint in (kind, kind | None)]

    @settings(derandomize=True, deadline=None, max_examples=250, database=None)
    @given(columns(SAMPLES[kind]), NOTATIONS, st.sampled_from(schemas))
    def check(cells, notation, schema):
        for cell, record in zip(cells, convert(schema, [cells], lambda field: notation), strict=True):
            try:
                expected = repr(schema.make(schema.fields[0].parse(cell, notation)))
            except BadValue as error:
                expected = str(error.of("value", cell))
            assert str(record).startswith(expected)

    check()
