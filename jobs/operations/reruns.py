"""Lets an older run go first, by having the later ones write again after it."""

from collections.abc import Collection

from django.db.models import Q

from jobs.conflicts import Code
from jobs.definition.blueprint import Blueprint
from jobs.engine.flow import order
from jobs.engine.flow.resumption import dismiss_skips
from jobs.models import ExecutionKind, Failure, FileCopy, JobExecution, JobInstance, Status, StepExecution
from jobs.operations import identity, starting
from jobs.operations.access import Actor
from jobs.operations.admission import staleness, state
from jobs.operations.inputs.files import Staging
from jobs.operations.refusals import Refusal


def supersede(job: Blueprint, place: order.Place, steps: Collection[str]) -> list[JobInstance]:
    """Mark what later runs wrote in the steps, so that their restarts begin those anew. Return them, in order."""
    steps = staleness.steps_to_repeat(place, steps)
    later = list(staleness.later_writers(place, steps))
    for instance in later:
        identity.advisory_lock(job.name, instance.non_file_identity)
    if obstacle := staleness.rerun_obstacle(job, later, steps):
        raise Refusal(f"The later runs cannot be run again: {obstacle}.", code=Code.STALE.value)
    written = set(place.later_writes(steps).values_list("execution__instance", "name").distinct())
    for instance_id, name in written:
        StepExecution.objects.filter(execution__instance=instance_id, name=name).update(superseded=True)
        FileCopy.objects.filter(instance=instance_id, step=name).update(is_repeated=True)
    return later


def waiting_behind(place: order.Place, superseded: list[JobInstance]) -> list[JobExecution]:
    """The last attempts of those instances, and of later ones that were held for the same reason, in order."""
    holds = Failure.objects.filter(conflict=Code.STALE, execution__is_latest=True, execution__kind=ExecutionKind.RUN)
    held = Q(pk__in=holds.filter(execution__status=Status.FAILED).values("execution__instance"))
    instances = place.later().filter(Q(pk__in=[instance.pk for instance in superseded]) | held)
    return [last for last in map(state.last_run, instances) if last]


def launch_again(actor: Actor, job: Blueprint, completed: JobExecution, after: JobExecution) -> JobExecution:
    """As a new instance with the same values and the same copies of files, in the same place."""
    earlier = completed.instance
    instance = starting.create_instance(job, completed.parameters, may_reload=earlier.may_reload, due_at=earlier.due_at)
    JobInstance.objects.filter(pk=instance.pk).update(repeats=earlier.pk)
    copies = earlier.file_copies.values("step", "origin", "entry")
    FileCopy.objects.bulk_create(FileCopy(instance=instance, is_repeated=True, **each) for each in copies)
    execution = starting.create_execution(
        actor,
        instance,
        Staging(actor),
        parameters=completed.parameters,
        stored_graph=job.graph.to_json(),
        skip_limits=completed.skip_limits,
        waived_expectations=completed.waived_expectations,
        inline=after.inline,
        starts_after=after.pk,
    )
    dismiss_skips(earlier.pk, list(job.steps), f"The run was repeated as {execution}.")
    return starting.begin(actor, execution, "launch", f"Repeats {completed} after {after}.")
