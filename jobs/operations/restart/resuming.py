"""Makes the next attempt at an execution that failed or stopped."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import Graph
from jobs.definition.steps import StepKind
from jobs.engine import arguments, expectations
from jobs.engine.advance import brief_transaction
from jobs.engine.resumption import last_attempts
from jobs.models import JobExecution, Receipt, Status, StepExecution
from jobs.operations import control, identity, starting
from jobs.operations.access import Actor
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import Staging, staging
from jobs.operations.refusals import BadParameters
from jobs.operations.restart.files import check_files, keeping_same_files, take_identity
from jobs.operations.restart.obstacles import check_restartable
from jobs.operations.restart.staleness import refuse_if_stale


def restart(
    actor: Actor,
    execution: JobExecution,
    values: Mapping[str, Any] | None = None,
    *,
    skip_limit: int | None = None,
    override: bool = False,
    inline: bool = False,
    graph: Graph | None = None,
) -> JobExecution:
    """Go on from the last committed chunk, with any corrected files, read options and non-identifying parameters.

    `skip_limit` is the new limit of the unfinished steps. `override` restarts even if that brings back stale values
    or, for a run that is held, although its input is short. A test may give a `graph` in place of the job's.
    """
    actor.require_operator_of(execution)
    job = actor.job(execution.job_name)
    job = replace(job, graph=graph or job.graph)
    starting.take_over_if_lost(execution.instance)
    execution.refresh_from_db()
    check_restartable(job, execution)
    with staging(actor) as files:
        stored = Binding(job, values or {}, files, execution.parameters).bind()
        _refuse_other_identity(job, execution.parameters, stored)
        return restart_with(
            actor, job, execution, stored, files, skip_limit=skip_limit, override=override, inline=inline
        )


def restart_with(
    actor: Actor,
    job: Blueprint,
    last: JobExecution,
    stored: Mapping[str, Any],
    files: Staging,
    *,
    skip_limit: int | None = None,
    override: bool = False,
    **fields: Any,
) -> JobExecution:
    check_restartable(job, last)
    steps = last_attempts(last)
    stored = keeping_same_files(last.parameters, stored)
    held = expectations.held_step(last, job.steps)
    refuse_if_stale(job, last, steps, held=bool(held), override=override)
    is_same_input = list(arguments.all_files(stored)) == list(arguments.all_files(last.parameters))
    waived = [*(last.waived if is_same_input else ()), *([held] if held and override else ())]
    skip_limits = {**last.skip_limits, **_raised_limits(steps, skip_limit)}
    rebases = check_files(job, last, steps, stored)
    with brief_transaction():
        identity.take_turn(job.name, last.instance.family)
        last.refresh_from_db()
        check_restartable(job, last)
        if not last.is_replay:
            take_identity(job, last.instance, stored)
            if replay := control.unfinished_replay(last.instance):
                control.abandon(actor, replay, f"{last} was restarted.")
        for rebase in rebases:
            rebase.save()
        # A record that an outside service refused may have been corrected since, so it is offered again.
        Receipt.objects.filter(instance=last.instance_id, refusal__isnull=False).delete()
        JobExecution.objects.filter(pk=last.pk).update(is_latest=False)
        execution = starting.create_execution(
            actor,
            last.instance,
            files,
            series=last.series,
            attempt=last.attempt + 1,
            original_id=last.original_id,
            parameters=stored,
            stored_graph=last.stored_graph if last.is_replay else job.graph.to_json(),
            skip_limits=skip_limits,
            waived=waived,
            **fields,
        )
        if override and held:
            actor.audit("override", execution, f"Restarted although {held} has fewer records than it expects.")
        elif override:
            actor.audit("override", execution, "Restarted although a newer run may have written the same rows.")
        if skip_limit is not None:
            actor.audit("raise skip limit", execution, f"To {skip_limit:,}.")
        return starting.begin(actor, execution, "restart")


def _refuse_other_identity(job: Blueprint, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    errors = {
        name: f"{name} identifies the instance, so a restart cannot change it. Launch the job with the new value."
        for name, parameter in job.parameters.items()
        if parameter.identifying and not parameter.takes_files and name in old
        if identity.comparable(parameter, old[name]) != identity.comparable(parameter, new[name])
    }
    if errors:
        raise BadParameters(errors)


def _raised_limits(steps: Mapping[str, StepExecution], limit: int | None) -> dict[str, int]:
    if limit is None:
        return {}
    unfinished = [step for step in steps.values() if step.kind == StepKind.CHUNKED and step.status != Status.COMPLETED]
    if not unfinished:
        raise BadParameters({"skip_limit": "No step that reads records is unfinished, so there is no limit to raise."})
    used = max(step.skipped_chunks or step.skipped for step in unfinished)
    if limit < used:
        raise BadParameters({"skip_limit": f"The skip limit cannot be less than the {used:,} already skipped."})
    return dict.fromkeys((step.name for step in unfinished), limit)
