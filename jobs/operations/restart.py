"""Restarts an execution that failed or stopped."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import JobError
from jobs.definition.graph import Graph, Vertex
from jobs.definition.steps import StepKind
from jobs.engine import arguments, correction, expectations
from jobs.engine.advance import brief_transaction
from jobs.engine.errors import StepError, describe
from jobs.engine.resumption import is_passed_over, last_attempts, starts_used
from jobs.models import JobExecution, JobInstance, Receipt, Status, StepExecution
from jobs.operations import control, identity, preflight, starting
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.binding import Binding
from jobs.operations.inputs.files import Staging, staging
from jobs.operations.refusals import BadParameters, Refusal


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
    stored = _keeping_same_files(last.parameters, stored)
    held = expectations.held_step(last, job.steps)
    if held:
        _refuse_if_overtaken(last, _still_to_run(last, steps))
    elif not override:
        refuse_if_stale(last, _still_to_run(last, steps))
    is_same_input = list(arguments.all_files(stored)) == list(arguments.all_files(last.parameters))
    waived = [*(last.waived if is_same_input else ()), *([held] if held and override else ())]
    skip_limits = {**last.skip_limits, **_raised_limits(steps, skip_limit)}
    rebases = _check_files(job, last, steps, stored)
    with brief_transaction():
        identity.take_turn(job.name, last.instance.family)
        last.refresh_from_db()
        check_restartable(job, last)
        if not last.is_replay:
            _take_identity(job, last.instance, stored)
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
            actor.audit("override", execution, "Restarted although a newer run may have updated the same rows.")
        if skip_limit is not None:
            actor.audit("raise skip limit", execution, f"To {skip_limit:,}.")
        return starting.begin(actor, execution, "restart")


@dataclass(frozen=True, slots=True)
class StepPlan:
    vertex: Vertex
    last: StepExecution | None
    """Its last attempt, with what is committed and the line that it resumes at."""
    action: str
    """`pass over`, `resume` or `run`."""


def plan_restart(actor: Actor, execution: JobExecution) -> list[StepPlan]:
    """What a restart would do with each step. Raises the `Refusal` that it would meet, unless an override lifts it."""
    actor.require(Permission.OPERATE)
    job = actor.job(execution.job_name)
    check_restartable(job, execution)
    steps = last_attempts(execution)
    if expectations.held_step(execution, job.steps):
        _refuse_if_overtaken(execution, _still_to_run(execution, steps))
    plans = []
    for vertex in (execution.graph if execution.is_replay else job.graph).steps:
        last = steps.get(vertex.name)
        resumes = last is not None and last.status != Status.COMPLETED and last.read > 0
        plans.append(
            StepPlan(vertex, last, "pass over" if is_passed_over(vertex, last) else "resume" if resumes else "run")
        )
    return plans


def check_restartable(job: Blueprint, execution: JobExecution) -> None:
    attempts = JobExecution.objects.filter(instance=execution.instance_id, series=execution.series)
    last = attempts.latest("attempt")
    starting.refuse_if_closed(last)
    starting.refuse_if_running(execution.instance)
    if last != execution:
        raise Refusal(
            f"{execution} was already restarted, as {last}. Restart that one.", code="restarted", execution=last
        )
    if not job.restartable and not execution.is_replay:
        message = (
            f"{job.name} cannot be restarted. See what {execution} left behind, then launch a new instance (--new)."
        )
        raise Refusal(message, code="not_restartable", execution=execution)
    for obstacle in _obstacles(job, execution):
        raise Refusal(obstacle, code="not_restartable", execution=execution)


def _refuse_if_overtaken(held: JobExecution, steps: list[StepExecution]) -> None:
    """No override lifts this: accepting a short file is not accepting stale values as well."""
    cure = f"Abandon {held} or, if they are what you want, launch its file as a new instance (--new)."
    refuse_if_stale(held, steps, cure)


def refuse_if_stale(execution: JobExecution, steps: list[StepExecution], cure: str = "") -> None:
    """An old run that updates rows would put its values back over those of a newer run."""
    names = [step.name for step in steps if step.updates or step.partitions.filter(updates=True).exists()]
    newer = JobExecution.objects.filter(
        job_name=execution.job_name,
        instance__gt=execution.instance_id,
        series=0,
        steps__name__in=names,
        steps__status=Status.COMPLETED,
    )
    pruned = JobInstance.objects.filter(
        job_name=execution.job_name, pk__gt=execution.instance_id, pruned_steps__overlap=names
    )
    cure = cure or "If they are what you want, override this as you restart or replay it (--override)."
    if names and ((last := newer.order_by("-id").first()) or pruned.exists()):
        raise Refusal(
            f"The step {names[0]} updates rows, and {last or 'a later run'} has completed it since, so this would "
            f"bring back older values. {cure}",
            code="stale",
            execution=last,
        )


def _still_to_run(execution: JobExecution, steps: Mapping[str, StepExecution]) -> list[StepExecution]:
    """A replay's steps may not have begun, but the original's have shown what they write."""
    done = {name for name, step in steps.items() if step.status == Status.COMPLETED}
    if execution.original:
        steps = {
            name: step for name, step in last_attempts(execution.original).items() if name in execution.graph.vertices
        }
    return [step for name, step in steps.items() if name not in done]


def _obstacles(job: Blueprint, execution: JobExecution) -> Iterator[str]:
    added = (
        sorted({step.name for step in job.graph.steps} - execution.graph.vertices.keys())
        if not execution.is_replay
        else []
    )
    for name, step in last_attempts(execution).items():
        vertex = job.graph.vertices.get(name)
        was = execution.graph.vertices.get(name)
        if step.kind == StepKind.HOOK or was is None:
            continue
        if vertex is None and step.status != Status.COMPLETED:
            yield f"The step {name} is unfinished, but the job no longer has it. Put it back, or abandon {execution}."
        elif vertex is None:
            if added:
                yield (
                    f"The completed step {name} is gone, and {added[0]} is new. If it was renamed, it would run twice. "
                    f"Put {name} back until this has completed, or abandon {execution}."
                )
        elif is_passed_over(vertex, step):
            continue
        elif vertex.partitioned != was.partitioned or step.kind not in (vertex.kind, StepKind.REPLAY):
            yield f"The step {name} has changed its kind or its partitions. Change it back, or abandon {execution}."
        elif vertex.start_limit and starts_used(step) >= vertex.start_limit:
            yield (
                f"The step {name} has reached its start limit of {vertex.start_limit}. "
                "Abandon this execution, and launch a new instance (--new)."
            )


def _refuse_other_identity(job: Blueprint, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    errors = {
        name: f"{name} identifies the instance, so a restart cannot change it. Launch the job with the new value."
        for name, parameter in job.parameters.items()
        if parameter.identifying and not parameter.takes_files and name in old
        if identity.comparable(parameter, old[name]) != identity.comparable(parameter, new[name])
    }
    if errors:
        raise BadParameters(errors)


def _keeping_same_files(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A file that has only been copied again, or renamed, stays the one that the checkpoints were made in."""
    kept = dict(new)
    for name, value in new.items():
        before, after = arguments.files_in(old.get(name)), arguments.files_in(value)
        if before and sorted(file["sha256"] for file in before) == sorted(file["sha256"] for file in after):
            kept[name] = {**old[name], "options": value["options"]}
    return kept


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


def _check_files(
    job: Blueprint, last: JobExecution, steps: Mapping[str, StepExecution], stored: Mapping[str, Any]
) -> list[correction.Rebase]:
    changed = [
        name for name, value in stored.items() if arguments.files_in(value) and value != last.parameters.get(name)
    ]
    if not changed:
        return []
    if last.is_replay:
        raise BadParameters(dict.fromkeys(changed, "A replay reads no file. Correct its records instead."))
    openings = preflight.read_openings(job, stored)
    if not last.instance.forced:
        preflight.refuse_if_loaded(job, stored, last.instance.family, openings, last.instance_id)
    try:
        with preflight.blaming_files(stored):
            return correction.compare(job, steps, last.parameters, stored)
    except (StepError, JobError) as raised:
        reason = describe(raised.error if isinstance(raised, StepError) else raised).message
        message = f"The file could not be compared with the earlier one. {arguments.redactor(stored)(reason)}"
        raise BadParameters({changed[0]: message}, code="bad_file") from None


def _take_identity(job: Blueprint, instance: JobInstance, stored: Mapping[str, Any]) -> None:
    """The instance goes by its corrected file from now on, so that launching that file again is recognised."""
    key = identity.identity_of(job, stored)
    if key is None or key == instance.identity:
        return
    owner = JobInstance.objects.filter(job_name=job.name, identity=key).first()
    if owner is None:
        JobInstance.objects.filter(pk=instance.pk).update(identity=key)
    elif not instance.forced:
        other = owner.executions.order_by("-id").first()
        message = f"This file was already launched by itself{f', as {other}' if other else ''}. Abandon one of the two."
        raise Refusal(message, code="already_loaded", execution=other)
