"""What a column can hold. Values are checked here because a database would cut or round some without a word."""

import enum
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from itertools import repeat
from types import NoneType
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.records import parse_value
from jobs.records.faults import Faults, bad_value, empty
from jobs.records.values import EXACT, kinds_in

TYPES: dict[str, type] = {
    **dict.fromkeys(("CharField", "TextField", "SlugField", "FilePathField"), str),
    **{f"{sign}{size}IntegerField": int for sign in ("", "Positive") for size in ("", "Small", "Big")},
    **{f"{size}AutoField": int for size in ("", "Small", "Big")},
    "BooleanField": bool,
    "DateField": date,
    "DateTimeField": datetime,
    "DecimalField": Decimal,
    "FloatField": float,
    "TimeField": time,
    "UUIDField": UUID,
}
"""The Python type for each of Django's internal field types that holds one plain value."""

NOUNS = {str: "text", int: "a whole number", bool: "true or false", date: "a date", datetime: "a date and time"}
NOUNS |= {Decimal: "a number", float: "a number", time: "a time", UUID: "a UUID"}
JSON_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")

Check = Callable[[str, list[Any], Faults], None]
"""Given a field's name and its values, adds the faults that it finds, by position."""


@dataclass(frozen=True, slots=True)
class Fragment:
    """A value that is written as SQL, such as a call that encrypts it."""

    sql: str
    params: Sequence[Any]
    value: Any = None
    """For messages. The parameters may hold a secret key."""

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, slots=True, kw_only=True)
class TableColumn:
    name: str
    kind: type | None = None
    """None leaves the value to `adapt` and to the database."""
    null: bool = True
    required: bool = False
    """A row cannot be inserted without it."""
    automatic: bool = False
    """None asks the database for a value, as for an id."""
    has_default: bool = False
    """The database has a default for it."""
    length: int | None = None
    bounds: tuple[int, int] | None = None
    digits: int | None = None
    places: int = 0
    second_places: int = 6
    zoned: bool = True
    inner: "TableColumn | None" = None
    """Has to hold the value too or, if that is a list, each item in it: for an array, or for money."""
    checks: Sequence[Check] = ()
    adapt: Callable[[Any], Any] | None = None
    adapts_null: bool = False
    """`adapt` is given None too, and the database says whether it takes the result."""

    def clean(self, field: str, values: list[Any], time_zone: tzinfo, faults: Faults) -> list[Any]:
        """The values as the database takes them. A bad one adds to `faults`, and what is left in its place is void."""
        kinds = kinds_in(values)
        if any(hasattr(each, "resolve_expression") for each in kinds):
            raise DefinitionError(f"{field} is a query expression. Give it a plain value, or use SqlWriter.")
        if (kind := self.kind) and not (kinds <= {kind, NoneType} and self._zones_fit(values)):
            values = _each(lambda value: self._convert(field, value, kind, time_zone), field, values, faults)
            kinds = set(map(type, values))
        present = values
        if NoneType in kinds:
            present = [value for value in values if value is not None]
            if not (self.null or self.adapts_null):
                for position, value in enumerate(values):
                    if value is None:
                        faults.setdefault(position, empty(field))
        if present and self._problem(present):
            values = _each(lambda value: self._within_limits(field, value), field, values, faults)
        if self.inner:
            self.inner._check_items(field, values, time_zone, faults)
        for check in self.checks:
            check(field, values, faults)
        return _each(self.adapt, field, values, faults, nulls=self.adapts_null) if self.adapt else values

    def _check_items(self, field: str, values: list[Any], time_zone: tzinfo, faults: Faults) -> None:
        """Text in place of the whole value is left to the database, since it may be in the type's own notation."""
        places = [(p, item) for p, value in enumerate(values) if not isinstance(value, str) for item in _items(value)]
        found: Faults = {}
        self.clean(field, [item for _, item in places], time_zone, found)
        for place, fault in found.items():
            faults.setdefault(places[place][0], fault)

    def _zones_fit(self, values: list[Any]) -> bool:
        if self.kind is not datetime:
            return True
        return {value.tzinfo is not None for value in values if value is not None} <= {self.zoned}

    def _convert(self, field: str, value: Any, kind: type, time_zone: tzinfo) -> Any:
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, str) and kind is not str:
            value = parse_value(value, kind, time_zone=time_zone, name=field) if value.strip() else None
        if value is not None and type(value) is not kind:
            value = _exactly(value, kind)
        if not isinstance(value, datetime) or self.zoned == (value.tzinfo is not None):
            return value
        return value.replace(tzinfo=time_zone) if self.zoned else value.astimezone(time_zone).replace(tzinfo=None)

    def _within_limits(self, field: str, value: Any) -> Any:
        if problem := self._problem([value]):
            raise bad_value(field, value, problem)
        return value

    def _problem(self, values: list[Any]) -> str | None:
        """What is wrong with any of these values, found without a loop in Python."""
        if self.kind is str:
            if self.length and max(set(map(len, values))) > self.length:
                return f"is longer than {self.length:,} characters"
            return _text_problem("".join(values))
        if self.bounds and (min(values) < self.bounds[0] or max(values) > self.bounds[1]):
            return f"is not between {self.bounds[0]:,} and {self.bounds[1]:,}"
        if self.kind is time and any(value.tzinfo for value in values):
            return "has a time zone, which its column does not hold"
        if self.second_places < 6 and any(_microseconds(value) % 10 ** (6 - self.second_places) for value in values):
            return f"has more than {self.second_places} decimal places in its seconds"
        if self.kind is Decimal:
            return self._decimal_problem(values)
        return None

    def _decimal_problem(self, values: list[Decimal]) -> str | None:
        if not all(map(Decimal.is_finite, values)):
            return "is not a number"
        if self.digits is None:
            return None
        whole = self.digits - self.places
        if max(map(Decimal.copy_abs, values)) >= Decimal(f"1e{whole}"):
            return f"has more than {whole} digits before the decimal point"
        if list(map(EXACT.quantize, values, repeat(Decimal(f"1e{-self.places}")))) != values:
            return f"has more than {self.places} decimal places"
        return None


class JsonText(str):
    """Text that is JSON already, as SqlReader gives a JSON column."""

    __slots__ = ()


def json_text(value: Any, encoder: Callable[..., json.JSONEncoder] | None = None) -> str:
    text = str(value) if isinstance(value, JsonText) else _encoder(encoder).encode(value)
    if _text_problem(text) or ("\\u0000" in text and JSON_NUL.search(text)):
        raise ValueError("JSON that holds a NUL or half a character")
    return text


@cache
def _encoder(kind: Callable[..., json.JSONEncoder] | None) -> json.JSONEncoder:
    return (kind or json.JSONEncoder)(allow_nan=False, ensure_ascii=False)


def json_unless_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)


def _items(value: Any) -> list[Any]:
    return [item for each in value for item in _items(each)] if isinstance(value, list | tuple) else [value]


def _microseconds(value: Any) -> int:
    return value.microseconds if isinstance(value, timedelta) else int(getattr(value, "microsecond", 0))


def _text_problem(text: str) -> str | None:
    if "\0" in text:
        return "holds a NUL character"
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "is not valid Unicode"
    return None


class _Inexact(ValueError):
    pass


def _exactly(value: Any, kind: type) -> Any:
    """The same value as another type, if nothing of it is lost."""
    number = isinstance(value, int | float | Decimal)
    if kind is str and (number or isinstance(value, str | UUID | date | time)):
        return str(value)
    if number and kind is float:
        if isinstance(value, int) and float(value) != value:
            raise _Inexact("has more digits than its column holds")
        return float(value)
    if number and kind is Decimal:
        return Decimal(str(value) if isinstance(value, float) else value)
    if number and kind in (int, bool) and abs(value) < 1e40 and kind(value) == value:
        return kind(value)
    if isinstance(value, datetime) and kind is date:
        if value.time() != time():
            raise _Inexact("has a time of day, but its column holds only a date")
        return value.date()
    if isinstance(value, kind):
        return value
    if isinstance(value, date) and kind is datetime:
        return datetime.combine(value, time())
    raise _Inexact(f"is not {NOUNS[kind]}")


def _each(
    change: Callable[[Any], Any], field: str, values: list[Any], faults: Faults, *, nulls: bool = False
) -> list[Any]:
    changed: list[Any] = [None] * len(values)
    for position, value in enumerate(values):
        if value is None and not nulls:
            continue
        try:
            changed[position] = change(value)
        except BadRecord as fault:
            faults.setdefault(position, fault)
        except (ValueError, TypeError, ArithmeticError, ValidationError) as error:
            problem = str(error) if isinstance(error, _Inexact) else "its column cannot hold"
            faults.setdefault(position, bad_value(field, value, problem)).__cause__ = error
    return changed
