"""Schedules, file triggers, and their firings."""

from datetime import datetime
from typing import Any

from ninja import Query
from pydantic import Field

from jobs.api.auth import Request
from jobs.api.documents import Execution, Time, document_of
from jobs.api.routes import Count, Document, Given, Number, Page, Paging, Routes, Text, one_of
from jobs.models import Firing
from jobs.models.schedules import Launcher
from jobs.operations.access import Permission
from jobs.scheduling import schedules

routes = Routes("Schedules")
OPERATE = Permission.OPERATE


class Schedule(Document):
    id: int
    job: str
    name: str
    cron: str
    words: str
    time_zone: str
    values: dict[str, Any]
    catch_up: bool
    overlap: bool
    paused: bool
    declared: bool = Field(description="It stands in the job's code, so it can only be paused, resumed and run.")
    next_firings: list[Time]
    version: int


class Trigger(Document):
    id: int
    job_name: str
    name: str
    pattern: str
    archive: str
    cron: str = Field(description="Its deadlines.")
    time_zone: str
    next_at: datetime | None
    paused: bool
    version: int


class FiringRow(Document):
    id: int
    job_name: str
    schedule_id: int | None
    trigger_id: int | None
    due_at: datetime
    times: int = Field(description="More than 1 for a series, from `due_at` to `last_due_at`.")
    last_due_at: datetime | None
    file_name: str
    outcome: str = one_of(Firing.Outcome)
    reason: str
    execution_id: int | None
    latest_execution_id: int | None = Field(description="That execution, or its last restart.")
    latest_status: str | None
    needs_attention: bool


class Versioned(Given):
    version: Number | None = Field(default=None, description="The one that you saw. Later changes may collide.")


class Settings(Given):
    cron: Text = ""
    name: Text = ""
    time_zone: Text = Field("", description="The job's, if empty.")
    values: dict[str, str | int | bool | list[str | int]] = Field({}, description="As for a launch; may be `{today}`.")
    catch_up: bool = False
    overlap: bool = False


class ScheduleChange(Settings, Versioned):
    """What is left out stays as it is."""


class NewSchedule(Settings):
    """Only the job and the cron line are needed."""

    job: Text
    cron: Text = Field(examples=["0 2 * * *"])
    paused: bool = False


class FiringFilter(Given):
    job: Text | None = None
    schedule: Number | None = None
    trigger: Number | None = None
    needs_attention: bool | None = None


class Retried(Document):
    execution: Execution | None = Field(description="None if it is left to the scheduler, as a file or a series is.")


@routes.reads("/schedules", Page[Schedule])
def list_schedules(request: Request, paging: Query[Paging]) -> Any:
    return paging.page(schedules.visible_schedules(request.auth), schedules.document)


@routes.acts("/schedules", Schedule, OPERATE, status=201)
def create_schedule(request: Request, body: NewSchedule) -> Any:
    return schedules.document(schedules.create(request.auth, body.job, **body.model_dump(exclude={"job"})))


@routes.reads("/schedules/{schedule}", Schedule)
def get_schedule(request: Request, schedule: Number) -> Any:
    return schedules.document(schedules.find_schedule(request.auth, schedule))


@routes.acts("/schedules/{schedule}", Schedule, OPERATE, method="PATCH")
def edit_schedule(request: Request, schedule: Number, body: ScheduleChange) -> Any:
    found = schedules.find_schedule(request.auth, schedule)
    return schedules.document(schedules.edit(request.auth, found, **body.model_dump(exclude_unset=True)))


@routes.acts("/schedules/{schedule}", None, OPERATE, method="DELETE", status=204)
def delete_schedule(request: Request, schedule: Number, version: Query[Number | None] = None) -> None:
    schedules.delete(request.auth, schedules.find_schedule(request.auth, schedule), version=version)


@routes.acts("/schedules/{schedule}/pause", Schedule, OPERATE)
def pause_schedule(request: Request, schedule: Number, body: Versioned = Versioned()) -> Any:
    found = schedules.find_schedule(request.auth, schedule)
    return schedules.document(schedules.pause(request.auth, found, version=body.version))


@routes.acts("/schedules/{schedule}/resume", Schedule, OPERATE)
def resume_schedule(request: Request, schedule: Number, body: Versioned = Versioned()) -> Any:
    found = schedules.find_schedule(request.auth, schedule)
    return schedules.document(schedules.resume(request.auth, found, version=body.version))


@routes.acts("/schedules/{schedule}/run", Execution, OPERATE, status=201)
def run_schedule_now(request: Request, schedule: Number) -> Any:
    return document_of(request, schedules.run_now(request.auth, schedules.find_schedule(request.auth, schedule)))


@routes.acts("/schedules/{schedule}/cancel-waiting", Count, OPERATE)
def cancel_waiting_firings(request: Request, schedule: Number) -> Any:
    """Its firings that wait to run become missed ones."""
    return {"count": schedules.cancel_waiting(request.auth, schedules.find_schedule(request.auth, schedule))}


@routes.acts("/schedules/{schedule}/acknowledge", Count, OPERATE)
def acknowledge_schedule(request: Request, schedule: Number, up_to: Query[Number | None] = None) -> Any:
    """Say that someone knows of its missed and refused firings, up to the one with that id."""
    return _acknowledge(request, schedules.find_schedule(request.auth, schedule), up_to)


@routes.reads("/triggers", Page[Trigger])
def list_triggers(request: Request, paging: Query[Paging]) -> Any:
    return paging.page(schedules.visible_triggers(request.auth))


@routes.acts("/triggers/{trigger}/pause", Trigger, OPERATE)
def pause_trigger(request: Request, trigger: Number, body: Versioned = Versioned()) -> Any:
    found = schedules.find_trigger(request.auth, trigger)
    return Trigger.model_validate(schedules.pause(request.auth, found, version=body.version))


@routes.acts("/triggers/{trigger}/resume", Trigger, OPERATE)
def resume_trigger(request: Request, trigger: Number, body: Versioned = Versioned()) -> Any:
    found = schedules.find_trigger(request.auth, trigger)
    return Trigger.model_validate(schedules.resume(request.auth, found, version=body.version))


@routes.acts("/triggers/{trigger}/acknowledge", Count, OPERATE)
def acknowledge_trigger(request: Request, trigger: Number, up_to: Query[Number | None] = None) -> Any:
    """Say that someone knows of its late and refused files, up to the firing with that id."""
    return _acknowledge(request, schedules.find_trigger(request.auth, trigger), up_to)


@routes.reads("/firings", Page[FiringRow])
def list_firings(request: Request, wanted: Query[FiringFilter], paging: Query[Paging]) -> Any:
    filters = {"job_name" if name == "job" else name: value for name, value in wanted if value is not None}
    firings = schedules.with_latest_runs(schedules.visible_firings(request.auth))
    return paging.page(firings.filter(**filters), newest_first=True)


@routes.acts("/firings/{firing}/retry", Retried, OPERATE)
def retry_firing(request: Request, firing: Number, all_earlier: Query[bool] = False) -> Any:
    """Launch a firing that launched nothing, with the values of its own time.

    Earlier ones that need attention run first. An earlier series does so only with `all_earlier`.
    """
    execution = schedules.retry(request.auth, firing, all_earlier=all_earlier)
    return {"execution": execution and document_of(request, execution)}


def _acknowledge(request: Request, launcher: Launcher, up_to: int | None) -> dict[str, int]:
    return {"count": schedules.acknowledge(request.auth, launcher, up_to=up_to)}
