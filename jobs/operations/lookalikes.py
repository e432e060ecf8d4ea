"""Tells what a spreadsheet did to a cell, merely by opening and saving it, from what the operator typed."""

import re
from datetime import UTC, datetime
from decimal import Decimal

LONGEST_CELL = 32_767
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NUMBER = re.compile(
    r"[(+-]?[$€£]? ?[+-]?(?P<digits>[.,]?\d[\d.,' \xa0]{0,400}?)(?P<power>e[+-]?\d{1,3})? ?[%€]?\)?", re.IGNORECASE
)
TOKEN = re.compile(r"\d{1,18}|[^\W\d_]+")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MOMENT = re.compile(r"\d[-/:]\d|\d\.\d+\.\d|\d\W*[^\W\d]{3}|[^\W\d]{3}\W*\d")
BOOLEANS = ({"true", "wahr", "vrai", "verdadero", "waar"}, {"false", "falsch", "faux", "falso", "onwaar"})


def is_lookalike(old: str, new: str, *, at_fault: bool) -> bool:
    """Whether a spreadsheet may have turned `old` into `new` unasked.

    In the field at fault, another spelling of the same value may well be the cure, so there only damage counts.
    """
    return _is_damaged(old, new) or (not at_fault and _is_respelled(old, new))


def _is_damaged(old: str, new: str) -> bool:
    return (
        _lost_digits(old.strip(), new.strip())
        # Outside ISO, nothing says whether the spreadsheet put the day or the month first.
        or (_same_moment(old, new) and not ISO_DATE.match(new))
        or (len(new) in (LONGEST_CELL - 1, LONGEST_CELL) and old.startswith(new))
        or (
            len(old) == len(new)
            and all(a == b or (b in "?\ufffd" and not a.isascii()) for a, b in zip(old, new, strict=True))
        )
        or (not old.isascii() and _visible(new) == _visible(old.encode(errors="replace").decode("cp1252", "ignore")))
    )


def _is_respelled(old: str, new: str) -> bool:
    return (
        _visible(old) == _visible(new)
        or any({old.lower(), new.lower()} <= words for words in BOOLEANS)
        or not _numbers(old.strip()).isdisjoint(_numbers(new.strip(), grouped=False))
        or _same_moment(old, new)
    )


def _visible(text: str) -> str:
    return re.sub(r"[\0\x81\x8d\x8f\x90\x9d]", "", re.sub(r"\r\n?", "\n", text)).strip()


def _numbers(text: str, *, grouped: bool = True) -> set[Decimal]:
    """Each value that the text has in some locale. A spreadsheet adds no thousands separators, and drops some."""
    match = NUMBER.fullmatch(text)
    if match is None:
        return set()
    sign = "-" if text.startswith("(") or "-" in text[: match.start("digits")] else ""
    values = set()
    for mark, other in (".,", ",."):
        digits = re.sub(f"[{other}' \xa0]", "", match["digits"]) if grouped else match["digits"]
        if re.fullmatch(rf"\d*[{mark}]?\d*", digits) and digits != mark:
            values.add(Decimal(sign + digits.replace(mark, ".") + (match["power"] or "")))
    return values


def _lost_digits(old: str, new: str) -> bool:
    """Leading zeros or a telephone number's plus went, or a long number was rounded."""
    for was in _numbers(old):
        for now in _numbers(new, grouped=False):
            if was == now and re.fullmatch(r"[0+]\d+|0\d+[.,]\d+", old) and not new.startswith(old[0]):
                return True
            kept = len(now.normalize().as_tuple().digits)
            is_long = len(was.as_tuple().digits) > 10 or "e" in old.lower()
            # It shows ten digits or so, or an exponent, and holds fifteen.
            looks_rounded = "e" in new.lower() or (is_long and was != now and (kept >= 8 or len(new) >= 15))
            cut = now.normalize().as_tuple().exponent
            if (
                looks_rounded
                and kept < len(was.as_tuple().digits) + ("e" in new.lower())
                and abs(was - now) < Decimal(10) ** int(cut)
            ):
                return True
    return False


def _same_moment(old: str, new: str) -> bool:
    """A date or a time in another layout, with nothing in it but the old one's numbers and what is filled in."""
    if _shape(old) == _shape(new) or not (MOMENT.search(old) and MOMENT.search(new)) or len(old) > 40:
        return False
    was, now = _tokens(old), _tokens(new)
    if not was or not now:
        return False
    filled_in = {0} | {hour - 12 for hour in was if 12 < hour < 24 and ":" in old} | ({12} if 0 in was else set())
    if len(was) == 2:
        filled_in |= {1, datetime.now(UTC).year % 100}
    if ":" in old:
        # Seconds and their fractions get dropped or rounded.
        return set(now[:-1] if "." in new[-3:] else now) <= {*was, *filled_in}
    return set(was) <= set(now) <= {*was, *filled_in}


def _shape(text: str) -> str:
    return re.sub(r"\d", "9", re.sub(r"[^\W\d]+", "a", text))


def _tokens(text: str) -> list[int]:
    """The numbers of a date or a time, with years in two digits. Empty if it holds words that none does."""
    numbers = []
    for token in TOKEN.findall(text.lower()):
        if token.isdecimal():
            numbers.append(int(token) % 100 if len(token) == 4 else int(token))
        elif token[:3] in MONTHS:
            numbers.append(MONTHS.index(token[:3]) + 1)
        elif token not in ("am", "pm", "t", "z"):
            return []
    return numbers
