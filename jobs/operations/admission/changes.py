"""The conflicts of going on with code that has changed.

A step that cannot be built away from its run is not judged here. It makes the same comparison as it starts.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from jobs.conflicts import Action, Code, Conflict, remedies_of_hold
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import JobError
from jobs.definition.steps import StepKind
from jobs.engine.checkpoints.continuity import COMPARED_FOR_REPLAY
from jobs.engine.checkpoints.spec import Spec, conflicts_over
from jobs.engine.errors import StepError
from jobs.engine.rolled_back import open_rolled_back
from jobs.models import JobExecution, Status, StepExecution
from jobs.models.steps import last_attempts
from jobs.parameters import arguments
from jobs.records.iterable import IterableReader
from jobs.records.reader import TIMES


class Built(NamedTuple):
    spec: Spec
    can_revive: bool


def holds_of(execution: JobExecution) -> list[Conflict]:
    """The conflicts on which the execution's steps failed."""
    failures = execution.failures.exclude(conflict="").order_by("conflict", "id").distinct("conflict")
    return [
        Conflict(code := Code(failure.conflict), failure.message, remedies_of_hold(code, execution))
        for failure in failures
    ]


def of_restart(
    job: Blueprint, last: JobExecution, steps: Mapping[str, StepExecution], stored: Mapping[str, Any]
) -> Iterator[Conflict]:
    for step in steps.values():
        goes_on = step.spec and step.read and step.status != Status.COMPLETED and not step.superseded
        built = _build(job, steps, step, stored) if goes_on else None
        differences = Spec.stored_in(step).differences(built.spec) if built else {}
        differences.pop(TIMES, None)  # The step tells which of them come from the clock.
        yield from conflicts_over(differences, step.name, last)


def of_replay(job: Blueprint, original: JobExecution, names: set[str]) -> Iterator[Conflict]:
    steps = last_attempts(original)
    for name in sorted(names):
        step, ran = job.steps.get(name), steps.get(name)
        if step is None or ran is None or step.kind != StepKind.CHUNKED:
            yield _not_replayable(f"The job no longer has the step {name}", "Put it back")
        elif bool(step.partitions) != (ran.partition_count is not None):
            yield _not_replayable(f"The job has changed the partitions of the step {name}", "Put them back")
        elif built := _build(job, steps, ran, original.parameters):
            if not built.can_revive:
                reader = built.spec.source.get("reader", "The reader")
                yield _not_replayable(f"{reader} has no revive() method", "Give it one")
                continue
            differences = Spec.stored_in(ran).differences(built.spec, COMPARED_FOR_REPLAY)
            for conflict in conflicts_over(differences, name, original):
                yield replace(conflict, remedies=[each for each in conflict.remedies if each.action == Action.WAIVE])


def _not_replayable(why: str, cure: str) -> Conflict:
    return Conflict(Code.NOT_REPLAYABLE, f"{why}, so its records cannot be replayed. {cure}, or dismiss them.")


def _build(
    job: Blueprint, steps: Mapping[str, StepExecution], row: StepExecution, stored: Mapping[str, Any]
) -> Built | None:
    step = job.steps.get(row.name)
    # To build an iterable may be to fetch all of it, which is no work for a web request.
    if step is None or step.kind != StepKind.CHUNKED or Spec.stored_in(row).source == IterableReader(()).describe():
        return None
    earlier = sorted((each for each in steps.values() if each.pk <= row.pk), key=lambda each: each.pk)
    context = {key: value for each in earlier for key, value in each.context.items()}
    first = row.partitions.order_by("partition_number").values_list("partition", flat=True).first()
    with suppress(StepError, JobError):
        values = arguments.decode(job, stored)
        with open_rolled_back(job, step, values, context=context, partition=first, opened=False) as pipeline:
            spec = Spec.of(pipeline, arguments.redactor(stored, job))
            spec.plan = Spec.plan_of(step)
            return Built(spec, pipeline.reader.can_revive)
    return None
