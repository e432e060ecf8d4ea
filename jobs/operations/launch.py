"""Launches a job."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import transaction

from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import Graph
from jobs.engine import arguments, secrets
from jobs.isolation import read_committed
from jobs.models import JobExecution, JobInstance, Status
from jobs.operations import identity, namesakes, preflight, starting
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import EXECUTION, staging
from jobs.operations.refusals import BadParameters, Refusal
from jobs.operations.restart.obstacles import check_restartable
from jobs.operations.restart.resuming import restart_with


@read_committed()
def launch(
    actor: Actor,
    job_name: str,
    values: Mapping[str, Any] | None = None,
    *,
    new: bool = False,
    inline: bool = False,
    request_key: str = "",
    like: JobExecution | None = None,
    graph: Graph | None = None,
) -> JobExecution:
    """Start the instance that these values identify, or restart it if it failed or stopped.

    Values are text or typed. A file is an uploaded file, a path, `sample`, `sample:NAME`, `upload:ID` or
    `execution:ID`; its read options go by names like `source.encoding`. With `inline` no worker is told, and the
    caller runs the steps. Launches with one `request_key` all return the execution that the first one made.
    Values that are not given are those of the execution `like`. A test may give a `graph` in place of the job's.
    """
    actor.require(Permission.OPERATE)
    job = actor.job(job_name)
    if graph:
        job = replace(job, graph=graph)
    if like:
        values = {**values_of(like), **(values or {})}
    request_key = starting.scoped_key(actor, job_name, request_key)
    if made := starting.already_made(request_key):
        return made
    try:
        return _launch(actor, job, values or {}, new=new, inline=inline, request_key=request_key)
    except Refusal:
        if made := starting.already_made(request_key):
            return made
        raise


def _launch(actor: Actor, job: Blueprint, values: Mapping[str, Any], *, new: bool, **fields: Any) -> JobExecution:
    with staging(actor) as files:
        stored = Binding(job, values, files).bind(pass_over_loaded=not new)
        if not new and (instance := _instance_of(job, stored)):
            starting.take_over_if_lost(instance)
            return restart_with(actor, job, _last_run(instance), stored, files, **fields)
        family = identity.family_of(job, stored)
        openings = preflight.read_openings(job, stored)
        with transaction.atomic():
            identity.take_turn(job.name, family)
            if made := starting.already_made(fields["request_key"]):
                return made
            rival = _instance_of(job, stored)
            if rival and not new:
                last = _last_run(rival)
                starting.refuse_if_closed(last)
                raise Refusal(f"{last} is already running.", code="already_running", execution=last)
            if not new:
                _refuse_double(job, stored, openings)
            key = None if rival else identity.identity_of(job, stored)
            instance = JobInstance.objects.create(
                job_name=job.name, identity=key or uuid.uuid4().hex, family=family, forced=new
            )
            execution = starting.create_execution(
                actor, instance, files, parameters=stored, stored_graph=job.graph.to_json(), **fields
            )
            return starting.begin(actor, execution, "launch")


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    """What launching would do: make a new instance, restart an execution, or be refused."""

    restarts: JobExecution | None = None
    refusal: Refusal | None = None
    openings: list[preflight.Opening] = field(default_factory=list)


def plan_launch(actor: Actor, job_name: str, values: Mapping[str, Any], *, new: bool = False) -> LaunchPlan:
    """Change nothing. Raises `BadParameters` as a launch would."""
    actor.require(Permission.OPERATE)
    job = actor.job(job_name)
    openings: list[preflight.Opening] = []
    with staging(actor, in_place=True) as files:
        try:
            stored = Binding(job, values, files).bind(pass_over_loaded=not new)
            openings = preflight.read_openings(job, stored)
            if not new and (instance := _instance_of(job, stored)):
                last = _last_run(instance)
                check_restartable(job, last)
                return LaunchPlan(restarts=last, openings=openings)
            if not new:
                _refuse_double(job, stored, openings)
        except BadParameters:
            raise
        except Refusal as refusal:
            return LaunchPlan(refusal=refusal, openings=openings)
    return LaunchPlan(openings=openings)


def values_of(execution: JobExecution) -> dict[str, Any]:
    """The values that would launch the same again. Secrets are left out: they have to be given anew."""
    values = {}
    for name, stored in execution.parameters.items():
        if arguments.files_in(stored):
            values[name] = f"{EXECUTION}:{execution.pk}"
            values |= {f"{name}.{option}": value for option, value in stored["options"].items()}
        elif not secrets.is_sealed(stored):
            values[name] = stored
    return values


def _instance_of(job: Blueprint, stored: Mapping[str, Any]) -> JobInstance | None:
    key = identity.identity_of(job, stored)
    return JobInstance.objects.filter(job_name=job.name, identity=key).first() if key else None


def _last_run(instance: JobInstance) -> JobExecution:
    last = instance.executions.filter(series=0).order_by("-attempt").first()
    if last is None:
        was = "already complete" if instance.outcome == Status.COMPLETED else "abandoned"
        message = f"This is {was}, though its history has been pruned. To run it again, launch a new instance (--new)."
        raise Refusal(message, code=was.replace(" ", "_"))
    return last


def _refuse_double(job: Blueprint, stored: Mapping[str, Any], openings: list[preflight.Opening]) -> None:
    """Refuse what looks like a corrected copy of a file that an earlier launch had."""
    family = identity.family_of(job, stored)
    namesakes.refuse_launch(job, stored, family)
    preflight.refuse_if_loaded(job, stored, family, openings)
    preflight.refuse_twins(job, stored)
