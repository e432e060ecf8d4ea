"""Fires a schedule because an operator asks. The caller holds the schedule's lock."""

from datetime import datetime

from django.db.models import Q, QuerySet

from jobs.models import Firing, JobExecution, StoredSchedule
from jobs.operations import starting
from jobs.operations.access import Actor
from jobs.operations.refusals import Refusal
from jobs.scheduling import series, timetable
from jobs.scheduling.firing import recording_refusal

Outcome = Firing.Outcome
OUTSTANDING = Q(needs_attention=True) & ~Q(outcome=Outcome.LAUNCHED) & (Q(times=1) | ~Q(cron=""))
"""The firings that run before a later one does."""


def run_now(actor: Actor, schedule: StoredSchedule, now: datetime, request_key: str) -> JobExecution:
    """If the schedule's last time launched nothing and has the same values, this is the run of that time."""
    request_key = request_key and f"schedule {schedule.pk} {request_key}"
    if made := starting.already_made(starting.scoped_key(actor, schedule.job_name, request_key)):
        return made
    _refuse_overlap(schedule)
    timetable.record_due(schedule, now)
    schedule.save(update_fields=["next_at"])
    execution = timetable.launch_for(schedule, now, actor.name, request_key)
    firing = _done_by_running_now(actor, schedule, now)
    _record_launch(actor, firing or Firing(schedule=schedule, job_name=schedule.job_name, due_at=now), execution)
    return execution


def run_up_to(actor: Actor, schedule: StoredSchedule, last: Firing, *, all_earlier: bool) -> JobExecution | None:
    """A few firings are launched at once. Many are left waiting, and the scheduler launches them one by one."""
    earlier = schedule.firings.filter(OUTSTANDING, due_at__lt=last.due_at).order_by("due_at")
    if not runs_earlier_ones(last):
        earlier.exclude(outcome=Outcome.REFUSED).update(needs_attention=False)
        earlier = earlier.none()
    is_many = all_earlier and (earlier.filter(times__gt=1).exists() or earlier.count() >= series.MOST_LISTED)
    if is_many or last.times > 1 or series.waiting(schedule).exists():
        _let_wait(actor, schedule, schedule.firings.filter(Q(pk__in=earlier) | Q(pk=last.pk)))
        return None
    _refuse_overlap(schedule)
    previous = None
    for firing in earlier.filter(times=1):
        with recording_refusal(firing):
            execution = _launch(actor, schedule, firing, after=previous)
            previous = None if schedule.overlap else execution
        firing.save()
    return _launch(actor, schedule, last, after=previous)


def runs_earlier_ones(firing: Firing) -> bool:
    """If the values are always the same, one firing's run does for the earlier ones. A series is run in full."""
    return firing.times > 1 or (firing.schedule is not None and timetable.depends_on_time(firing.schedule))


def cancel_waiting(actor: Actor, schedule: StoredSchedule) -> int:
    waiting = series.waiting(schedule)
    if count := series.count(waiting):
        reason = f"Cancelled by {actor.name} while waiting to run."
        waiting.update(outcome=Outcome.MISSED, reason=reason, requested_by="", needs_attention=True, reviewed=True)
        _audit(actor, "cancel firings", schedule, count)
    return count


def _done_by_running_now(actor: Actor, schedule: StoredSchedule, now: datetime) -> Firing | None:
    last = schedule.firings.order_by("due_at").last()
    if last is None or not (last.can_be_retried or last.outcome == Outcome.WAITING):
        return None
    job = actor.job(schedule.job_name)
    then = timetable.values_for(job, schedule, last.last_due_at or last.due_at)
    return series.split_off_last(last) if then == timetable.values_for(job, schedule, now) else None


def _let_wait(actor: Actor, schedule: StoredSchedule, firings: QuerySet[Firing]) -> None:
    _audit(actor, "run firings", schedule, series.count(firings))
    firings.update(outcome=Outcome.WAITING, reason="", detail="", requested_by=actor.name, needs_attention=False)


def _refuse_overlap(schedule: StoredSchedule) -> None:
    if previous := timetable.live_run(schedule):
        message = f"The previous run, {previous}, has not ended. Wait for it, or stop it."
        raise Refusal(message, code="already_running", execution=previous)


def _launch(actor: Actor, schedule: StoredSchedule, firing: Firing, after: JobExecution | None) -> JobExecution:
    execution = timetable.launch_for(schedule, firing.due_at, actor.name, after=after)
    _record_launch(actor, firing, execution)
    return execution


def _record_launch(actor: Actor, firing: Firing, execution: JobExecution) -> None:
    firing.outcome, firing.execution = Outcome.LAUNCHED, execution
    firing.reason, firing.detail = f"Run by {actor.name}.", ""
    firing.needs_attention = firing.reviewed = False
    firing.save()


def _audit(actor: Actor, action: str, schedule: StoredSchedule, count: int) -> None:
    name = f"#{schedule.pk} {schedule.name}".strip()
    actor.audit(action, detail=f"{name}, {count:,} firing{'s' * (count != 1)}", job_name=schedule.job_name)
