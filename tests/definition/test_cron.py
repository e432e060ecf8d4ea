from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.definition.cron import BadCron, Cron
from jobs.definition.placeholders import fill


def times(line, zone, start, count):
    cron = Cron(line, zone)
    after = cron.after(datetime.fromisoformat(start).replace(tzinfo=cron.zone))
    return [f"{time.astimezone(cron.zone):%a %d %H:%M:%S %Z}" for time in islice(after, count)]


@pytest.mark.parametrize("line", ["30 2 * * *", "0 30 2 * * ?"])
def test_a_time_that_the_clock_jumps_over_comes_at_the_end_of_the_jump(line):
    assert times(line, "Europe/Paris", "2026-03-28 12:00", 2) == ["Sun 29 03:00:00 CEST", "Mon 30 02:30:00 CEST"]


@pytest.mark.parametrize("line", ["30 2 * * *", "0 30 2 * * ?"])
def test_a_time_that_the_clock_shows_twice_comes_once(line):
    assert times(line, "Europe/Paris", "2026-10-24 12:00", 2) == ["Sun 25 02:30:00 CEST", "Mon 26 02:30:00 CET"]


def test_an_hourly_line_comes_every_hour_through_both_changes():
    assert times("@hourly", "Europe/Paris", "2026-10-25 01:30", 2) == ["Sun 25 02:00:00 CEST", "Sun 25 02:00:00 CET"]
    assert times("@hourly", "Europe/Paris", "2026-03-29 00:30", 2) == ["Sun 29 01:00:00 CET", "Sun 29 03:00:00 CEST"]


ZONES = ["Europe/Paris", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]


@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(st.sampled_from(ZONES), st.integers(0, 3), st.integers(0, 59), st.sampled_from(["", "15 "]))
def test_a_daily_line_comes_once_on_each_day_of_a_year_wherever_it_is_asked_from(zone, hour, minute, seconds):
    cron = Cron(f"{seconds}{minute} {hour} * * *", zone)
    start, end = (datetime(year, 1, 1, tzinfo=cron.zone) - timedelta(seconds=1) for year in (2026, 2027))
    year = list(takewhile(lambda time: time <= end, cron.after(start)))

    assert list(Counter(time.astimezone(cron.zone).date() for time in year).values()) == [1] * 365
    assert [cron.next_after(time + timedelta(minutes=40)) for time in year[:-1]] == year[1:]


@pytest.mark.parametrize(
    ("line", "words", "first"),
    [
        ("@daily", "At 00:00 every day", ["Fri 02 00:00:00 UTC", "Sat 03 00:00:00 UTC"]),
        ("0 0 8 ? * SAT-SUN", "At 08:00 on Saturday and Sunday", ["Sat 03 08:00:00 UTC", "Sun 04 08:00:00 UTC"]),
        ("*/20 * * * * *", "Every 20th second", ["Thu 01 00:00:20 UTC", "Thu 01 00:00:40 UTC"]),
        ("0 0 9 1-7 * MON", "but only on Monday", ["Mon 05 09:00:00 UTC", "Mon 02 09:00:00 UTC"]),
        ("0 9 2 * MON", "and on Monday", ["Fri 02 09:00:00 UTC", "Mon 05 09:00:00 UTC"]),
    ],
)
def test_a_line_means_what_it_does_in_cron_or_with_six_fields_in_spring(line, words, first):
    assert words in Cron(line, "UTC").words
    assert times(line, "UTC", "2026-01-01 00:00", 2) == first


@pytest.mark.parametrize(
    ("line", "cure"), [("0 0 9 L-3 * ?", "Write L for the month's last day, or 25-28"), ("0 9 15W * *", "Write 15 for")]
)
def test_springs_days_that_are_not_supported_are_refused_with_what_to_write_instead(line, cure):
    with pytest.raises(BadCron, match=cure):
        Cron(line, "UTC")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(["*", "?", "0", "7", "31", "L", "LW", "1-5", "*/2", "2,4", "MON#2", "5L", "L/2", "²", "-"]),
        min_size=4,
        max_size=7,
    )
)
def test_any_line_is_either_refused_or_can_be_put_in_words(fields):
    try:
        cron = Cron(" ".join(fields), "UTC")
    except BadCron as error:
        assert "cron line" in str(error) or "never comes" in str(error)  # noqa: PT017
    else:
        assert cron.words
        assert cron.next_after(now := datetime.now(UTC)) > now


@pytest.mark.parametrize(
    ("value", "filled"),
    [
        ("{yesterday}", "2028-02-29"),
        ("{last_month}", "2028-02"),
        ("{last_month_start}/{last_month_end}", "2028-02-01/2028-02-29"),
        ("sales-{today:%Y%m%d}.csv", "sales-20280301.csv"),
        ("{now}", "2028-03-01T00:30:00+01:00"),
        ('{{today}} {"a": 1} x{3}', '{today} {"a": 1} x{3}'),
    ],
)
def test_placeholders_follow_the_calendar_of_the_schedules_zone(value, filled):
    assert fill(value, datetime(2028, 3, 1, 0, 30, tzinfo=ZoneInfo("Europe/Paris"))) == filled
