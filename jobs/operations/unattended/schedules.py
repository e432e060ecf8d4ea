"""What an operator does with schedules and triggers."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from jobs.engine import arguments, secrets
from jobs.models import Firing, JobExecution, StoredSchedule, StoredTrigger, WatchedFile
from jobs.models.schedules import Launcher, database_time
from jobs.operations import starting
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import NotFound, Refusal
from jobs.operations.unattended import schedule_checks, timetable
from jobs.operations.unattended.firing import L, recording_refusal

EDITABLE = ("name", "cron", "time_zone", "catch_up", "overlap")


def visible_schedules(actor: Actor) -> QuerySet[StoredSchedule]:
    return _visible(actor, StoredSchedule.objects.all())


def visible_triggers(actor: Actor) -> QuerySet[StoredTrigger]:
    return _visible(actor, StoredTrigger.objects.all())


def visible_firings(actor: Actor) -> QuerySet[Firing]:
    actor.require(Permission.VIEW_RUNS)
    firings = Firing.objects.exclude(job_name__in=actor.hidden_jobs)
    return firings.filter(schedule__retired_at=None, trigger__retired_at=None).order_by("-id")


def find_schedule(actor: Actor, number: int) -> StoredSchedule:
    return _one(visible_schedules(actor).select_related("author"), number)


def find_trigger(actor: Actor, number: int) -> StoredTrigger:
    return _one(visible_triggers(actor), number)


def create(
    actor: Actor,
    job_name: str,
    cron: str,
    *,
    values: Mapping[str, Any] | None = None,
    name: str = "",
    time_zone: str = "",
    catch_up: bool = False,
    overlap: bool = False,
    paused: bool = False,
) -> StoredSchedule:
    """Values are as for a launch, with placeholders. A file is a path. The zone is the job's, unless given.

    `BadParameters` names a setting as `cron`, `time_zone` or `name`, and a parameter as `values.NAME`.
    """
    actor.require(Permission.OPERATE)
    schedule = StoredSchedule(
        job_name=job_name, name=name, cron=cron, time_zone=time_zone, catch_up=catch_up, overlap=overlap, paused=paused
    )
    with transaction.atomic():
        return _save(actor, schedule, values or {}, "create schedule")


def edit(
    actor: Actor, schedule: StoredSchedule, *, values: Mapping[str, Any] | None = None, **changes: Any
) -> StoredSchedule:
    """Change any of `EDITABLE`. `values` replaces them all, but for secrets left out. The actor becomes the author."""
    if unknown := changes.keys() - EDITABLE:
        raise TypeError(f"A schedule has no setting {min(unknown)}.")
    with transaction.atomic():
        schedule = _locked(actor, schedule)
        refuse_if_declared(schedule)
        if any(changes[name] != getattr(schedule, name) for name in changes.keys() & {"cron", "time_zone"}):
            schedule.next_at = None
        vars(schedule).update(changes)
        return _save(actor, schedule, schedule.values if values is None else values, "edit schedule")


def pause(actor: Actor, launcher: L) -> L:
    """Pause a schedule or a trigger. From then on, what its code says about pausing no longer counts."""
    return _switch(actor, launcher, paused=True)


def resume(actor: Actor, launcher: L) -> L:
    """The times that went by in the pause are neither fired nor missed."""
    return _switch(actor, launcher, paused=False)


def delete(actor: Actor, schedule: StoredSchedule) -> None:
    """Its executions stay in the history."""
    with transaction.atomic():
        schedule = _locked(actor, schedule)
        refuse_if_declared(schedule)
        _audit(actor, "delete schedule", schedule)
        schedule.delete()


def run_now(actor: Actor, schedule: StoredSchedule, *, request_key: str = "") -> JobExecution:
    """Fire it once, even if it is paused. Its next time stays as it is."""
    with transaction.atomic():
        schedule = _locked(actor, schedule)
        firing = Firing(schedule=schedule, job_name=schedule.job_name, due_at=database_time())
        return _fire_by_hand(actor, schedule, firing, request_key)


def retry(actor: Actor, number: int) -> JobExecution | None:
    """Launch a firing that launched nothing, with the values of its own time. A file is left to its trigger.

    The schedule's earlier firings that still need attention are launched too, and run first.
    """
    with transaction.atomic():
        launcher = _locked(actor, _firing(actor, number).launcher)
        firing = _firing(actor, number)
        if not firing.can_be_retried:
            raise Refusal("This firing cannot be tried again. Someone may have dealt with it.", code="resolved")
        if isinstance(launcher, StoredSchedule):
            return _catch_up_to(actor, launcher, firing)
        WatchedFile.objects.filter(firings=firing).update(state=WatchedFile.State.WAITING)
        Firing.objects.filter(pk=firing.pk).update(needs_attention=False)
        actor.audit("retry file", detail=firing.file_name, job_name=firing.job_name)
        return None


def acknowledge(actor: Actor, launcher: Launcher, *, up_to: int | None = None) -> int:
    """Say that someone knows of the firings that need attention. `up_to` is the newest that the operator has seen."""
    with transaction.atomic():
        launcher = _locked(actor, launcher)
        firings = Firing.objects.filter(needs_attention=True, **{noun(launcher): launcher})
        count = (firings if up_to is None else firings.filter(pk__lte=up_to)).update(needs_attention=False)
        if count:
            _audit(actor, "acknowledge firings", launcher)
    return count


def refuse_if_declared(schedule: StoredSchedule) -> None:
    if schedule.declared:
        message = f"This schedule stands in the code of {schedule.job_name}. Change it there, or pause it."
        raise Refusal(message, code="declared")


def noun(launcher: Launcher) -> str:
    return str(launcher._meta.verbose_name)


def shown_values(launcher: Launcher) -> dict[str, Any]:
    return {name: secrets.MASK if secrets.is_sealed(value) else value for name, value in launcher.values.items()}


def document(schedule: StoredSchedule) -> dict[str, Any]:
    return {
        "id": schedule.pk,
        "job": schedule.job_name,
        **{name: getattr(schedule, name) for name in (*EDITABLE, "paused", "declared")},
        "words": schedule.times.words,
        "values": shown_values(schedule),
        "next_firings": [time.isoformat() for time in schedule.upcoming()],
    }


def _visible(actor: Actor, launchers: QuerySet[L]) -> QuerySet[L]:
    actor.require(Permission.VIEW_RUNS)
    return launchers.filter(retired_at=None).exclude(job_name__in=actor.hidden_jobs).order_by("job_name", "name", "id")


def _one(launchers: QuerySet[L], number: int) -> L:
    if launcher := launchers.filter(pk=number).first():
        return launcher
    raise NotFound(f"There is no {launchers.model._meta.verbose_name} #{number}. It may have been deleted.")


def _firing(actor: Actor, number: int) -> Firing:
    if firing := visible_firings(actor).filter(pk=number).first():
        return firing
    raise NotFound(f"There is no firing #{number}.")


def _locked(actor: Actor, launcher: L) -> L:
    actor.require(Permission.OPERATE)
    rows: QuerySet[Any] = type(launcher).objects.select_for_update(no_key=True)
    locked: L = _one(_visible(actor, rows), launcher.pk)
    return locked


def _save(actor: Actor, schedule: StoredSchedule, values: Mapping[str, Any], action: str) -> StoredSchedule:
    job, now = actor.job(schedule.job_name), database_time()
    schedule.name, schedule.cron = schedule.name.strip(), " ".join(schedule.cron.split())
    schedule.time_zone = schedule.time_zone.strip() or str(job.time_zone)
    schedule.values = schedule_checks.checked_values(actor, job, schedule, values, now)
    schedule.author_id, schedule.trusted = None if actor.is_trusted else actor.user.pk, actor.is_trusted
    if schedule.next_at is None:
        schedule.begin_at(now)
    schedule.save()
    _audit(actor, action, schedule)
    return schedule


def _switch(actor: Actor, launcher: L, *, paused: bool) -> L:
    with transaction.atomic():
        launcher = _locked(actor, launcher)
        if launcher.paused != paused:
            launcher.paused, launcher.switched_by = paused, actor.name
            launcher.begin_at(database_time())
            launcher.save()
            _audit(actor, f"{'pause' if paused else 'resume'} {noun(launcher)}", launcher)
    return launcher


def _fire_by_hand(actor: Actor, schedule: StoredSchedule, firing: Firing, request_key: str = "") -> JobExecution:
    request_key = request_key and f"schedule {schedule.pk} {request_key}"
    if made := starting.already_made(starting.scoped_key(actor, schedule.job_name, request_key)):
        return made
    _refuse_overlap(schedule)
    return _fire(actor, schedule, firing, request_key)


def _catch_up_to(actor: Actor, schedule: StoredSchedule, last: Firing) -> JobExecution:
    _refuse_overlap(schedule)
    previous = None
    for firing in last.runs_first() if timetable.depends_on_time(schedule) else ():
        with recording_refusal(firing):
            execution = _fire(actor, schedule, firing, after=previous)
            previous = None if schedule.overlap else execution
        firing.save()
    execution = _fire(actor, schedule, last, after=previous)
    last.runs_first().exclude(outcome=Firing.Outcome.REFUSED).update(needs_attention=False)  # One run does for all.
    return execution


def _refuse_overlap(schedule: StoredSchedule) -> None:
    if previous := timetable.live_run(schedule):
        message = f"The previous run, {previous}, has not ended. Wait for it, or stop it."
        raise Refusal(message, code="already_running", execution=previous)


def _fire(
    actor: Actor, schedule: StoredSchedule, firing: Firing, request_key: str = "", after: JobExecution | None = None
) -> JobExecution:
    execution = timetable.launch_for(schedule, firing.due_at, actor.name, request_key, after)
    firing.outcome, firing.execution = Firing.Outcome.LAUNCHED, execution
    firing.reason, firing.detail = f"Run by {actor.name}.", ""
    firing.needs_attention = firing.reviewed = False
    firing.save()
    return execution


def _audit(actor: Actor, action: str, launcher: Launcher) -> None:
    values = (f"{name}={arguments.as_text(value)[:100]}" for name, value in shown_values(launcher).items())
    facts = [f"#{launcher.pk} {launcher.name}".strip(), f"{launcher.cron} {launcher.time_zone}".strip(), *values]
    actor.audit(action, detail=", ".join(facts), job_name=launcher.job_name)
