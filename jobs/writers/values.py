"""Quick and exact handling of single values."""

from collections.abc import Iterable
from datetime import MAXYEAR, date
from decimal import MAX_PREC, Context, Decimal
from functools import cache

NUMBERS = (int, float, Decimal)

EXACT = Context(prec=MAX_PREC)
"""Decimal arithmetic that never rounds to 28 digits, as the default does."""

_DAYS = [[f"-{month:02}-{day:02}" for day in range(32)] for month in range(13)]


@cache
def _years() -> list[str]:
    return [f"{year:04}" for year in range(MAXYEAR + 1)]


def date_texts(dates: Iterable[date | None]) -> list[str | None]:
    """As `isoformat`, in a fifth of the time. These tables stay in the processor's cache, as one of dates would not."""
    years, days = _years(), _DAYS
    return [None if each is None else years[each.year] + days[each.month][each.day] for each in dates]
