"""Values that depend on when a schedule fires, such as `{yesterday}` or `sales-{last_month:%Y%m}.csv`."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

DAY = timedelta(days=1)
PLACEHOLDERS: dict[str, tuple[Callable[[datetime], datetime], str]] = {
    "now": (lambda at: at, ""),
    "today": (lambda at: at, "%Y-%m-%d"),
    "yesterday": (lambda at: at - DAY, "%Y-%m-%d"),
    "tomorrow": (lambda at: at + DAY, "%Y-%m-%d"),
    "this_month": (lambda at: at.replace(day=1), "%Y-%m"),
    "last_month": (lambda at: (at.replace(day=1) - DAY).replace(day=1), "%Y-%m"),
    "last_month_start": (lambda at: (at.replace(day=1) - DAY).replace(day=1), "%Y-%m-%d"),
    "last_month_end": (lambda at: at.replace(day=1) - DAY, "%Y-%m-%d"),
}
PATTERN = re.compile(
    r"\{(?P<escaped>\{\w+[^{}]*\})\}"
    r"|\{(?P<name>[A-Za-z][\w ]*)(?::(?P<layout>[^{}]{1,60}))?\}"
    # Other braces, such as JSON's, are text. But what begins like a placeholder has to be one.
    rf"|(?<!\{{)\{{\s*(?i:{'|'.join(PLACEHOLDERS)})\b[^{{}}]{{0,60}}\}}?"
)
DIRECTIVE = re.compile(r"%[-_0^#]?[EO]?[aAbBcCdDefFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%]")


def fill(value: Any, at: datetime) -> Any:
    """The value for a firing at `at`, a time in the schedule's zone. Raises `ValueError` for a bad placeholder."""
    if callable(value):
        return value(at)
    if isinstance(value, list | tuple):
        return [fill(each, at) for each in value]
    return PATTERN.sub(lambda match: _text(match, at), value) if isinstance(value, str) else value


def depends_on_time(value: Any) -> bool:
    return callable(value) or any(match["name"] for match in PATTERN.finditer(str(value)))


def _text(match: re.Match[str], at: datetime) -> str:
    if match["escaped"]:
        return match["escaped"]
    if match["name"] not in PLACEHOLDERS:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise ValueError(f"{match[0]} is not a placeholder. Use {known}, or double the braces to keep them.")
    shift, usual_layout = PLACEHOLDERS[match["name"]]
    layout = match["layout"] or usual_layout
    if layout and ("%" not in layout or "%" in DIRECTIVE.sub("", layout)):
        raise ValueError(f"{match[0]} has no strftime layout. Write one as in {{{match['name']}:%Y%m%d}}.")
    return shift(at).strftime(layout) if layout else at.isoformat(timespec="seconds")
