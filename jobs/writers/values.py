"""Quick and exact handling of single values."""

from datetime import date
from decimal import MAX_PREC, Context, Decimal
from functools import lru_cache

NUMBERS = (int, float, Decimal)

EXACT = Context(prec=MAX_PREC)
"""Decimal arithmetic that never rounds to 28 digits, as the default does."""

# Dates repeat, and looking one up takes a quarter of the time of formatting it.
date_text = lru_cache(maxsize=1 << 16)(date.isoformat)
