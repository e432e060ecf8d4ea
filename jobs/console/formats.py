"""Numbers, durations and statuses in words."""

from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from django.utils import timezone


class Look(NamedTuple):
    word: str
    icon: str
    tone: str


LOOKS = {
    "WAITING": Look("Waiting", "hourglass-split", "plain"),
    "QUEUED": Look("Queued", "clock", "plain"),
    "RUNNING": Look("Running", "record-fill", "live"),
    "STOPPING": Look("Stopping", "hourglass-split", "warn"),
    "COMPLETED": Look("Completed", "check-lg", "good"),
    "STOPPED": Look("Stopped", "pause-fill", "held"),
    "FAILED": Look("Failed", "x-lg", "bad"),
    "ABANDONED": Look("Abandoned", "slash-circle", "plain"),
    "WITH_SKIPS": Look("With skips", "exclamation-triangle-fill", "warn"),
    "STUCK": Look("Stuck", "hourglass-split", "bad"),
    "PASSED_OVER": Look("Passed over", "skip-forward-fill", "good"),
    "NOT_STARTED": Look("Not started", "dash-circle", "plain"),
    "launched": Look("Launched", "play-fill", "good"),
    "passed_over": Look("Passed over", "skip-forward-fill", "plain"),
    "missed": Look("Missed", "clock", "bad"),
    "refused": Look("Refused", "slash-circle", "bad"),
    "waiting": Look("Waiting", "hourglass-split", "plain"),
    "alert_failed": Look("Failure", "x-lg", "bad"),
    "alert_skips": Look("Skips", "exclamation-triangle-fill", "warn"),
    "alert_overdue": Look("Overdue", "hourglass-split", "warn"),
    "alert_missed": Look("Not run", "clock", "bad"),
    "alert_recovered": Look("Recovery", "check-lg", "good"),
    "alert_test": Look("Test", "info-circle", "plain"),
    "open": Look("Open", "exclamation-triangle-fill", "warn"),
    "repaired": Look("Repaired", "check-lg", "good"),
    "dismissed": Look("Dismissed", "slash-circle", "plain"),
    "committed": Look("Committed", "check-lg", "good"),
    "skipped": Look("Skipped whole", "skip-forward-fill", "held"),
    "rolled_back": Look("Rolled back", "arrow-counterclockwise", "bad"),
}


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def span(length: timedelta | float) -> str:
    """Like `0.4 s`, `41 s`, `1 min 4 s` or `2 h 5 min`."""
    seconds = max(length.total_seconds() if isinstance(length, timedelta) else length, 0)
    if seconds < 0.095:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append((amount, unit))
    return " ".join(f"{amount} {unit}" for amount, unit in parts[:2] if amount)


def ago(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= size * least:
            return f"{seconds // size:,.0f} {unit} ago"
    return "just now"


def coming(moment: datetime) -> str:
    """Like `today 08:00`, `tomorrow 02:00` or `1 Feb 03:00`."""
    local, today = timezone.localtime(moment), timezone.localdate()
    day = {0: "today", 1: "tomorrow"}.get((local.date() - today).days, f"{local.day} {local:%b}")
    year = f" {local.year}" if abs((local.date() - today).days) > 300 else ""
    return f"{day}{year} {local:%H:%M:%S}".removesuffix(":00")


def in_zone(moment: datetime, zone: tzinfo) -> str:
    """Like `Mon 4 Jan, 08:00 CET`. The seconds and the year are there when they tell something."""
    local = moment.astimezone(zone)
    year = "" if local.year == timezone.now().astimezone(zone).year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M:%S}".removesuffix(":00") + f" {local:%Z}"


def dated(moment: datetime) -> str:
    """Like `3 Jan 2027, 08:00`."""
    local = timezone.localtime(moment)
    return f"{local.day} {local:%b %Y, %H:%M}"


def exact(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%a %d %b %Y, %H:%M:%S %Z}"
