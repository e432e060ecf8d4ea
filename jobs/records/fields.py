"""One field of a record, and the making of a record from its fields' values."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass
from functools import cached_property, lru_cache
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from jobs.definition.errors import BadRecord
from jobs.records.kinds import BadValue, FieldKind, Notation, TextKind, sentence
from jobs.records.numbers import LOOKS_GROUPED, Number, StoredNumber
from jobs.records.text import json_of, text_of

USUAL_MARKERS = {"n/a", "#n/a", "n.a.", "na", "nan", "null", "(null)", "none", "nil", "\\n", "-", "--", "?", "."}


@dataclass(frozen=True, slots=True)
class Column:
    """Refines a field, as in `born: Annotated[date, Column("Date of birth", format="%d%m%y")]`."""

    name: str | None = None
    _: KW_ONLY
    format: str | None = None
    implied_decimals: int | None = None
    convert: Callable[[str], Any] | None = None


@dataclass(frozen=True)
class Field:
    name: str
    kind: FieldKind
    column: str = ""
    optional: bool = False
    default: Callable[[], Any] | None = None

    @cached_property
    def key(self) -> str:
        return key_of(self.column)

    @property
    def required(self) -> bool:
        return not (self.optional or self.default)

    def parse(self, text: str | None, notation: Notation) -> Any:
        """Convert a cell, or raise `BadValue`. None stands for a cell that the record does not have."""
        if text is not None and not (self.kind.is_blank(text) or notation.is_empty_marker(text)):
            try:
                return self.kind.parse(text, notation)
            except BadValue as error:
                if not self.required and text.strip().lower() in USUAL_MARKERS:
                    error.cure = f"If it stands for no value, set the file's empty_values option to {text.strip()}."
                    error.read_option = "empty_values"
                raise
        if self.optional and (text is not None or not self.default):
            return None
        if self.default:
            return self.default()
        if text is not None and isinstance(self.kind, TextKind):
            return ""
        raise BadValue("is missing" if text is None else "is empty")

    def cell(self, value: Any) -> str | None:
        """The cell for a value that came with a type of its own, as those of JSON and of workbooks do."""
        if type(value) is str:
            return json_of(value) if self.kind.is_json else value
        if type(value) is int:
            return str(value)
        if value is None or value is MISSING:
            return "" if value is None and self.optional else None
        if type(value) in (list, dict) and isinstance(self.kind, TextKind):
            raise BadValue("holds several values, not one text")
        text = text_of(value)
        if not isinstance(self.kind, Number):
            return text
        # With an exponent, the point cannot be taken for a thousands separator, even in a replay.
        return StoredNumber(text + "e0" if LOOKS_GROUPED.fullmatch(text) else text)


def key_of(name: str) -> str:
    """What First Name, firstName and FIRST_NAME have in common."""
    return _key_of(name) if len(name) <= 200 else name


@lru_cache(maxsize=4096)
def _key_of(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(char for char in letters if unicodedata.category(char)[0] in "LNM") or name.strip()


def positions(fields: Sequence[Field], names: Sequence[str]) -> list[list[int]]:
    """For each field, where the names that match it best stand. A name goes to the fields that it matches best."""
    by_key: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_key.setdefault(key_of(name), []).append(position)
    sharing = Counter(field.key for field in fields)
    matches = [
        {at: _likeness(field.column, names[at], alone=sharing[field.key] == 1) for at in by_key.get(field.key, ())}
        for field in fields
    ]
    best: dict[int, int] = {}
    for match in matches:
        best |= {at: max(likeness, best.get(at, 1)) for at, likeness in match.items()}
    found = []
    for match in matches:
        own = {at: likeness for at, likeness in match.items() if likeness == best[at]}
        closest = max(own.values(), default=0)
        found.append([at for at, likeness in own.items() if likeness == closest])
    return found


def _likeness(column: str, name: str, *, alone: bool) -> int:
    """Of two names with one key. Price may stand for Price (€), but Price ($) may not."""
    if name.strip() == column:
        return 3
    wanted, found = _symbols(column), _symbols(name)
    return 2 if wanted == found else int(alone and not (wanted and found))


def _symbols(name: str) -> list[str]:
    letters = unicodedata.normalize("NFKC", name)
    return [char for char in letters if char in "%‰#" or unicodedata.category(char) in ("Sc", "Sm", "So")]


def build(make: Callable[..., Any], values: Sequence[Any]) -> Any:
    """The record, or a `BadRecord` if the job's own checks refuse it."""
    try:
        return make(*values)
    except BadRecord as error:
        error.cause = error.cause or (f"{error.field} is not valid" if error.field else "Not a valid record")
        return error
    except ValidationError as error:
        name, messages = "", error.messages
        if hasattr(error, "error_dict"):
            name, messages = next(iter(error.message_dict.items()), ("", []))
        message = sentence(" ".join(messages))
        if name in ("", NON_FIELD_ERRORS):
            return BadRecord(message, cause="Not a valid record")
        return BadRecord(f"{name} is not valid. {message}", field=name, cause=f"{name} is not valid")
