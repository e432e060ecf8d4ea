"""How text becomes a value of one type. Numbers and dates, which people write in many ways, have files of their own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError

from jobs.definition.errors import BadRecord
from jobs.definition.read_options import ReadOptions
from jobs.records.text import quoted, text_of


class BadValue(Exception):
    """`problem` goes on from "which", as in "is not a date", and never quotes the value.

    `hint` says how else to write the value. `cure` says how to set `read_option`, for a value in a file.
    """

    def __init__(self, problem: str, hint: str = "", *, cure: str = "", read_option: str = "") -> None:
        self.problem = problem
        self.hint = hint
        self.cure = cure
        self.read_option = read_option
        self.path = ""
        """Where in a nested value the fault is. `text` is what stands there."""
        self.text: str | None = None

    def of(self, name: str, text: str | None) -> BadRecord:
        message = f"{self.describe(name, text)} {self.hint}".rstrip()
        return BadRecord(message, field=name, cause=f"{name} {self.problem}", read_option=self.read_option)

    def describe(self, name: str, text: str | None) -> str:
        shown = self.text if self.path else text
        subject = f"{name}{self.path} is {quoted(shown)}, which" if shown and shown.strip() else name + self.path
        return f"{subject} {self.problem}."


class Unclear(BadValue):
    """The file does not settle how the value is to be read, so the operator has to."""


CURES = {
    "date_order": "Set the file's date_order option to DMY (day first) or MDY (month first).",
    "decimal_mark": 'Set the file\'s decimal_mark option to "." or ",".',
}
NOT_SHOWN = "Nothing else in the file shows which."


class Conventions:
    """What a file shows of one column: its `date_order`, its `decimal_mark` and its `currency`.

    An answer may take a long look ahead, so ask only for a value that needs it. Values that disagree raise `Unclear`.
    """

    def __init__(self, **known: str) -> None:
        self._known = known

    def so_far(self, question: str) -> str | None:
        """What the first values show. It is enough for a value that can be read in only one way."""
        return self._known.get(question)

    def throughout(self, question: str) -> str | None:
        """What all the values show."""
        return self._known.get(question)


@dataclass(slots=True)
class Notation:
    """How the values of one column are written."""

    time_zone: tzinfo = UTC
    given: ReadOptions = field(default_factory=ReadOptions)
    shown: Conventions = field(default_factory=Conventions)
    mixed: bool = False
    """True if numbers with a decimal point may stand among others, as a workbook's number cells do among its text."""

    def so_far(self, option: str) -> str | None:
        return self._given(option) or self.shown.so_far(option)

    def throughout(self, option: str) -> str | None:
        return self._given(option) or self.shown.throughout(option)

    def allows(self, option: str, setting: str) -> bool:
        return self.so_far(option) in (setting, None) or self.throughout(option) in (setting, None)

    def is_empty_marker(self, text: str) -> bool:
        return self.given.empty_values is not None and text.strip() in _markers(self.given.empty_values)

    def _given(self, option: str) -> str | None:
        """YMD only places a year of two digits. It says nothing of a date that ends in its year."""
        setting: str | None = getattr(self.given, option)
        return None if setting == "YMD" else setting


@lru_cache(maxsize=64)
def _markers(option: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, option.split(","))))


class FieldKind(ABC):
    """A type of value."""

    is_json = False
    """True if even a string is written as JSON, in quotes."""
    has_evidence = False
    """True if its values may answer a question of `Conventions`."""

    @abstractmethod
    def parse(self, text: str, notation: Notation) -> Any:
        """Convert text that is not blank, or raise `BadValue`."""

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[Any] | None:
        """Convert many texts at once, none of them empty, to just what `parse` would give.

        Unless every text is in the plainest form, return None, or raise ValueError or `BadValue`.
        """
        return None

    def evidence(self, texts: Sequence[str]) -> set[tuple[str, str]]:
        """Each question of `Conventions` that one of the texts answers, with that answer."""
        return set()

    def is_blank(self, text: str) -> bool:
        return not text or text.isspace()


class TextKind(FieldKind):
    def parse(self, text: str, notation: Notation) -> str:
        if "\0" in text:
            raise BadValue("holds a NUL character")
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise BadValue("holds half of a Unicode character")
        return text

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[str] | None:
        joined = "".join(texts)
        if not joined.isascii():
            joined.encode()  # It raises for half of a character, which JSON can spell.
        return None if "\0" in joined else texts

    def is_blank(self, text: str) -> bool:
        return not text


class Choice(FieldKind):
    """One of a few values, named in any letter case unless that would fit two of them."""

    def __init__(self, names: dict[str, Any], problem: str) -> None:
        self.exact = names
        self.problem = problem
        self.folded: dict[str, Any] = {}
        clashes = set()
        for name, value in names.items():
            if self.folded.setdefault(name.casefold(), value) != value:
                clashes.add(name.casefold())
        for name in clashes:
            del self.folded[name]

    @classmethod
    def among(cls, values: Sequence[Any]) -> "Choice":
        members = [value for value in values if isinstance(value, Enum)]
        labels = {str(member.label): member for member in members if hasattr(member, "label")}
        names = {text_of(value): value for value in values}
        listed = ", ".join(list(names)[:12]) + (", …" if len(names) > 12 else "")
        return cls(labels | {member.name: member for member in members} | names, f"is not one of {listed}")

    def parse(self, text: str, notation: Notation) -> Any:
        if text in self.exact:
            return self.exact[text]
        text = text.strip()
        try:
            return self.exact[text] if text in self.exact else self.folded[text.casefold()]
        except KeyError:
            raise BadValue(self.problem) from None

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[Any] | None:
        distinct = set(texts)
        if any(map(self.is_blank, distinct)):
            return None
        try:
            values = {text: self.parse(text, notation) for text in distinct}
        except BadValue:
            return None
        return list(map(values.__getitem__, texts))


BOOLEAN = Choice(
    dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
    | dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
    "is not yes or no",
)


class Identifier(FieldKind):
    FORM = re.compile(r"(?:urn:uuid:)?\{?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\}?", re.IGNORECASE | re.ASCII)

    def parse(self, text: str, notation: Notation) -> UUID:
        if found := self.FORM.fullmatch(text.strip()):
            return UUID(found[1])
        raise BadValue("is not a UUID")


class Binary(FieldKind):
    def parse(self, text: str, notation: Notation) -> bytes:
        try:
            return bytes.fromhex(text.strip().removeprefix("\\x"))
        except ValueError:
            raise BadValue("is not hexadecimal") from None


class Custom(FieldKind):
    """Whatever a job's own function makes of the text."""

    def __init__(self, convert: Callable[[str], Any]) -> None:
        self.convert = convert

    def parse(self, text: str, notation: Notation) -> Any:
        try:
            return self.convert(text)
        except ValidationError as error:
            raise BadValue("is not valid", sentence(" ".join(error.messages))) from error
        except (BadRecord, ValueError, ArithmeticError) as error:
            reason = "" if isinstance(error, ArithmeticError) else sentence(str(error))
            raise BadValue("is not valid", reason) from error


def sentence(text: str) -> str:
    text = text[:300].strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) or not text else ".")
