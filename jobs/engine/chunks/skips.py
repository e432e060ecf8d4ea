"""Stores a chunk's skipped records."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db import connection

from jobs.definition.runtime import Skipped
from jobs.engine.chunks.chunk import ChunkResult
from jobs.engine.chunks.faults import Fault
from jobs.engine.errors import Description, describe
from jobs.models import SkipCause, SkippedRecord, StepExecution
from jobs.models.text import record_text, storable
from jobs.parameters.secrets import Redactor

OPEN = SkippedRecord.State.OPEN.value
LONGEST_CAUSE = 200
LONGEST_MESSAGE = 2_000
COPY = """
    COPY batch_skippedrecord (
        instance_id, step_id, chunk, whole_chunk, source, state, closed_by, note,
        cause_id, position, line, key, phase, field, message, fields, is_sound
    ) FROM STDIN
"""


def describe_skips(result: ChunkResult, redact: Redactor) -> Iterator[tuple[int, Fault, Description]]:
    found = result.faults.found
    first = min(found, default=0)
    with_chunk = Description(
        f"Its chunk was set aside because of {'line' if result.faults.batch.source else 'record'} "
        f"{result.faults.line(first):,}.",
        "Set aside with its chunk",
    )
    for index in result.skipped:
        said = describe(found[index].error) if index in found else with_chunk
        message, cause = redact(said.message)[:LONGEST_MESSAGE], redact(said.cause)[:LONGEST_CAUSE]
        yield (
            index,
            found.get(index, found[first]),
            Description(message, storable(cause), storable(said.field[:LONGEST_CAUSE])),
        )


def store_skips(step: StepExecution, chunk: int, result: ChunkResult, redact: Redactor) -> list[Skipped]:
    faults, described = result.faults, list(describe_skips(result, redact))
    causes = causes_for(step, {(said.cause, said.field) for _, _, said in described})
    source = faults.batch.source
    shared = (step.execution.instance_id, step.pk, chunk, result.set_aside, storable(source), OPEN, "", "")
    skipped: list[Skipped] = []
    rows: list[tuple[Any, ...]] = []
    for index, fault, said in described:
        fields, line, key = redact.fields(faults.fields(index)), faults.line(index), faults.key(index)
        skipped.append(Skipped(source, line, fields, fault.phase.value, said.field, said.message, key))
        texts = map(storable, (key, fault.phase.value, said.field, said.message))
        cause, is_sound = causes[said.cause, said.field], index not in faults.found
        rows.append((cause, faults.position + index, line, *texts, record_text(fields), is_sound))
    # A file may have as many bad records as good ones, and bulk_create takes several times as long over each.
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(COPY) as copy:
        for row in rows:
            copy.write_row(shared + row)
    SkipCause.tally(Counter(row[0] for row in rows), into=OPEN)
    return skipped


def lock_causes(step: StepExecution) -> dict[tuple[str, str], int]:
    """In the order in which totals are changed, so that an operator's dismissal cannot deadlock with a chunk."""
    causes = SkipCause.objects.filter(instance=step.execution.instance_id, step=step.name).order_by("id")
    rows = causes.select_for_update(no_key=True).values_list("text", "field", "id")
    return {(text, field): cause_id for text, field, cause_id in rows}


def causes_for(step: StepExecution, wanted: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """The ids of the step's causes, by text and field. Those that are wanted and new are made."""
    known = lock_causes(step)
    if wanted <= known.keys():
        return known
    owner = {"instance_id": step.execution.instance_id, "step": step.name}
    causes = [SkipCause(**owner, text=text, field=field) for text, field in sorted(wanted - known.keys())]
    SkipCause.objects.bulk_create(causes, ignore_conflicts=True)
    return lock_causes(step)
