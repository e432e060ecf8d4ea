"""What an operator does with schedules and triggers."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, QuerySet, Subquery

from jobs.definition.blueprint import Blueprint
from jobs.models import ExecutionKind, Firing, JobExecution, StoredSchedule, StoredTrigger, WatchedFile
from jobs.models.schedules import Launcher, database_time
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import NotFound, Refusal
from jobs.parameters import arguments, secrets
from jobs.scheduling import by_hand, schedule_checks, timing, versions
from jobs.scheduling.firing import L

EDITABLE = ("name", "cron", "time_zone", "catch_up", "overlap")
DELETED = "(deleted)"


def visible_schedules(actor: Actor) -> QuerySet[StoredSchedule]:
    return _visible(actor, StoredSchedule)


def visible_triggers(actor: Actor) -> QuerySet[StoredTrigger]:
    return _visible(actor, StoredTrigger)


def visible_firings(actor: Actor) -> QuerySet[Firing]:
    actor.require(Permission.VIEW_RUNS)
    firings = Firing.objects.visible_to(actor)
    return firings.filter(schedule__retired_at=None, trigger__retired_at=None).order_by("-id")


def with_latest_runs(firings: QuerySet[Firing]) -> QuerySet[Firing]:
    """A firing fares as its run does, which may have been restarted since."""
    latest = JobExecution.objects.filter(instance=OuterRef("execution__instance"), kind=ExecutionKind.RUN).order_by(
        "-attempt"
    )
    return firings.annotate(
        latest_execution_id=Subquery(latest.values("id")[:1]), latest_status=Subquery(latest.values("status")[:1])
    )


def find_schedule(actor: Actor, number: int) -> StoredSchedule:
    return _one(visible_schedules(actor).select_related("author"), number)


def find_trigger(actor: Actor, number: int) -> StoredTrigger:
    return _one(visible_triggers(actor), number)


def find_firing(actor: Actor, number: int) -> Firing:
    if firing := visible_firings(actor).filter(pk=number).first():
        return firing
    raise NotFound(f"There is no firing #{number}.")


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
    job, now = actor.job(job_name), database_time()
    settings = _tidied(job, {"name": name, "cron": cron, "time_zone": time_zone})
    schedule = StoredSchedule(
        job_name=job_name, catch_up=catch_up, overlap=overlap, paused=paused, **settings, **_authorship(actor)
    )
    schedule.values = schedule_checks.checked_values(actor, job, schedule, values or {}, now)
    schedule.begin_at(now)
    with transaction.atomic():
        schedule.save()
        _audit(actor, "create schedule", schedule)
    return schedule


def edit(
    actor: Actor,
    schedule: StoredSchedule,
    *,
    values: Mapping[str, Any] | None = None,
    version: int | None = None,
    **settings: Any,
) -> StoredSchedule:
    """Change any of `EDITABLE`. `values` replaces them all, but for secrets left out. The actor becomes the author.

    With the `version` that the actor saw, only what differs from that version is changed. It raises `Colliding` if
    someone else has changed the same since.
    """
    with transaction.atomic():
        schedule = _locked(actor, schedule)
        refuse_if_declared(schedule)
        merged = merge(actor, schedule, values=values, version=version, **settings)
        if merged.collisions:
            raise Colliding(*merged.collisions)
        before, now = versions.settings_of(schedule), database_time()
        draft = copy(schedule)
        vars(draft).update(merged.settings)
        checked = schedule_checks.checked_values(actor, actor.job(schedule.job_name), draft, merged.values, now)
        timing.change(schedule, {**merged.settings, "values": checked, **_authorship(actor)}, now)
        versions.save(schedule, before, actor.name)
        _audit(actor, "edit schedule", schedule)
        return schedule


def merge(
    actor: Actor,
    schedule: StoredSchedule,
    *,
    values: Mapping[str, Any] | None = None,
    version: int | None = None,
    **settings: Any,
) -> versions.Merged:
    """What `edit` would store, and what would collide. It changes nothing."""
    if unknown := settings.keys() - EDITABLE:
        raise TypeError(f"A schedule has no setting {min(unknown)}.")
    job = actor.job(schedule.job_name)
    return versions.merge(job, schedule, version, _tidied(job, settings), values)


def pause(actor: Actor, launcher: L, *, version: int | None = None) -> L:
    """Pause a schedule or a trigger. From then on, what its code says about pausing no longer counts."""
    return _switch(actor, launcher, version, paused=True)


def resume(actor: Actor, launcher: L, *, version: int | None = None) -> L:
    """The times that went by in the pause are neither fired nor missed."""
    return _switch(actor, launcher, version, paused=False)


def delete(actor: Actor, schedule: StoredSchedule, *, version: int | None = None) -> None:
    """Its executions stay in the history."""
    with transaction.atomic():
        schedule = _locked(actor, schedule)
        refuse_if_declared(schedule)
        versions.refuse_if_changed(schedule, version, dict.fromkeys(versions.changed_since(schedule, version), DELETED))
        _audit(actor, "delete schedule", schedule)
        schedule.delete()


def run_now(actor: Actor, schedule: StoredSchedule, *, request_key: str = "") -> JobExecution:
    """Fire it once, even if it is paused. Its next time stays as it is."""
    with transaction.atomic():
        return by_hand.run_now(actor, _locked(actor, schedule), database_time(), request_key)


def retry(actor: Actor, number: int, *, all_earlier: bool = False) -> JobExecution | None:
    """Run a firing that launched nothing, with the values of its own time. None if that is left to the scheduler.

    The schedule's earlier firings that still need attention run first. An earlier series does only with `all_earlier`.
    """
    with transaction.atomic():
        launcher = _locked(actor, find_firing(actor, number).launcher)
        firing = find_firing(actor, number)
        if not firing.can_be_retried:
            raise Refusal("This firing cannot be tried again. Someone may have dealt with it.", code="resolved")
        if isinstance(launcher, StoredSchedule):
            return by_hand.run_up_to(actor, launcher, firing, all_earlier=all_earlier)
        WatchedFile.objects.filter(firings=firing).update(state=WatchedFile.State.WAITING)
        Firing.objects.filter(pk=firing.pk).update(needs_attention=False)
        actor.audit("retry file", detail=firing.file_name, job_name=firing.job_name)
        return None


def cancel_waiting(actor: Actor, schedule: StoredSchedule) -> int:
    """The firings that wait to run become missed ones. Return how many there were."""
    with transaction.atomic():
        return by_hand.cancel_waiting(actor, _locked(actor, schedule))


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
        **{name: getattr(schedule, name) for name in (*EDITABLE, "paused", "declared", "version")},
        "words": schedule.times.words,
        "values": shown_values(schedule),
        "next_firings": [time.isoformat() for time in schedule.upcoming()],
    }


def _visible(actor: Actor, model: type[L]) -> QuerySet[L]:
    actor.require(Permission.VIEW_RUNS)
    return model.objects.visible_to(actor).filter(retired_at=None).order_by("job_name", "name", "id")


def _one(launchers: QuerySet[L], number: int) -> L:
    if launcher := launchers.filter(pk=number).first():
        return launcher
    raise NotFound(f"There is no {launchers.model._meta.verbose_name} #{number}. It may have been deleted.")


def _locked(actor: Actor, launcher: L) -> L:
    actor.require(Permission.OPERATE)
    return _one(_visible(actor, type(launcher)).select_for_update(no_key=True), launcher.pk)


def _tidied(job: Blueprint, settings: Mapping[str, Any]) -> dict[str, Any]:
    tidy: dict[str, Callable[[str], str]] = {
        "name": str.strip,
        "cron": lambda line: " ".join(line.split()),
        "time_zone": lambda zone: zone.strip() or str(job.time_zone),
    }
    return {name: tidy[name](value) if name in tidy else value for name, value in settings.items()}


def _authorship(actor: Actor) -> dict[str, Any]:
    return {"author_id": None if actor.is_trusted else actor.user.pk, "trusted": actor.is_trusted}


def _switch(actor: Actor, launcher: L, version: int | None, *, paused: bool) -> L:
    with transaction.atomic():
        launcher = _locked(actor, launcher)
        versions.refuse_if_changed(launcher, version, {"paused": paused})
        if launcher.paused != paused:
            before = versions.settings_of(launcher)
            timing.change(launcher, {"paused": paused, "switched_by": actor.name}, database_time())
            versions.save(launcher, before, actor.name)
            _audit(actor, f"{'pause' if paused else 'resume'} {noun(launcher)}", launcher)
    return launcher


def _audit(actor: Actor, action: str, launcher: Launcher) -> None:
    values = (f"{name}={arguments.as_text(value)[:100]}" for name, value in shown_values(launcher).items())
    facts = [f"#{launcher.pk} {launcher.name}".strip(), f"{launcher.cron} {launcher.time_zone}".strip(), *values]
    actor.audit(action, detail=", ".join(facts), job_name=launcher.job_name)
