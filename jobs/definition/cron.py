"""Cron lines: five fields, Spring's six, or a name such as `@daily`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
LONGEST_LINE = 200
HOW_TO_WRITE = 'Give minute, hour, day, month and weekday, as in "30 2 * * MON-FRI". Seconds may come first.'


class BadCron(ValueError):
    """`field` is `cron` or `time_zone`."""

    def __init__(self, message: str, field: str = "cron") -> None:
        super().__init__(message)
        self.field = field


class Cron:
    def __init__(self, line: str, time_zone: str) -> None:
        try:
            self.zone = ZoneInfo(time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            message = f"The time zone {time_zone[:60]!r} is unknown. Use a name such as Europe/Paris."
            raise BadCron(message, "time_zone") from None
        if len(line) > LONGEST_LINE:
            raise BadCron(f"The cron line is longer than {LONGEST_LINE} characters. Use ranges, such as 9-17.")
        self._fields = NAMED.get(line.strip().lower(), line).upper().replace("?", "*").replace("-SUN", "-7").split()
        self._is_springs = len(self._fields) == 6
        if self._is_springs:
            self._fields[5] = self._fields[5].replace("*/", "1-7/")  # Spring's week begins on Monday.
        try:
            never = next(self.after(datetime.now(UTC)), None) is None
        except CronSimError as error:
            cure = _instead(self._fields) or HOW_TO_WRITE
            raise BadCron(f"{line!r} is not a cron line ({str(error).lower()}). {cure}") from None
        if never:
            raise BadCron(f"{line!r} never comes. Check its day, month and weekday.")

    @property
    def words(self) -> str:
        fields = self._fields
        if not self._is_springs or fields[3].startswith("*") or fields[5].startswith("*"):
            return _words(fields)
        weekdays = _words(["0", "0", "*", "*", fields[5]]).removeprefix("At 00:00 ")
        return f"{_words([*fields[:5], '*'])}, but only {weekdays}"

    def after(self, moment: datetime) -> Iterator[datetime]:
        """Its times after `moment`, in UTC.

        A line for every hour follows elapsed time. Any other follows the clock on the wall: a time that the clock
        shows twice comes the first time only, and one that it jumps over comes at the end of the jump.
        """
        moment = moment.astimezone(UTC)
        local = moment.astimezone(self.zone)
        times = self._times(local)
        if len(times.hours) < 24:
            times = self._times(local.replace(tzinfo=None))
        for time in times:
            instant = time.astimezone(UTC) if time.tzinfo else self._instant(time)
            if instant > moment:
                yield (moment := instant)

    def next_after(self, moment: datetime) -> datetime:
        return next(self.after(moment))

    def _times(self, start: datetime) -> CronSim:
        # With six fields, cronsim leaves daylight saving to its caller.
        times = CronSim(" ".join(["0"] * (len(self._fields) == 5) + self._fields), start)
        # Given both a day and a weekday, Spring wants both, and cron either.
        times.day_and |= self._is_springs
        return times

    def _instant(self, wall: datetime) -> datetime:
        while True:
            instant = wall.replace(tzinfo=self.zone, fold=0).astimezone(UTC)
            if instant.astimezone(self.zone).replace(tzinfo=None) == wall:
                return instant
            wall = wall.replace(second=0) + timedelta(minutes=1)


def _instead(fields: list[str]) -> str:
    """What to write for the two of Spring's days that cronsim lacks."""
    day = fields[-3] if len(fields) in (5, 6) else ""
    if found := re.search(r"L-([12]?[0-9])\b", day):
        days = f"{max(28 - int(found[1]), 1)}-{31 - int(found[1])}"
        return (
            f"{found[0]} is not supported. Write L for the month's last day, or {days} and have the job end early on "
            "the days that it does not want."
        )
    if found := re.search(r"\b([0-9]{1,2})W", day):
        return (
            f"{found[0]} is not supported. Write {found[1]} for that day even at a weekend, LW for the month's last "
            "weekday, or a weekday such as MON#3 for its third Monday."
        )
    return ""


def _words(fields: list[str]) -> str:
    return CronSim(" ".join(fields), datetime.now(UTC)).explain()
