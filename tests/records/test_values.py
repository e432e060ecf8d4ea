import enum
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.db import models

from jobs import BadRecord
from jobs.definition.errors import DefinitionError
from jobs.records import Column, parse_value


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Level(models.IntegerChoices):
    LOW = 1, "Not urgent"


DAY = date(2024, 1, 31)
ID = UUID(int=255)
Compact = Annotated[date, Column(format="%Y%m%d")]

GOOD = [
    (int, 12, [" 12 ", "012", "12.0", "+12", "12,00", "1.2e1", "１２", "١٢"]),
    (int, -1234567, ["-1,234,567", "-1.234.567", "1 234 567-", "(1'234'567)", "\u22121234567", "-12,34,567"]),
    (Decimal, Decimal("1234.56"), ["1.234,56", "1,234.56", "1234,56", "1\u00a0234,56", "1.23456E3"]),
    (Decimal, Decimal("1.234"), ["1.234"]),
    (float, 0.5, [".5", "0,500", "5e-1"]),
    (bool, True, ["yes", "TRUE", "1", " Y "]),
    (bool, False, ["No", "false", "0"]),
    (date, DAY, ["2024-01-31", "2024/01/31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/2024", "20240131"]),
    (date, DAY, ["２０２４／０１／３１"]),
    (date, DAY, ["31 Jan 2024", "31-JAN-2024", "January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31 00:00:00"]),
    (time, time(17, 5), ["17:05", "17:05:00.0000000", "5:05 PM"]),
    (time, time(0, 5), ["12:05 am"]),
    (
        datetime,
        datetime(2024, 1, 31, 9, tzinfo=UTC),
        ["2024-01-31T09:00:00Z", "31/01/2024 9:00", "31/Jan/2024:10:00:00 +0100"],
    ),
    (timedelta, timedelta(hours=26), ["26:00:00", "1 02:00:00", "P1DT2H"]),
    (UUID, ID, [str(ID), ID.hex.upper(), f"{{{ID}}}"]),
    (Literal["north", "south"], "north", ["north", " NORTH "]),
    (Literal["a", "A"], "A", ["A"]),
    (Size, Size.SMALL, ["s", "S", "small"]),
    (Level, Level.LOW, ["1", "not urgent"]),
    (int | None, None, ["", "  "]),
    (str, "", [""]),
    (list[date], [DAY], ['["31.01.2024"]']),
    (dict[int, bool], {1: True}, ['{"1": "yes"}']),
    (Compact, DAY, ["20240131", "2024-01-31"]),
    (Annotated[set | None, Column(convert=set)], {"a"}, ["aa"]),
]
BAD = [
    (int, ["12.5", "1_2", "", "1E5", "1²", "0x10", "1 2", "--1", "9" * 5000, "1,234", "1.000"]),
    (Decimal, ["nan", "Infinity", "1_0", "1,234", "1.2.3", "1,23.4", "$4", ".", "1e99999", "5%"]),
    (float, ["inf", "1e999"]),
    (bool, ["2", "maybe"]),
    (date, ["01/02/2024", "2024-02-30", "2024-W05-3", "31/01/24", "31/01-2024", "2024-01-31 09:00", "45322"]),
    (time, ["24:00", "9", "13:00 pm", "09:00:00.1234567"]),
    (datetime, ["2024-01-31 09:00 CET", "2024-01-31T09:00:00+25:00"]),
    (timedelta, ["1:30", "9" * 30 + ":00:00"]),
    (UUID, ["1234", "_" + "0" * 31]),
    (Literal["ab", "AB"], ["Ab"]),
    (list[int], ["1", "[1,", "[null]"]),
    (Compact, ["2024111"]),
    (Annotated[Decimal, Column(convert=Decimal)], ["x"]),
]


@pytest.mark.parametrize(
    ("kind", "expected", "text"), [(kind, value, text) for kind, value, texts in GOOD for text in texts]
)
def test_a_value_is_read_however_it_is_written(kind, expected, text):
    value = parse_value(text, kind)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "text"), [(kind, text) for kind, texts in BAD for text in texts], ids=lambda v: str(v)[:30]
)
def test_a_doubtful_value_is_refused_briefly_and_by_name(kind, text):
    with pytest.raises(BadRecord) as raised:
        parse_value(text, kind, name="it")
    assert raised.value.field == "it"
    assert len(str(raised.value)) < 200
    assert len(text) < 3 or text not in raised.value.cause


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("forty", int, 'age is "forty", which is not a whole number.'),
        ("a\n\x1b", int, 'age is "a\\n\\x1b", which is not a whole number.'),
        (" ", int, "age is empty."),
        ("m", Size, 'age is "m", which is not one of s, l.'),
        (
            "01/02/2024",
            date,
            'age is "01/02/2024", which may have the day or the month first. Write 2024-02-01 or 2024-01-02.',
        ),
    ],
)
def test_the_message_says_what_was_found_and_what_is_wanted(text, kind, message):
    with pytest.raises(BadRecord) as raised:
        parse_value(text, kind, name="age")
    assert str(raised.value) == message


def test_only_a_time_with_no_zone_takes_the_jobs():
    zone = ZoneInfo("America/New_York")
    assert parse_value("2024-07-01 09:00", datetime, time_zone=zone).utcoffset() == timedelta(hours=-4)
    assert parse_value("2024-07-01 09:00+05:30", datetime, time_zone=zone).tzinfo == timezone(timedelta(hours=5.5))


@pytest.mark.parametrize("kind", [complex, int | str, Annotated[int, Column(format="%d")]])
def test_a_type_that_cannot_be_read_is_the_developers_mistake(kind):
    with pytest.raises(DefinitionError):
        parse_value("1", kind)
