"""How text becomes a value of one type. Numbers and dates, which people write in many ways, have files of their own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from enum import Enum
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError

from jobs.definition.errors import BadRecord
from jobs.definition.files import ReadOptions
from jobs.records.text import quoted, text_of


class BadValue(Exception):
    """`problem` goes on from "which", as in "is not a date", and never quotes the value."""

    def __init__(self, problem: str, hint: str = "") -> None:
        self.problem = problem
        self.hint = hint
        self.path = ""
        """Where in a nested value the fault is. `text` is what stands there."""
        self.text: str | None = None

    def of(self, name: str, text: str | None) -> BadRecord:
        return BadRecord(
            f"{self.describe(name, text)} {self.hint}".rstrip(), field=name, cause=f"{name} {self.problem}"
        )

    def describe(self, name: str, text: str | None) -> str:
        shown = self.text if self.path else text
        subject = f"{name}{self.path} is {quoted(shown)}, which" if shown and shown.strip() else name + self.path
        return f"{subject} {self.problem}."


class Unclear(BadValue):
    """The value can be read in two ways, and nothing says which is meant. A read option would settle it."""

    def __init__(self, problem: str, hint: str, *, cure: str) -> None:
        super().__init__(problem, hint)
        self.cure = cure


@dataclass(slots=True)
class Notation:
    """How the values of one column are written."""

    time_zone: tzinfo = UTC
    given: ReadOptions = field(default_factory=ReadOptions)
    infer: Callable[[str], str | None] = lambda option: None
    """Learns an option from the file. It may read far ahead, so it is called only for a value that needs it."""
    mixed: bool = False
    """True if numbers with a decimal point may stand among others, as a workbook's number cells do among its text."""

    def date_order(self) -> str | None:
        return self.given.date_order or self.infer("date_order")

    def decimal_mark(self) -> str | None:
        return self.given.decimal_mark or self.infer("decimal_mark")


class Kind(ABC):
    """A type of value."""

    is_json = False
    """True if even a string is written as JSON, in quotes."""

    @abstractmethod
    def parse(self, text: str, notation: Notation) -> Any:
        """Convert text that is not blank, or raise `BadValue`."""

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[Any] | None:
        """Convert many texts at once, none of them empty, to just what `parse` would give.

        Unless every text is in the plainest form, return None, or raise ValueError or `BadValue`.
        """
        return None

    def evidence(self, texts: Sequence[str]) -> Iterable[tuple[str, str]]:
        """For each text that proves a date order or a decimal mark: that option's name and its setting."""
        return ()

    def is_blank(self, text: str) -> bool:
        return not text or text.isspace()


class Text(Kind):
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


class Choice(Kind):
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


class Identifier(Kind):
    FORM = re.compile(r"(?:urn:uuid:)?\{?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\}?", re.IGNORECASE | re.ASCII)

    def parse(self, text: str, notation: Notation) -> UUID:
        if found := self.FORM.fullmatch(text.strip()):
            return UUID(found[1])
        raise BadValue("is not a UUID")


class Binary(Kind):
    def parse(self, text: str, notation: Notation) -> bytes:
        try:
            return bytes.fromhex(text.strip().removeprefix("\\x"))
        except ValueError:
            raise BadValue("is not hexadecimal") from None


class Custom(Kind):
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
