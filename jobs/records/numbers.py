"""Numbers, with either decimal mark and with the thousands grouped or not."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any

from jobs.records.kinds import BadValue, Kind, Notation, Unclear

MAX_LENGTH = 1000
DIGITS = b"0123456789"
MARK_NAMES = {".": "point", ",": "comma"}
GAPS = " '\u2019\u00a0\u202f\u2009"
"""What may stand between thousands, beside the mark that is not the decimal one."""

LOOKS_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
"""A number such as 1.234, which in much of the world is over a thousand."""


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
    text = text.strip().replace("\u2212", "-")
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


def _marks_in(texts: Sequence[str]) -> bytes | None:
    """All but the digits and minus signs of a column. None if a text is too long to be a number."""
    joined = "".join(texts)
    if len(joined) > MAX_LENGTH and max(map(len, texts)) > MAX_LENGTH:
        return None
    return joined.encode().translate(None, DIGITS + b"-")


def _ungrouped(texts: Sequence[str], mark: str) -> list[str] | None:
    """The texts with no padding and no thousands separators, if all are numbers with this decimal mark."""
    texts = list(map(str.strip, texts))
    if not all(map(FORMS[mark].fullmatch, map(str.removeprefix, texts, repeat("-")))):
        return None
    joined = "\n".join(texts)
    for gap in GAPS + ".,".replace(mark, ""):
        joined = joined.replace(gap, "")
    return joined.split("\n")


class Number(Kind):
    problem = "is not a number"
    make: Any = Decimal

    def parse(self, text: str, notation: Notation) -> Any:
        return self.exact(text, notation, any_mark=notation.mixed)

    def exact(self, text: str, notation: Notation, *, any_mark: bool) -> Decimal:
        values = readings(text)
        if not values:
            raise BadValue(self.problem)
        if len(values) == 2 and values["."] == values[","]:
            return values["."]
        if len(values) == 1:
            [(own, value)] = values.items()
            speaks_for_itself = "." in text and "," in text and not notation.given.decimal_mark
            if any_mark or speaks_for_itself or notation.decimal_mark() in (own, None):
                return value
            raise BadValue(self.problem, f"This column has a decimal {MARK_NAMES[notation.decimal_mark() or own]}.")
        if mark := notation.decimal_mark():
            return values[mark]
        whole = max(values.values(), key=abs)
        raise Unclear(
            "may have a decimal mark or a thousands separator",
            f"Write {whole} or {min(values.values(), key=abs)}0.",
            cure='Set the file\'s decimal_mark option to "." or ",".',
        )

    def parse_plain(self, texts: Sequence[str], notation: Notation) -> Sequence[Any] | None:
        if (marks := _marks_in(texts)) is None or not (mark := self._decimal_mark(marks, texts, notation)):
            return None
        bare = _ungrouped(texts, mark) if marks.strip(mark.encode()) else texts
        if bare is None:
            return None
        try:
            return list(map(self.make, map(str.replace, bare, repeat(","), repeat(".")) if mark == "," else bare))
        except ArithmeticError:
            return None

    def _decimal_mark(self, marks: bytes, texts: Sequence[str], notation: Notation) -> str | None:
        """The file is asked only if the mark makes a difference."""
        if re.search(rb"[A-DF-Za-df-z]", marks):
            return None
        if b"," in marks:
            return notation.decimal_mark()
        if b"." not in marks or (notation.mixed and not any(map(LOOKS_GROUPED.fullmatch, map(str.strip, texts)))):
            return "."
        return notation.decimal_mark()

    def evidence(self, texts: Sequence[str]) -> Iterator[tuple[str, str]]:
        joined = "".join(texts)
        if "." in joined or "," in joined:
            for text in texts:
                if len(values := readings(text)) == 1:
                    yield "decimal_mark", next(iter(values))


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


class Scaled(Kind):
    """Digits whose last few are decimals, as in fixed-width files: 0001250 is 12.50."""

    def __init__(self, places: int, make: type) -> None:
        self.places = places
        self.make = make

    def parse(self, text: str, notation: Notation) -> Any:
        sign, digits = _unsigned(text)
        if not (digits.isascii() and digits.isdigit() and len(digits) <= 300):
            raise BadValue("is not a row of digits", f"Its last {self.places} digits are the decimals, with no mark.")
        return self.make(f"{sign}{digits}e-{self.places}")
