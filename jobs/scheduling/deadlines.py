"""A trigger's deadlines. Only a new file that is taken meets one: neither a repeat nor a refused file does."""

from datetime import datetime

from jobs import conf
from jobs.models import Firing, StoredTrigger, WatchedFile

MISSED = Firing.Outcome.MISSED


def meet(trigger: StoredTrigger, file: WatchedFile) -> None:
    """Call it before the file's own firing is saved."""
    trigger.file_arrived = trigger.file_arrived or not _is_late(trigger, file.unchanged_since)
    trigger.firings.filter(outcome=MISSED, needs_attention=True).update(needs_attention=False)


def mind(trigger: StoredTrigger, now: datetime) -> None:
    if trigger.next_at is None or trigger.next_at > now or _is_undecided(trigger, trigger.next_at, now):
        return
    if not trigger.file_arrived:
        reason = f"No new file that matches {trigger.pattern} could be loaded by its deadline."
        trigger.firings.create(
            job_name=trigger.job_name,
            due_at=trigger.next_at,
            outcome=MISSED,
            reason=reason if conf.input_dirs() else f"{reason} The scheduler has no BATCHADMIN_INPUT_DIRS.",
            needs_attention=True,
        )
    trigger.file_arrived, trigger.next_at = False, trigger.times.next_after(now)


def _is_undecided(trigger: StoredTrigger, deadline: datetime, now: datetime) -> bool:
    """A file that has still to settle, or to have its turn, may be new or a repeat. It has until the next deadline."""
    waiting = trigger.files.filter(state=WatchedFile.State.WAITING)
    if trigger.file_arrived:
        waiting = waiting.filter(unchanged_since__lte=deadline)
    return now < trigger.times.next_after(deadline) and waiting.exists()


def _is_late(trigger: StoredTrigger, arrived_at: datetime) -> bool:
    """The first file after a missed deadline belongs to whichever deadline is nearer."""
    last = trigger.firings.filter(outcome__in=[MISSED, Firing.Outcome.LAUNCHED]).order_by("-id").first()
    if last is None or last.outcome != MISSED or trigger.next_at is None:
        return False
    return arrived_at - last.due_at < trigger.next_at - arrived_at
