"""Binds a step to its source, its target and its outputs' names as it starts, and holds it if they have changed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from jobs.conflicts import Held
from jobs.definition.steps import StepKind
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import copies
from jobs.engine.checkpoints.spec import Spec, conflicts_over
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.errors import StepError
from jobs.engine.replay.records import originals
from jobs.models import StepExecution
from jobs.records.reader import LISTS

COMPARED_FOR_REPLAY = ("reader", "table")
"""A replay makes a file of its own and fetches each row again, and is meant to run on mended code."""
WORDS = re.compile(r"([\W_])")


def bind(attempt: Attempt, pipeline: OpenPipeline) -> dict[str, Any]:
    """For a step or a partition whose pipeline is built and not yet open. Return the spec to store."""
    row, outputs = attempt.row, attempt.runtime.outputs
    was, now = Spec.stored_in(row), Spec.of(pipeline, attempt.redact)
    names = outputs.requested
    now.leave_out_the_clock(partial(_build, attempt, row if row.partition_number else None))
    if row.read:
        _hold_if_any(attempt, was, was.differences(now))
        outputs.keep_names(was.outputs or outputs.names_of_parts(row.partition_number))
    elif row.parent_id:
        outputs.keep_names(_follow_siblings(attempt, now, names))
    if row.kind == StepKind.REPLAY:
        original = Spec.stored_in(originals(row).filter(partition_number=row.partition_number).latest("id"))
        if not row.read:
            _hold_if_any(attempt, was, original.differences(now, COMPARED_FOR_REPLAY))
        copies.use_stored(pipeline.reader, original.files)
    else:
        now.files = copies.settle(attempt, pipeline.reader, was)
    now.outputs, now.execution = list(map(outputs.name_for, names)), row.execution_id
    return now.to_json()


def bind_plan(attempt: Attempt, first: StepExecution) -> dict[str, Any]:
    """For a partitioned step. Its spec is that of its first partition, with which the others compare their code."""
    row, was, now = attempt.row, Spec.stored_in(attempt.row), Spec()
    with suppress(StepError):  # That partition meets the same error, and the others may not.
        now = _spec_of(attempt, first)
    now.plan = Spec.plan_of(attempt.step)
    _hold_if_any(attempt, was, was.differences(now, None if row.read else now.plan))
    first_names = was.outputs or attempt.runtime.outputs.names_of_parts(first.partition_number)
    if len(first_names) == len(now.outputs):
        now.outputs = first_names
    now.execution = row.execution_id
    return now.to_json()


def _hold_if_any(attempt: Attempt, was: Spec, differences: Mapping[str, list[Any]]) -> None:
    """A waiver covers the code that its execution first meets, and no later deploy."""
    row = attempt.row
    for conflict in conflicts_over(differences, row.name, row.execution):
        is_waived = conflict.can_be_waived and conflict.code in row.execution.waived
        if not is_waived or was.execution == row.execution_id:
            raise Held(conflict)


def _follow_siblings(attempt: Attempt, own: Spec, names: list[str]) -> list[str]:
    """Return the names of this partition's outputs.

    A partition may rightly differ from the first. Building the first one again shows whether the code does too.
    """
    row = attempt.row
    shared = Spec(**StepExecution.objects.values_list("spec", flat=True).get(pk=row.parent_id or 0) or {})
    if not shared.source or (names == shared.outputs and not shared.differences(own)):
        return names
    siblings = StepExecution.objects.filter(execution=row.execution_id, name=row.name, partition_number__gt=0)
    first = siblings.earliest("partition_number")
    before = _spec_of(attempt, first)
    # The first partition may have done its work by now, and so have no rows or other ids left to ask for.
    differences = {name: sides for name, sides in shared.differences(before).items() if name != LISTS}
    has_no_rows = None in (shared.source.get("query", ""), before.source.get("query", ""))
    _hold_if_any(attempt, shared, {n: s for n, s in differences.items() if not (has_no_rows and n.startswith("query"))})
    if names == shared.outputs or not len(names) == len(shared.outputs) == len(before.outputs):
        return names
    mine, after = _spec_of(attempt, row).outputs, _spec_of(attempt, first).outputs
    return [
        kept if _is_same_but_for_time(*seen) else name
        for name, kept, *seen in zip(names, shared.outputs, before.outputs, mine, after, strict=True)
    ]


def _is_same_but_for_time(first_before: str, own: str, first_after: str) -> bool:
    """A word that differs between two builds of the first partition comes from the clock, not from the partition."""
    before, words, after = map(WORDS.split, (first_before, own, first_after))
    return len(before) == len(words) == len(after) and all(
        word == old or old != new for old, word, new in zip(before, words, after, strict=True)
    )


def _spec_of(attempt: Attempt, partition: StepExecution) -> Spec:
    spec = _build(attempt, partition)
    spec.leave_out_the_clock(partial(_build, attempt, partition))
    return spec


def _build(attempt: Attempt, partition: StepExecution | None) -> Spec:
    trial = attempt.another()
    with trial.built(partition) as pipeline:
        spec = Spec.of(pipeline, attempt.redact)
    spec.outputs = trial.runtime.outputs.requested
    return spec
