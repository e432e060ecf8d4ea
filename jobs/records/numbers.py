"""Numbers, with either decimal mark and with the thousands grouped or not."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from typing import Any

from jobs.records.kinds import CURES, NOT_SHOWN, BadValue, FieldKind, Notation, Unclear
from jobs.records.text import with_plain_digits

MAX_LENGTH = 1000
DIGITS = b"0123456789"
MARK_NAMES = {".": "point", ",": "comma"}
GAPS = " '\u2019\u00a0\u202f\u2009"
"""What may stand between thousands, beside the mark that is not the decimal one."""

LOOKS_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
"""A number such as 1.234, which in much of the world is over a thousand."""
PRICE = re.compile(r"([-+(]?)(?:([A-Z]{0,3}[^\w\s.,()+-])\s?(.+)|(.*?[\d)-])\s?([A-Z]{0,3}[^\w\s.,()+-])([-)]?))")
"""A sign, such as $ or R$, before or after an amount."""
ZEROS = bytes.maketrans(DIGITS, b"0" * 10)
ONES = bytes.maketrans(b"23456789", b"1" * 8)


class StoredNumber(str):
    """A number that JSON or a workbook holds as one. Its point says nothing of how the file's text is written."""

    __slots__ = ()


def _form(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?P<gap>[{other}{GAPS}])\d{{3}}(?:(?P=gap)\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if other == "," else ""
    return re.compile(
        rf"(?P<whole>\d*)(?:[{mark}](?P<part>\d*))?(?P<power>[eE][-+]?\d{{1,3}})?"
        rf"|(?P<grouped>{thousands}{lakhs})(?:[{mark}](?P<rest>\d+))?",
        re.ASCII,
    )


FORMS = {".": _form(".", ","), ",": _form(",", ".")}


def _unsigned(text: str) -> tuple[str, str]:
    text = with_plain_digits(text).strip().replace("\u2212", "-")
    if text.startswith(("-", "+")):
        return text[0], text[1:]
    if text.endswith(("-", "+")):
        return text[-1], text[:-1]
    if text.startswith("(") and text.endswith(")"):
        return "-", text[1:-1]
    return "", text


def readings(text: str) -> dict[str, Decimal]:
    """What the text means under each decimal mark that it fits."""
    if len(text) > MAX_LENGTH:
        return {}
    sign, digits = _unsigned(text)
    values = {}
    for mark, form in FORMS.items():
        if not (found := form.fullmatch(digits)):
            continue
        if found["grouped"]:
            values[mark] = Decimal(f"{sign}{re.sub('[^0-9]', '', found['grouped'])}.{found['rest'] or ''}")
        elif found["whole"] or found["part"]:
            values[mark] = Decimal(f"{sign}{found['whole']}.{found['part'] or ''}{found['power'] or ''}")
    return values


def _without_currency(text: str) -> tuple[str, str]:
    """The amount, and the currency's sign if it has one."""
    plain = with_plain_digits(text).strip().replace("\u2212", "-") if len(text) <= MAX_LENGTH else ""
    if found := PRICE.fullmatch(plain):
        sign, before, amount, other_amount, after, end = found.groups("")
        if unicodedata.category((before or after)[-1]) == "Sc":
            return sign + amount + other_amount + end, before or after
    return text, ""


@lru_cache(maxsize=4096)
def _shown_by(shape: bytes) -> set[tuple[str, str]]:
    amount, currency = _without_currency(shape.decode(errors="replace"))
    marks = list(readings(amount))
    shown = {("decimal_mark", marks[0])} if len(marks) == 1 else set()
    return shown | {("currency", currency)} if marks and currency else shown


def _may_read_two_ways(texts: Sequence[str], marks: bytes) -> bool:
    """Only a number that ends in a mark and three digits can."""
    shapes = ("\n".join(texts) + "\n").encode().translate(ZEROS)
    return any(mark in marks and mark + b"000\n" in shapes for mark in (b".", b","))


def _marks_in(texts: Sequence[str]) -> bytes | None:
    """All but the digits and minus signs of a column. None if a text is too long to be a number."""
    joined = "".join(texts)
    if len(joined) > MAX_LENGTH and max(map(len, texts)) > MAX_LENGTH:
        return None
    return joined.encode().translate(None, DIGITS + b"-")


def _ungrouped(texts: Sequence[str], mark: str) -> list[str] | None:
    """The texts with no thousands separators, if all are numbers with this decimal mark."""
    if not all(map(FORMS[mark].fullmatch, map(str.removeprefix, texts, repeat("-")))):
        return None
    joined = "\n".join(texts)
    for gap in GAPS + ".,".replace(mark, ""):
        joined = joined.replace(gap, "")
    return joined.split("\n")


class Number(FieldKind):
    problem = "is not a number"
    make: Any = Decimal
    has_evidence = True

    def parse(self, text: str, notation: Notation) -> Any:
        return self.exact(text, notation, any_mark=notation.mixed)

    def exact(self, text: str, notation: Notation, *, any_mark: bool) -> Decimal:
        values = readings(text) or self._price(text, notation)
        if len(values) == 2 and values["."] == values[","]:
            return values["."]
        if len(values) == 1:
            [(own, value)] = values.items()
            speaks_for_itself = "." in text and "," in text and not notation.given.decimal_mark
            if any_mark or speaks_for_itself or notation.allows("decimal_mark", own):
                return value
            raise BadValue(self.problem, f"This column has a decimal {MARK_NAMES['.' if own == ',' else ',']}.")
        if mark := notation.throughout("decimal_mark"):
            return values[mark]
        whole = max(values.values(), key=abs)
        raise Unclear(
            "may have a decimal mark or a thousands separator",
            f"Write {whole} or {min(values.values(), key=abs)}0.",
            cure=f"{NOT_SHOWN} {CURES['decimal_mark']}",
            read_option="decimal_mark",
        )

    def _price(self, text: str, notation: Notation) -> dict[str, Decimal]:
        amount, currency = _without_currency(text)
        if not (currency and (values := readings(amount))):
            raise BadValue(self.problem)
        try:
            usual = notation.shown.throughout("currency")
        except Unclear as mixed:
            raise BadValue("is in a column of several currencies", mixed.hint) from None
        if usual != currency:
            raise BadValue(self.problem, "Leave out the currency's sign.")
        return values

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[Any] | None:
        if (marks := _marks_in(texts)) is None or re.search(rb"[A-DF-Za-df-z]", marks):
            return None
        if marks.strip(b".,"):
            texts = list(map(str.strip, texts))
        if not (mark := self._decimal_mark(marks, texts, notation)):
            return None
        bare = _ungrouped(texts, mark) if marks.strip(mark.encode()) else texts
        if bare is not None:
            with suppress(ArithmeticError):
                return list(map(self.make, map(str.replace, bare, repeat(","), repeat(".")) if mark == "," else bare))
        return None

    def _decimal_mark(self, marks: bytes, texts: Sequence[str], notation: Notation) -> str | None:
        """The file is asked only if the mark makes a difference."""
        if b"," not in marks and b"." not in marks:
            return "."
        if _may_read_two_ways(texts, marks):
            return notation.throughout("decimal_mark")
        return "." if notation.mixed and b"," not in marks else notation.so_far("decimal_mark")

    def evidence(self, texts: Sequence[str]) -> set[tuple[str, str]]:
        """Only a digit's being 0 matters, so a column has few shapes."""
        joined = "\0".join(texts).encode(errors="replace")
        if not joined.translate(None, DIGITS + b"-\0"):
            return set()
        shapes = set(joined.translate(ONES).split(b"\0"))
        return {each for shape in shapes if len(shape) <= MAX_LENGTH for each in _shown_by(shape)}


class Float(Number):
    make = float

    def parse(self, text: str, notation: Notation) -> float:
        value = float(self.exact(text, notation, any_mark=notation.mixed))
        if math.isinf(value):
            raise BadValue("is out of range")
        return value

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[float] | None:
        values = super().parse_plain(texts, notation)
        return values if values and math.isfinite(sum(values)) else None


class Whole(Number):
    problem = "is not a whole number"

    def parse(self, text: str, notation: Notation) -> int:
        if text.isdigit() and text.isascii() and len(text) <= MAX_LENGTH:
            return int(text)
        value = self.exact(text, notation, any_mark=not notation.given.decimal_mark or notation.mixed)
        if value != int(value):
            raise BadValue(self.problem)
        if int(value.as_tuple().exponent) > 0:
            raise BadValue(self.problem, "A spreadsheet may have rounded it. Write out all its digits.")
        return int(value)

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[int] | None:
        marks = _marks_in(texts)
        if marks == b"":
            return list(map(int, texts))
        if marks is None or b"e" in marks.lower() or not (values := super().parse_plain(texts, notation)):
            return None
        whole = list(map(int, values))
        return whole if whole == values else None


class Scaled(FieldKind):
    """Digits whose last few are decimals, as in fixed-width files: 0001250 is 12.50."""

    def __init__(self, places: int, make: type) -> None:
        self.places = places
        self.make = make

    def parse(self, text: str, notation: Notation) -> Any:
        sign, digits = _unsigned(text)
        if not (digits.isascii() and digits.isdigit() and len(digits) <= 300):
            raise BadValue("is not a row of digits", f"Its last {self.places} digits are the decimals, with no mark.")
        return self.make(f"{sign}{digits}e-{self.places}")
