"""Tells what a spreadsheet did to a cell, merely by opening and saving it, from what the operator typed."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from itertools import product
from unicodedata import normalize

LONGEST_CELL = 32_767
BOOLEANS = ({"true", "wahr", "vrai", "verdadero", "waar"}, {"false", "falsch", "faux", "falso", "onwaar"})
MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]r|mr[zt]", "a[pbv]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[ckt]t|out", "nov", "d[eéi][cz]"),
)

_SHORT = r"(?=.{1,400}\Z)"
# As people write numbers, by their decimal mark, and as a spreadsheet writes them back.
WRITTEN_NUMBERS = [
    re.compile(
        rf"{_SHORT}(?P<sign>[(+-]?)[$€£]?(?=[{mark}]?\d)(?P<whole>\d{{1,3}}(?:[{other}' \xa0]\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<power>e[+-]?\d{{1,3}})? ?[%€]?\)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
]
SAVED_NUMBER = re.compile(rf"{_SHORT}-?[$€£]?(?!0\d)\d.*", re.DOTALL)

_MONTH = r"[^\W\d]{3,5}\.?"
_DATE = rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?[-. ]+{_MONTH}(?:[- ]\d{{2,4}})?|{_MONTH}[- ]\d{{2,4}}"
_TIME = r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d)?(?: [AP]M)?"
SAVED_MOMENT = re.compile(rf"(?:{_DATE})(?: {_TIME})?|{_TIME}")
SERIAL_DATE = re.compile(r"\d{5}(?:[.,]\d+)?")
"""A date that has lost its format shows as a count of days."""
PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d|(?:1[3-9]|[23]\d)\W\d\d?\W\d{4}|\d\d?\W(?:1[3-9]|[23]\d)\W\d{4}")
"""A whole date in which the day cannot be taken for the month."""


def is_lookalike(old: str, new: str, *, at_fault: bool, unreadable: bool) -> bool:
    """Whether a spreadsheet may have turned `old` into `new` unasked, and that is no plausible cure either.

    Removing blanks may cure the field `at_fault`, and so may any other spelling of a value that was `unreadable`.
    """
    if _visible(old) == _visible(new):
        return not at_fault
    old, new = old.strip(), new.strip()
    return _is_damaged(old, new) or (not unreadable and _is_respelled(old, new))


def _is_damaged(old: str, new: str) -> bool:
    return (
        any(_lost_digits(old, new, was, now) for was, now in _readings(old, new))
        or (not PLAIN_DATE.fullmatch(new) and _same_moment(old, new))
        or (len(new) in (LONGEST_CELL - 1, LONGEST_CELL) and old.startswith(new))
        or _lost_characters(old, new)
        or bool(SERIAL_DATE.fullmatch(new) and re.match(r"\d{4}-\d\d-\d\d", old))
    )


def _is_respelled(old: str, new: str) -> bool:
    return (
        any({old.lower(), new.lower()} <= words for words in BOOLEANS)
        or any(was == now for was, now in _readings(old, new))
        or _same_moment(old, new)
    )


def _visible(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return (text if text.isascii() else normalize("NFC", re.sub(r"[\x81\x8d\x8f\x90\x9d]", "", text))).strip()


def _lost_characters(old: str, new: str) -> bool:
    """The file was saved in a legacy encoding, or opened as if it were in one."""
    if old.isascii():
        return False
    pairs = zip(old, new, strict=False)
    replaced = len(old) == len(new) and all(
        was == now or (now in "?\ufffd" and not was.isascii()) for was, now in pairs
    )
    return replaced or _visible(new) == _visible(old.encode(errors="replace").decode("cp1252", "ignore"))


def _readings(old: str, new: str) -> list[tuple[Decimal, Decimal]]:
    """The values that the two have as numbers, under either decimal mark."""
    now = _values(new) if SAVED_NUMBER.fullmatch(new) else []
    return list(product(_values(old), now)) if now else []


def _values(text: str) -> list[Decimal]:
    values = []
    for match in filter(None, (pattern.fullmatch(text) for pattern in WRITTEN_NUMBERS)):
        sign, whole = "-" if match["sign"] in ("(", "-") else "", re.sub(r"\D", "", match["whole"])
        values.append(Decimal(f"{sign}0{whole}.{match['fraction'] or ''}{match['power'] or ''}"))
    return values


def _lost_digits(old: str, new: str, was: Decimal, now: Decimal) -> bool:
    """Leading zeros or a telephone number's plus went, or a number was rounded to what a cell shows or holds."""
    digits, gap = len(was.as_tuple().digits), abs(was - now)
    if "e" in new.lower():
        return gap <= abs(was) / 200
    if not gap:
        return bool(re.match(r"0\d|\+\d{7}", old))
    if was == was.to_integral_value():
        return digits > 15 and gap < abs(was) / 10**14 and not new[15:].strip("0")
    return 10 <= len(new) < len(old) and (gap < abs(was) / 10**7 or gap < Decimal("1e-8"))


def _same_moment(old: str, new: str) -> bool:
    """A date or a time in another layout, with nothing in it but the old one's numbers and what gets filled in."""
    if len(old) > 40 or not SAVED_MOMENT.fullmatch(new) or _shape(old) == _shape(new):
        return False
    if re.search(r"[^\w\s./:,+-]", old):  # No spreadsheet takes that for a date.
        return False
    was, now = _numbers_in(old), _numbers_in(re.sub(r"(:\d\d)[.,]\d$", r"\1", new))
    if len(was) < 2 or not now:
        return False
    if ":" in old:
        # Seconds may be dropped, and hours counted to twelve.
        return set(now) <= {0, *was, *((hour - 1) % 12 + 1 for hour in was if hour < 24)}
    filled_in = {0, 1, datetime.now(UTC).year % 100} if len(was) == 2 else {0}
    return set(was) <= set(now) <= {*was, *filled_in}


def _shape(text: str) -> str:
    return re.sub(r"\d", "9", re.sub(r"[^\W\d]+", "a", text))


def _numbers_in(moment: str) -> list[int]:
    """With months as numbers and years in two digits. Empty if it holds a word that no date or time does."""
    numbers = []
    for token in re.findall(r"\d+|[^\W\d]+", moment.lower()):
        if token.isdecimal():
            numbers.append(int(token) % 100 if len(token) == 4 else int(token))
        elif month := next((number for number, name in enumerate(MONTHS, 1) if re.match(name, token)), None):
            numbers.append(month)
        elif token not in ("am", "pm", "t", "z"):
            return []
    return numbers
