"""Fires the schedules that are due."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from django.db.models import Q

from jobs.definition import placeholders, registry
from jobs.definition.blueprint import Blueprint
from jobs.models import Firing, JobExecution, StoredSchedule
from jobs.models.schedules import database_time
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.parameters import is_blank
from jobs.operations.launch import Unattended, launch
from jobs.operations.refusals import Refusal
from jobs.operations.users import users
from jobs.scheduling import series
from jobs.scheduling.firing import by_itself, holding, is_secret, recording_refusal, values_at

GRACE = timedelta(minutes=5)
"""A firing may be this late, so that a deploy misses nothing."""
MOST_CAUGHT_UP = 100
MOST_TIMES_A_ROUND = 50_000

Outcome = Firing.Outcome


def fire_due(keeper: str) -> None:
    """Any scheduler may fire a schedule made in the console. A declared one is left to its keeper."""
    now = database_time()
    # During a deploy, another scheduler may have the job that this one lacks.
    is_ours = Q(job_name__in=[job.name for job in registry.all_jobs()]) | Q(next_at__lt=now - GRACE)
    waiting = Firing.objects.filter(outcome=Outcome.WAITING).values("schedule")
    due = StoredSchedule.objects.filter(
        Q(is_ours, declared=False) | Q(keeper=keeper),
        Q(next_at__lte=now) | Q(pk__in=waiting, paused=False),
        retired_at=None,
    )
    for number in due.order_by("next_at").values_list("id", flat=True):
        with by_itself(f"Schedule {number}"), holding(due.filter(pk=number)) as schedule:
            if schedule:
                _deal_with(schedule, now)
                schedule.save(update_fields=["next_at"])


def record_due(schedule: StoredSchedule, now: datetime, *, grace: timedelta = GRACE) -> None:
    """Record the times that are due and not fired, as missed or as waiting. Then the timetable can change.

    Call it with the schedule locked, and save the schedule.
    """
    while schedule.next_at and schedule.next_at <= now:
        _let_wait(schedule, _record_missed(schedule, now, grace))


def launch_for(
    schedule: StoredSchedule, at: datetime, launched_by: str, request_key: str = "", after: JobExecution | None = None
) -> JobExecution:
    """Launch with the values for that time, and with no more permissions than the schedule's author has now."""
    actor = Actor(launched_by, None if schedule.trusted else _author(schedule))
    job = actor.job(schedule.job_name)
    values = values_for(job, schedule, at)
    takes_file = any(each.takes_files and not is_blank(values.get(name)) for name, each in job.parameters.items())
    # Values that do not depend on the time stand for the present, however late they are launched.
    firing = Unattended(at if depends_on_time(schedule) else None, starts_after=after)
    return launch(actor, job.name, values, new=not takes_file, request_key=request_key, firing=firing)


def values_for(job: Blueprint, schedule: StoredSchedule, at: datetime) -> dict[str, Any]:
    return values_at(job, _values(job, schedule), at.astimezone(schedule.zone))


def live_run(schedule: StoredSchedule) -> JobExecution | None:
    """One that keeps the schedule from firing. A restart of an earlier firing counts."""
    runs = JobExecution.objects.live().filter(
        job_name=schedule.job_name, instance__executions__firings__schedule=schedule
    )
    return None if schedule.overlap else runs.first()


def _deal_with(schedule: StoredSchedule, now: datetime) -> None:
    """A time that comes while others are waiting waits behind them, so that the runs keep their order."""
    wanted = _record_missed(schedule, now, GRACE)
    if first := series.waiting(schedule).first():
        _let_wait(schedule, wanted)
        if not live_run(schedule):
            _fire(schedule, series.split_off_first(first), now)
    elif wanted and not (schedule.catch_up and live_run(schedule)):
        schedule.next_at = schedule.times.next_after(wanted[0])
        # It has fired before if the database's clock was set back, and the schedule edited.
        if not schedule.firings.filter(due_at=wanted[0]).exists():
            _fire(schedule, Firing(schedule=schedule, job_name=schedule.job_name, due_at=wanted[0]), now)


def _record_missed(schedule: StoredSchedule, now: datetime, grace: timedelta) -> list[datetime]:
    """Move the schedule past the due times that it will not fire by itself. Return those that it should fire now."""
    if schedule.next_at is None or schedule.next_at > now:
        return []
    later = takewhile(lambda time: time <= now, schedule.times.after(schedule.next_at))
    times = [schedule.next_at, *islice(later, MOST_TIMES_A_ROUND - 1)]
    if schedule.catch_up:
        missed, wanted = times[:-MOST_CAUGHT_UP], times[-MOST_CAUGHT_UP:]
    else:
        missed, wanted = (times[:-1], times[-1:]) if now - times[-1] <= grace else (times, [])
    reason = "It is too far back to catch up." if schedule.catch_up else "No scheduler was there to fire it."
    series.record(schedule, missed, outcome=Outcome.MISSED, reason=reason, needs_attention=True)
    schedule.next_at = wanted[0] if wanted else schedule.times.next_after(times[-1])
    return wanted if len(times) < MOST_TIMES_A_ROUND else []


def _let_wait(schedule: StoredSchedule, times: list[datetime]) -> None:
    if times:
        series.record(schedule, times, outcome=Outcome.WAITING)
        schedule.next_at = schedule.times.next_after(times[-1])


def _fire(schedule: StoredSchedule, firing: Firing, now: datetime) -> None:
    firing.outcome, firing.reviewed = Outcome.PASSED_OVER, False
    with recording_refusal(firing):
        if previous := live_run(schedule):
            firing.reason = f"The previous run, {previous}, had not ended."
            # No later firing does this one's work, if the work depends on the time.
            firing.needs_attention = depends_on_time(schedule)
        else:
            _launch(schedule, firing, now)
    firing.save()


def _launch(schedule: StoredSchedule, firing: Firing, now: datetime) -> None:
    launched_by = firing.requested_by or f"schedule {schedule.name or schedule.pk}"
    try:
        firing.execution = launch_for(schedule, firing.due_at, launched_by)
    except Refusal as refusal:
        if refusal.code not in ("already_complete", "already_running"):
            raise
        firing.reason = f"There was nothing new to load. {refusal.execution or 'An earlier run'} had the same input."
        since = schedule.firings.filter(execution__gt=refusal.execution.pk if refusal.execution else 0)
        if since.exists():
            # A feed that has gone back to an older content would otherwise be left at the newer one, unnoticed.
            firing.reason += " Another was loaded since. To go back to this one, launch it as a new instance."
            firing.needs_attention = True
        return
    firing.outcome = Outcome.LAUNCHED
    if firing.requested_by:
        firing.reason = f"Run by {firing.requested_by}."
    elif now - firing.due_at > GRACE:
        firing.reason = "Caught up."
    if not depends_on_time(schedule):
        schedule.firings.filter(needs_attention=True, outcome=Outcome.REFUSED).update(needs_attention=False)


def _author(schedule: StoredSchedule) -> Any:
    author = users().filter(pk=schedule.author_id).first()
    if author is None or not Actor.of(author).may(Permission.OPERATE):
        raise Refusal("The schedule's author may no longer launch jobs. Edit and save it, to make it yours.")
    return author


def _values(job: Blueprint, schedule: StoredSchedule) -> Mapping[str, Any]:
    if not schedule.declared:
        return dict(schedule.values)
    for declared in job.job_class.schedules:
        if declared.name == schedule.name:
            return declared.values
    raise Refusal(f"The code of {job.name} no longer has this schedule.")


def depends_on_time(schedule: StoredSchedule) -> bool:
    job = registry.find(schedule.job_name)
    return job is not None and any(
        placeholders.depends_on_time(value)
        for name, value in _values(job, schedule).items()
        if not is_secret(job, name)
    )
