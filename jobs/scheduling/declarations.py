"""Keeps the stored schedules and triggers in step with the jobs' code.

During a deploy, schedulers with different code run side by side. So each row has one keeper, which alone changes and
fires it. Another scheduler takes over only once the keeper is gone.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from jobs.definition import registry
from jobs.definition.blueprint import Blueprint
from jobs.definition.scheduling import Schedule, Trigger
from jobs.models import Process, StoredSchedule, StoredTrigger
from jobs.models.schedules import Launcher, database_time
from jobs.parameters import secrets
from jobs.scheduling import timing, versions
from jobs.scheduling.firing import L, holding, is_secret

BRIEF_ABSENCE = timedelta(days=1)
"""A declaration that is back within this time, as after a rollback, has missed its times. Otherwise it starts anew."""

Facts = dict[str, Any]


def sync(keeper: str) -> None:
    jobs = registry.all_jobs()
    _sync(StoredSchedule, keeper, [_of_schedule(job, each) for job in jobs for each in job.job_class.schedules])
    _sync(StoredTrigger, keeper, [_of_trigger(job, each) for job in jobs for each in job.job_class.triggers])


def _sync(model: type[L], keeper: str, declared: list[Facts]) -> None:
    wanted = {(facts["job_name"], facts["name"]): {**facts, "keeper": keeper, "retired_at": None} for facts in declared}
    rows = model._default_manager.filter(declared=True)
    for key in wanted.keys() - set(rows.values_list("job_name", "name")):
        new = model(declared=True, **wanted[key])
        new.begin_at(database_time())
        model._default_manager.bulk_create([new], ignore_conflicts=True)
    ours = rows.exclude(keeper__in=Process.objects.alive().exclude(name=keeper).values("name"))
    for seen in ours:
        facts = wanted.get((seen.job_name, seen.name))
        if _changes(seen, facts):
            with holding(ours.filter(pk=seen.pk)) as row:
                if row:
                    _update(row, _changes(row, facts))


def _changes(row: Launcher, facts: Facts | None) -> Facts:
    if facts is None:
        return {} if row.retired_at else {"retired_at": database_time(), "keeper": ""}
    if row.switched_by:
        facts = {**facts, "paused": row.paused}
    return {name: fact for name, fact in facts.items() if getattr(row, name) != fact}


def _update(row: Launcher, changes: Facts) -> None:
    now = database_time()
    was_long_gone = row.retired_at is not None and now - row.retired_at > BRIEF_ABSENCE
    before = versions.settings_of(row)
    if was_long_gone:
        row.next_at = None
    timing.change(row, changes, now)
    versions.save(row, before, "A deploy")


def _of_schedule(job: Blueprint, schedule: Schedule) -> Facts:
    return _common(job, schedule) | {
        "cron": schedule.cron,
        "catch_up": schedule.catch_up,
        "overlap": schedule.overlap,
        "trusted": True,
    }


def _of_trigger(job: Blueprint, trigger: Trigger) -> Facts:
    return _common(job, trigger) | {
        "cron": trigger.deadline,
        "pattern": trigger.pattern,
        "archive": str(trigger.archive),
        "settle": trigger.settle,
    }


def _common(job: Blueprint, declared: Schedule | Trigger) -> Facts:
    return {
        "job_name": job.name,
        "name": declared.name,
        "time_zone": declared.time_zone or str(job.time_zone),
        "paused": bool(declared.paused),
        "values": _shown(job, declared.values),
    }


def _shown(job: Blueprint, values: Mapping[str, Any]) -> dict[str, str]:
    """A firing takes its values from the code, so no secret has to be stored."""
    shown = {}
    for name, value in values.items():
        if is_secret(job, name):
            shown[name] = secrets.MASK
        elif callable(value):
            shown[name] = "(worked out at each firing)"
        else:
            shown[name] = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return shown
