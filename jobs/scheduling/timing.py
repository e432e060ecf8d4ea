"""Changes when a schedule or a trigger fires. A change counts from now, and no time that was due before is lost."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from jobs.models import StoredSchedule, StoredTrigger
from jobs.models.schedules import Launcher
from jobs.scheduling import deadlines, timetable

TIMING = ("cron", "time_zone", "paused")


def change(launcher: Launcher, settings: Mapping[str, Any], now: datetime) -> None:
    """Give a locked launcher these settings, of any kind. The caller saves it."""
    is_retimed = any(settings[name] != getattr(launcher, name) for name in TIMING if name in settings)
    if is_retimed and isinstance(launcher, StoredSchedule):
        # A time that has only just come must not fire when the pause ends, which may be weeks later.
        timetable.record_due(launcher, now, grace=timedelta() if settings.get("paused") else timetable.GRACE)
    elif is_retimed and isinstance(launcher, StoredTrigger):
        deadlines.mind(launcher, now)
    for name, value in settings.items():
        setattr(launcher, name, value)
    if is_retimed or launcher.next_at is None:
        launcher.begin_at(now)
