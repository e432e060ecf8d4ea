"""Launches a job."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from django.db import transaction

from jobs.conflicts import Code, Conflict
from jobs.db.isolation import read_committed
from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import Graph
from jobs.models import JobExecution, JobInstance
from jobs.operations import admission, identity, preflight, starting
from jobs.operations.access import Actor, Permission
from jobs.operations.admission import Choices, doubling, state
from jobs.operations.admission.choices import audit_waivers
from jobs.operations.inputs.binding import Binding, keeping_what_was_left_out
from jobs.operations.inputs.files import EXECUTION, staging
from jobs.operations.refusals import BadParameters, Conflicting, Refusal
from jobs.operations.restart.resuming import rerun_later_runs, restart_with
from jobs.parameters import arguments, secrets


@dataclass(frozen=True, slots=True)
class Unattended:
    """A launch by a schedule or a trigger. Nobody is there to ask, so one that is stale or lacks a column is held."""

    due_at: datetime | None
    is_delivery: bool = False
    """Its file has just arrived, so an instance with the same file is an earlier delivery."""
    starts_after: JobExecution | None = None


@dataclass(frozen=True, slots=True)
class Launch:
    job: Blueprint
    given: Mapping[str, Any]
    new: bool = False
    choices: Choices = field(default_factory=Choices)
    firing: Unattended | None = None

    def instance_meant(self, stored: Mapping[str, Any]) -> JobInstance | None:
        return None if self.new or (self.firing and self.firing.is_delivery) else identity.find(self.job, stored)

    def repeats(self, stored: Mapping[str, Any]) -> bool:
        """Whether it is meant to load again what has been loaded."""
        same = identity.find(self.job, stored) if self.firing and self.firing.is_delivery else None
        return self.new or bool(same and same.outcome)

    def conflicts(self, stored: Mapping[str, Any], file_previews: list[preflight.FilePreview]) -> Iterator[Conflict]:
        """For a new instance."""
        if not (self.new or self.firing):
            yield from state.of_defaults(self.job, self.given, stored)
        settled: set[Code] = {Code.ALREADY_LOADED} if self.repeats(stored) else set()
        settled |= {Code.STALE, Code.MISSING_COLUMN} if self.firing else set()
        found = admission.for_launch(self.job, stored, file_previews, is_new_data=self.new)
        yield from (conflict for conflict in found if conflict.code not in settled)


@read_committed()
def launch(
    actor: Actor,
    job_name: str,
    values: Mapping[str, Any] | None = None,
    *,
    new: bool = False,
    waive: Collection[str] = (),
    rerun_later: bool = False,
    inline: bool = False,
    request_key: str = "",
    like: JobExecution | None = None,
    firing: Unattended | None = None,
    graph: Graph | None = None,
) -> JobExecution:
    """Start the instance that these values identify, or restart it if it failed or stopped.

    Values are text or typed. A file is an uploaded file, a path, `sample`, `sample:NAME`, `upload:ID` or
    `execution:ID`; its read options go by names like `source.encoding`. `waive` and `rerun_later` answer conflicts.
    With `inline` no worker is told, and the caller runs the steps. Launches with one `request_key` all return the
    execution that the first one made. Values that are not given are those of the execution `like`. A test may give a
    `graph` in place of the job's.
    """
    actor.require(Permission.OPERATE)
    job = actor.job(job_name)
    given = {**(values_of(like) if like else {}), **(values or {})}
    wanted = Launch(replace(job, graph=graph or job.graph), given, new, Choices(waive, rerun_later=rerun_later), firing)
    request_key = starting.scoped_key(actor, job_name, request_key)
    if made := starting.already_made(request_key):
        return made
    after = firing.starts_after.pk if firing and firing.starts_after else None
    try:
        return _launch(actor, wanted, inline=inline, request_key=request_key, starts_after=after)
    except Refusal:
        if made := starting.already_made(request_key):
            return made
        raise


def _launch(actor: Actor, wanted: Launch, **fields: Any) -> JobExecution:
    job, choices = wanted.job, wanted.choices
    with staging(actor) as files:
        stored = Binding(job, wanted.given, files).bind(pass_over_loaded=not wanted.new)
        if instance := wanted.instance_meant(stored):
            starting.take_over_if_lost(instance)
            last = _last_run(instance)
            stored = keeping_what_was_left_out(job, wanted.given, last.parameters, stored)
            return restart_with(actor, job, last, stored, files, choices, **fields)
        if (newest := doubling.newest_run(job)) and newest.is_live:
            starting.take_over_if_lost(newest.instance)
        file_previews = preflight.preview_files(job, stored)
        with transaction.atomic():
            identity.advisory_lock(job.name, identity.non_file_identity_of(job, stored))
            if made := starting.already_made(fields["request_key"]):
                return made
            if rival := wanted.instance_meant(stored):
                last = _last_run(rival)
                state.refuse(state.of_closed(last.status, last))
                raise Conflicting(Conflict(Code.ALREADY_RUNNING, f"{last} is already running.", execution=last))
            conflicts = list(wanted.conflicts(stored, file_previews))
            waived = choices.admit(conflicts)
            instance = starting.create_instance(
                job,
                stored,
                may_reload=Code.ALREADY_LOADED in waived or wanted.repeats(stored),
                due_at=wanted.firing.due_at if wanted.firing else None,
            )
            execution = starting.create_execution(
                actor,
                instance,
                files,
                parameters=stored,
                stored_graph=job.graph.to_json(),
                waived=sorted(waived),
                **fields,
            )
            audit_waivers(actor, execution, waived & {conflict.code for conflict in conflicts})
            execution = starting.begin(actor, execution, "launch")
            if choices.rerun_later:
                rerun_later_runs(actor, job, execution, list(job.steps))
            return execution


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    """What launching would do: make a new instance, restart an execution, or be refused."""

    restarts: JobExecution | None = None
    refusal: Refusal | None = None
    file_previews: list[preflight.FilePreview] = field(default_factory=list)


def plan_launch(
    actor: Actor, job_name: str, values: Mapping[str, Any], *, new: bool = False, choices: Choices | None = None
) -> LaunchPlan:
    """Change nothing. Raises `BadParameters` as a launch would."""
    actor.require(Permission.OPERATE)
    wanted = Launch(actor.job(job_name), values, new, choices or Choices())
    job, last = wanted.job, None
    file_previews: list[preflight.FilePreview] = []
    with staging(actor, in_place=True) as files:
        try:
            stored = Binding(job, values, files).bind(pass_over_loaded=not new)
            file_previews = preflight.preview_files(job, stored)
            if instance := wanted.instance_meant(stored):
                last = _last_run(instance)
                state.refuse(state.of_restart(job, last))
                stored = keeping_what_was_left_out(job, values, last.parameters, stored)
                wanted.choices.admit(admission.for_restart(job, last, stored, []))
            else:
                wanted.choices.admit(wanted.conflicts(stored, file_previews))
        except BadParameters:
            raise
        except Refusal as refusal:
            return LaunchPlan(refusal=refusal, file_previews=file_previews)
    return LaunchPlan(restarts=last, file_previews=file_previews)


def values_of(execution: JobExecution) -> dict[str, Any]:
    """The values that would launch the same again.

    Secrets are left out: they have to be given anew. So is an encoding, which goes with the stored file only.
    """
    values = {}
    for name, stored in execution.parameters.items():
        if arguments.files_in(stored):
            values[name] = f"{EXECUTION}:{execution.pk}"
            values |= {f"{name}.{option}": value for option, value in stored["options"].items() if option != "encoding"}
        elif not secrets.is_sealed(stored):
            values[name] = stored
    return values


def _last_run(instance: JobInstance) -> JobExecution:
    last = state.last_run(instance)
    if last is None:
        instance.refresh_from_db()
        raise Conflicting(*state.of_closed(instance.outcome, None))
    return last
