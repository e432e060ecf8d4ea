"""Quick and exact handling of single values."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import MAXYEAR, date, datetime, time
from decimal import MAX_PREC, Context, Decimal
from functools import cache
from typing import Any
from uuid import UUID

from jobs.records.text import decimal_text

NUMBERS = (int, float, Decimal)

TEXT_OF: dict[type, Callable[[Any], str]] = {
    int: repr,
    float: repr,
    bool: {True: "true", False: "false"}.__getitem__,
    Decimal: decimal_text,
    UUID: str,
    datetime: datetime.isoformat,
    time: time.isoformat,
}
"""What `text_of` gives for a value of exactly this type, which PostgreSQL reads too."""

EXACT = Context(prec=MAX_PREC)
"""Decimal arithmetic that never rounds to 28 digits, as the default does."""

_DAYS = [[f"-{month:02}-{day:02}" for day in range(32)] for month in range(13)]


def kinds_in(values: list[Any]) -> set[type]:
    """The types in a column. If all are text, which joining them shows quickest, subclasses count as `str`."""
    if values and type(values[0]) is str and len(values[0]) < 100:
        with suppress(TypeError):
            "".join(values)
            return {str}
    return set(map(type, values))


@cache
def _years() -> list[str]:
    return [f"{year:04}" for year in range(MAXYEAR + 1)]


def date_texts(dates: Iterable[date | None]) -> list[str | None]:
    """As `isoformat`, in a fifth of the time. These tables stay in the processor's cache, as one of dates would not."""
    years, days = _years(), _DAYS
    return [None if each is None else years[each.year] + days[each.month][each.day] for each in dates]
