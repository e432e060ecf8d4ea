"""Values and records as text, in the form that conversion reads back."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from typing import Any

from django.utils.duration import duration_string

WHOLE_TEXT = "(text)"
"""The only field of a record that could not be split into its own."""
LISTS = (list, tuple, set, frozenset)


def quoted(text: str, limit: int = 80) -> str:
    """A value for a message: short, on one line, and with nothing in it that a terminal would act on."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:limit])
    return f'"{shown}…"' if len(text) > limit else f'"{shown}"'


def listing(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(quoted(name, 40) for name in names[:20]) + more


def with_plain_digits(text: str) -> str:
    """The digits of any script, and the full-width signs of East Asian text, as ASCII."""
    return text if text.isascii() else "".join(map(_plain_character, text))


def _plain_character(char: str) -> str:
    if char.isdecimal():
        return str(int(char))
    return unicodedata.normalize("NFKC", char) if unicodedata.east_asian_width(char) == "F" else char


def text_of(value: Any) -> str:
    if type(value) in (str, int, float):
        return str(value)
    match value:
        case None:
            return ""
        case Enum():
            return text_of(value.value)
        case bool():
            return "true" if value else "false"
        case Decimal():
            return decimal_text(value)
        case int() | float():
            return str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return duration_string(value)
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex()
    return json_of(value) if _is_nested(value) else str(value)


def decimal_text(value: Decimal) -> str:
    """With no exponent, which `str` gives even the database's 0.00000000, unless it would take a page of zeros."""
    text = str(value)
    return format(value, "f") if "E" in text and abs(value.adjusted()) < 1000 else text


def json_of(value: Any) -> str:
    """JSON in which a decimal number keeps every digit."""
    if type(value) is str:
        return encode_basestring(value)
    if value is None:
        return "null"
    if isinstance(value, Enum):
        return json_of(value.value)
    if isinstance(value, (int, float, Decimal)):
        return text_of(value)
    if isinstance(value, LISTS):
        return "[" + ", ".join(map(json_of, value)) + "]"
    if _is_nested(value):
        pairs = [f"{encode_basestring(text_of(key))}: {json_of(item)}" for key, item in _values_of(value).items()]
        return "{" + ", ".join(pairs) + "}"
    return encode_basestring(text_of(value))


def fields_of(record: Any) -> dict[str, str]:
    """Any record as text by field. It never raises, and never queries the database.

    The fields of a list or a tuple are "1", "2" and so on. A plain value has the one field "value".
    """
    try:
        return {str(name): _text_or_type(value) for name, value in _values_of(record).items()}
    except Exception:  # noqa: BLE001
        return {"value": _text_or_type(record)}


def _text_or_type(value: Any) -> str:
    try:
        return text_of(value.pk if _is_model(value) else value)
    except Exception:  # noqa: BLE001
        return f"<{type(value).__name__}>"


def _values_of(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, (dict, Mapping)):
        return record
    if _is_dataclass(record):
        return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
    if _is_model(record):
        # A deferred field is absent from the instance's dictionary, and asking for it would run a query.
        loaded = vars(record)
        names = (field.attname for field in record._meta.concrete_fields)
        return {name: loaded[name] for name in names if name in loaded}
    if isinstance(record, list | tuple):
        return dict(zip(getattr(record, "_fields", range(1, len(record) + 1)), record, strict=True))
    return {"value": record}


def _is_nested(value: Any) -> bool:
    return isinstance(value, (dict, LISTS, Mapping)) or _is_dataclass(value) or _is_model(value)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))


def _is_model(value: Any) -> bool:
    return hasattr(getattr(type(value), "_meta", None), "concrete_fields")
