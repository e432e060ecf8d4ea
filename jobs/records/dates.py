"""Dates and times, as people and programs write them."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from django.utils.dateparse import parse_duration

from jobs.records.kinds import CURES, NOT_SHOWN, BadValue, FieldKind, Notation, Unclear
from jobs.records.text import with_plain_digits

MAX_LENGTH = 80
MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for length in (3, 9)} | {
    "sept": 9
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
DAY_FORMS = [
    re.compile(form, re.ASCII | re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)([-/.]) ?(?P<second>\d\d?)\2 ?(?P<year>\d{4})",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_WEEKDAY}{_DAY}[-/ ]?(?P<month>[a-z]{{3,9}})\.?,?[-/ ]?(?P<year>\d{{4}})",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ](?P<year>\d{{4}})",
    )
]
SHORT_YEAR = re.compile(r"(\d\d?([-/.]) ?\d\d?\2 ?|.*[a-z]{3}.*[-/ ])\d\d", re.ASCII | re.IGNORECASE)
SERIAL = re.compile(r"([1-9]\d{2,5})(?:[.,](\d{1,20}))?", re.ASCII)
"""Days, as a spreadsheet counts them. Those before March 1900 it counts wrongly."""
DAY_ZERO = {"1900": date(1899, 12, 30), "1904": date(1904, 1, 1)}
CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?(?:[ \u202f]?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?[0-5]\d(?::[0-5]\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)
BEFORE_CLOCK = re.compile(r"(?:,? +|[Tt]|(?<=\d{4}):)(?=\d\d?:\d\d)")
ZEROS = bytes.maketrans(b"123456789", b"000000000")
ISO_CLOCK = re.compile(rb"00:00(:00(\.0{1,6})?)?(?P<zone>Z|[-+]00(:?00)?)?")
ISO_MOMENT = re.compile(rb"0000-00-00[T ]" + ISO_CLOCK.pattern)
OVER_TWELVE = {
    "DMY": re.compile(r"\0\s*+(?:1[3-9]|[23]\d)[-/.][^\0]*"),
    "MDY": re.compile(r"\0\s*+\d\d?+[-/.] ?+(?:1[3-9]|[23]\d)[^\0]*"),
}
"""Finds the texts that may show an order, among many that each follow a NUL."""
MAY_START_WITH_YEAR = re.compile(r"\d\d-\d\d-\d\d")
LONG_OFFSET = re.compile(r"[-+]\d\d:?[6-9]\d ")
REMEMBERED = 50_000
"""A column repeats its days and its times of day, so this many of each are read only once."""


@lru_cache(maxsize=REMEMBERED)
def readings(text: str) -> tuple[date | None, date | None]:
    """The day that the text means if days come first, and if months do."""
    found = next(filter(None, (form.fullmatch(text) for form in DAY_FORMS)), None)
    if found is None:
        return None, None
    year = int(found["year"])
    if "first" in found.re.groupindex:
        first, second = int(found["first"]), int(found["second"])
        return _day(year, second, first), _day(year, first, second)
    month = found["month"]
    day = _day(year, int(month) if month.isdigit() else MONTHS.get(month.lower(), 0), int(found["day"]))
    return day, day


def _day(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None


def _day_and_clock(text: str) -> tuple[str, str]:
    text = text.strip()
    if len(text) > MAX_LENGTH:
        return "", ""
    text = with_plain_digits(text)
    if ":" in text and (gap := BEFORE_CLOCK.search(text)):
        return text[: gap.start()], text[gap.end() :]
    return text, ""


def _with_century(text: str, century: int, *, year_first: bool) -> str:
    """`century` is the first of the hundred years that two digits may mean."""
    if not SHORT_YEAR.fullmatch(text) or (year_first and not text[:2].isdigit()):
        return text
    year = century + (int(text[:2] if year_first else text[-2:]) - century) % 100
    return f"{year}{text[2:]}" if year_first else f"{text[:-2]}{year}"


def _is_some_day(text: str) -> bool:
    """In either order, and in any century."""
    return any(readings(_with_century(text, 2000, year_first=False)))


@lru_cache(maxsize=REMEMBERED)
def _clock(text: str, problem: str) -> time:
    if not (found := CLOCK.fullmatch(text)):
        raise BadValue(problem)
    hour, part = int(found["hour"]), found["part"] or ""
    if found["half"]:
        if not 1 <= hour <= 12:
            raise BadValue(problem)
        hour = hour % 12 + (12 if found["half"] in "pP" else 0)
    if part[6:].strip("0"):
        raise BadValue("is finer than a microsecond", "Keep six decimals at most.")
    try:
        microsecond = int(part[:6].ljust(6, "0"))
        return time(hour, int(found["minute"]), int(found["second"] or 0), microsecond, _zone(found["zone"]))
    except ValueError:
        raise BadValue(problem) from None


def _zone(text: str | None) -> tzinfo | None:
    if text is None:
        return None
    if text.isalpha():
        return UTC
    digits = text[1:].replace(":", "").ljust(6, "0")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4]), seconds=int(digits[4:]))
    return timezone(-offset if text[0] == "-" else offset)


def _shapes(texts: Sequence[str]) -> set[bytes]:
    """The forms that the texts have, with 0 for each digit."""
    first = texts[0].encode("ascii", "replace").translate(ZEROS)
    joined = "\n".join(texts).encode("ascii", "replace").translate(ZEROS)
    if joined + b"\n" == (first + b"\n") * len(texts):
        return {first}
    shapes = joined.split(b"\n")
    return set(shapes) if len(shapes) == len(texts) else {b""}


def _are_iso(form: re.Pattern[bytes], texts: Sequence[str]) -> bool:
    """Whether `fromisoformat` can be trusted with the texts, and either all or none of them have a zone."""
    found = list(map(form.fullmatch, _shapes(texts)))
    if not all(found) or len({bool(each and each["zone"]) for each in found}) > 1:
        return False
    # It takes an offset of 99 minutes and, in newer Pythons, the hour 24.
    joined = " " + " ".join(texts)
    has_offset = any(each and each["zone"] not in (None, b"Z") for each in found)
    return " 24:" not in joined and "T24:" not in joined and not (has_offset and LONG_OFFSET.search(joined + " "))


def _in_zone(days: Sequence[date], clocks: Iterable[time], zone: tzinfo) -> list[datetime]:
    return list(map(datetime.combine, days, clocks, repeat(zone)))


class Dated(FieldKind):
    """A value that starts with a day."""

    problem: str
    has_evidence = True

    def day_and_clock(self, text: str, notation: Notation) -> tuple[str, str]:
        """Its two parts, with a serial or a year of two digits written out if the read options say how."""
        day, clock = _day_and_clock(text)
        given = notation.given
        if given.date_serials and not clock and (serial := SERIAL.fullmatch(day)):
            seconds = round(float(f"0.{serial[2] or 0}") * 86_400)
            start = datetime.combine(DAY_ZERO[str(given.date_serials)], time.min)
            day, _, clock = (start + timedelta(int(serial[1]), seconds)).isoformat().partition("T")
        elif given.century:
            if not given.date_order and MAY_START_WITH_YEAR.fullmatch(day):
                cure = "Set the file's date_order option to DMY, MDY or YMD (year first)."
                hint = "Write the year with four digits."
                raise Unclear("may have the year first or last", hint, cure=cure, read_option="date_order")
            day = _with_century(day, int(given.century), year_first=given.date_order == "YMD")
        return day, clock

    def day(self, text: str, notation: Notation) -> date:
        day_first, month_first = readings(text)
        if day_first and day_first == month_first:
            return day_first
        if day_first and month_first:
            if order := notation.throughout("date_order"):
                return day_first if order == "DMY" else month_first
            raise Unclear(
                "may have the day or the month first",
                f"Write {day_first} or {month_first}.",
                cure=f"{NOT_SHOWN} {CURES['date_order']}",
                read_option="date_order",
            )
        if not (only := day_first or month_first):
            raise self._not_a_day(text)
        if not notation.allows("date_order", "DMY" if day_first else "MDY"):
            raise BadValue(self.problem, f"This column has the {'month' if day_first else 'day'} first.")
        return only

    def days(self, texts: Sequence[str], notation: Notation) -> Sequence[date] | None:
        """What `day` gives for each text, if it takes them all."""
        if _shapes(texts) == {b"0000-00-00"}:
            return list(map(date.fromisoformat, texts))
        if max(map(len, texts)) > MAX_LENGTH:
            return None
        day_first, month_first = zip(*map(readings, texts), strict=True)
        order: str | None = "DMY"
        if day_first != month_first:
            two_ways = any(one and other and one != other for one, other in zip(day_first, month_first, strict=True))
            order = notation.throughout("date_order") if two_ways else notation.so_far("date_order")
        days = day_first if order == "DMY" else month_first
        return days if order and all(days) else None

    def evidence(self, texts: Sequence[str]) -> set[tuple[str, str]]:
        joined = with_plain_digits("\0" + "\0".join(texts))
        return {
            ("date_order", order)
            for order, form in OVER_TWELVE.items()
            if any(_is_some_day(_day_and_clock(found[0][1:])[0]) for found in form.finditer(joined))
        }

    def _not_a_day(self, text: str) -> BadValue:
        if SHORT_YEAR.fullmatch(text) and _is_some_day(text):
            cure = (
                "Or set the file's century option to the first year that two digits may mean, such as 2000 or 1950. "
                "If the year comes first, set its date_order option to YMD too."
            )
            return BadValue(self.problem, "Write the year with four digits.", cure=cure, read_option="century")
        if SERIAL.fullmatch(text):
            cure = "If it is a spreadsheet's count of days, set the file's date_serials option to 1900."
            return BadValue(self.problem, cure=cure, read_option="date_serials")
        return BadValue(self.problem)


class Date(Dated):
    problem = "is not a date"

    def parse(self, text: str, notation: Notation) -> date:
        day, clock = self.day_and_clock(text, notation)
        if clock and _clock(clock, self.problem).replace(tzinfo=None) != time.min:
            raise BadValue(self.problem, "It has a time of day as well.")
        return self.day(day, notation)

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[date] | None:
        return self.days(texts, notation)


class Moment(Dated):
    problem = "is not a date and time"

    def parse(self, text: str, notation: Notation) -> datetime:
        day, rest = self.day_and_clock(text, notation)
        clock = _clock(rest, self.problem) if rest else time.min
        return datetime.combine(self.day(day, notation), clock, clock.tzinfo or notation.time_zone)

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[datetime] | None:
        if _are_iso(ISO_MOMENT, texts):
            moments = list(map(datetime.fromisoformat, texts))
            return moments if moments[0].tzinfo else _in_zone(moments, map(datetime.time, moments), notation.time_zone)
        written_days, _, written_clocks = zip(*map(str.partition, texts, repeat(" ")), strict=True)
        if max(map(len, texts)) > MAX_LENGTH or not (clocks := Clock().parse_plain(written_clocks, notation)):
            return None
        if any(map(attrgetter("tzinfo"), clocks)) or not (days := self.days(written_days, notation)):
            return None
        return _in_zone(days, clocks, notation.time_zone)


class Clock(FieldKind):
    problem = "is not a time"

    def parse(self, text: str, notation: Notation) -> time:
        text = text.strip()
        return _clock(with_plain_digits(text) if len(text) <= MAX_LENGTH else "", self.problem)

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[time] | None:
        if _are_iso(ISO_CLOCK, texts):
            return list(map(time.fromisoformat, texts))
        return list(map(_clock, texts, repeat(self.problem))) if max(map(len, texts)) <= MAX_LENGTH else None


class Duration(FieldKind):
    def parse(self, text: str, notation: Notation) -> timedelta:
        # Django reads 1:30 as minutes and seconds, and people as hours and minutes.
        clear = text.isascii() and len(text) <= MAX_LENGTH and (text.count(":") == 2 or "P" in text)
        try:
            value = parse_duration(text.strip()) if clear else None
        except (OverflowError, ValueError):
            value = None
        if value is None:
            raise BadValue("is not a duration", "Write it as hours:minutes:seconds.")
        return value


@lru_cache(maxsize=REMEMBERED)
def _formatted(text: str, pattern: str) -> datetime:
    moment = datetime.strptime(text, pattern)  # noqa: DTZ007
    # strptime takes 2024111 for %Y%m%d, which may be in January or in November.
    if text.isdigit() and len(text) != len(moment.strftime(pattern)):
        raise ValueError
    return moment


class Formatted(FieldKind):
    """A date or a time in the `strptime` format that the job gives, or in ISO form, as a workbook's cells are."""

    def __init__(self, pattern: str, usual: FieldKind) -> None:
        self.pattern = pattern
        self.usual = usual

    def parse(self, text: str, notation: Notation) -> Any:
        text = text.strip()
        try:
            moment = _formatted(text if len(text) <= MAX_LENGTH else "", self.pattern)
        except ValueError:
            if re.match(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d", text):
                return self.usual.parse(text, notation)
            example = datetime(2024, 12, 31, 23, 59, 58, tzinfo=UTC).strftime(self.pattern)
            raise BadValue(f"is not written like {example}") from None
        if isinstance(self.usual, Moment):
            return moment if moment.tzinfo else moment.replace(tzinfo=notation.time_zone)
        return moment.date() if isinstance(self.usual, Date) else moment.timetz()
