"""Makes the next attempt at an execution that failed or stopped."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from jobs.conflicts import Code
from jobs.definition.blueprint import Blueprint
from jobs.definition.graph import Graph
from jobs.definition.steps import StepKind
from jobs.engine import expectations
from jobs.engine.flow import order
from jobs.engine.flow.advance import brief_transaction
from jobs.models import JobExecution, JobInstance, Receipt, Status, StepExecution
from jobs.models.steps import last_attempts
from jobs.operations import admission, control, identity, reruns, starting
from jobs.operations.access import Actor
from jobs.operations.admission import Choices, changes, staleness, state
from jobs.operations.admission.choices import audit_waivers
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import Staging, staging
from jobs.operations.refusals import BadParameters
from jobs.operations.restart.files import compare_files, keeping_same_files, preview_changed_files
from jobs.parameters import arguments, values


def restart(
    actor: Actor,
    execution: JobExecution,
    values: Mapping[str, Any] | None = None,
    *,
    skip_limit: int | None = None,
    waive: Collection[str] = (),
    override: bool = False,
    rerun_later: bool = False,
    inline: bool = False,
    graph: Graph | None = None,
) -> JobExecution:
    """Go on from the last committed chunk, with any corrected files, read options and non-identifying parameters.

    `skip_limit` is the new limit of the unfinished steps. `waive`, `override` and `rerun_later` answer conflicts, as
    in `Choices`. A test may give a `graph` in place of the job's.
    """
    actor.require_operator_of(execution)
    job, choices = actor.job(execution.job_name), Choices(waive, override, rerun_later)
    job = replace(job, graph=graph or job.graph)
    starting.take_over_if_lost(execution.instance)
    execution.refresh_from_db()
    state.refuse(state.of_restart(job, execution))
    with staging(actor) as files:
        stored = bind_restart(job, execution, values or {}, files)
        return restart_with(actor, job, execution, stored, files, choices, skip_limit=skip_limit, inline=inline)


def bind_restart(job: Blueprint, last: JobExecution, given: Mapping[str, Any], files: Staging) -> dict[str, Any]:
    old, new = last.parameters, Binding(job, given, files, last.parameters).bind()
    errors = {
        name: f"{name} identifies the instance, so a restart cannot change it. Launch the job with the new value."
        for name, parameter in job.parameters.items()
        if parameter.identifying and not parameter.takes_files and name in old
        if values.comparable(parameter, old[name]) != values.comparable(parameter, new[name])
    }
    if errors:
        raise BadParameters(errors)
    return new


def restart_with(
    actor: Actor,
    job: Blueprint,
    last: JobExecution,
    stored: Mapping[str, Any],
    files: Staging,
    choices: Choices,
    *,
    skip_limit: int | None = None,
    **fields: Any,
) -> JobExecution:
    state.refuse(state.of_restart(job, last))
    steps = last_attempts(last)
    stored = keeping_same_files(last.parameters, stored)
    conflicts = admission.for_restart(job, last, stored, preview_changed_files(job, last, stored))
    waived = choices.admit(conflicts, changes.holds_of(last))
    skip_limits = {**last.skip_limits, **_raised_limits(steps, skip_limit)}
    rebases = compare_files(job, last, steps, stored)
    with brief_transaction():
        identity.advisory_lock(job.name, last.instance.non_file_identity)
        last.refresh_from_db()
        state.refuse(state.of_restart(job, last))
        if not last.is_replay:
            _update_instance(job, last, stored, waived)
            if replay := control.unfinished_replay(last.instance):
                control.abandon(actor, replay, f"{last} was restarted.")
        for rebase in rebases:
            rebase.save(actor.name)
        # A record that an outside service refused may have been corrected since, so it is offered again.
        Receipt.objects.filter(instance=last.instance_id, refusal__isnull=False).delete()
        JobExecution.objects.filter(pk=last.pk).update(is_latest=False)
        execution = starting.create_execution(
            actor,
            last.instance,
            files,
            kind=last.kind,
            replay_number=last.replay_number,
            attempt=last.attempt + 1,
            original_id=last.original_id,
            parameters=stored,
            stored_graph=last.stored_graph if last.is_replay else job.graph.to_json(),
            skip_limits=skip_limits,
            waived=sorted(waived),
            waived_expectations=_waived_expectations(job, last, stored, waived),
            **fields,
        )
        audit_waivers(actor, execution, waived)
        if skip_limit is not None:
            actor.audit("raise skip limit", execution, f"To {skip_limit:,}.")
        execution = starting.begin(actor, execution, "restart")
        if choices.rerun_later and not last.is_replay:
            rerun_later_runs(actor, job, execution, staleness.still_to_run(job, last, steps))
        return execution


def rerun_later_runs(actor: Actor, job: Blueprint, first: JobExecution, steps: Collection[str]) -> None:
    """Have each later run that has written in the steps follow `first`. Call it in the transaction that made that."""
    place = order.Place.of(job, first)
    if not (stale := staleness.stale_steps(job, place, steps)):
        return
    previous = first
    for last in reruns.waiting_behind(place, reruns.supersede(job, place, stale)):
        if last.status == Status.COMPLETED:
            previous = reruns.launch_again(actor, job, last, previous)
        else:
            after = {"inline": first.inline, "starts_after": previous.pk}
            previous = restart_with(actor, job, last, last.parameters, Staging(actor), Choices(), **after)


def _update_instance(job: Blueprint, last: JobExecution, stored: Mapping[str, Any], waived: set[Code]) -> None:
    """The instance goes by its corrected file from now on, so that launching that file again is recognised."""
    fields: dict[str, Any] = {"value_hashes": values.hashes_of(job, stored)}
    if identity.has_other_files(job, last.parameters, stored) and not identity.holder_of(job, stored):
        fields["identity"] = identity.identity_of(job, stored)
    if Code.ALREADY_LOADED in waived:
        fields["may_reload"] = True
    fields |= {"ordered_by": job.ordered_by, "order_value": order.order_value(job, stored)}
    JobInstance.objects.filter(pk=last.instance_id).update(**fields)


def _waived_expectations(job: Blueprint, last: JobExecution, stored: Mapping[str, Any], waived: set[Code]) -> list[str]:
    """Accepting a short input holds for that input only."""
    old, new = ([file["sha256"] for file in arguments.all_files(each)] for each in (last.parameters, stored))
    kept = last.waived_expectations if old == new else []
    held = expectations.held_step(last, job.steps) if Code.SHORT_INPUT in waived else None
    return [*kept, *([held] if held else [])]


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
