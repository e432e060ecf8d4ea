"""Stores a chunk's skipped records."""

from collections import Counter
from collections.abc import Iterator

from jobs.engine.chunk import ChunkResult
from jobs.engine.errors import Description, describe
from jobs.engine.faults import Fault
from jobs.engine.secrets import Redactor
from jobs.models import SkipCause, SkippedRecord, StepExecution
from jobs.models.text import storable

LONGEST_CAUSE = 200
LONGEST_MESSAGE = 2_000
WITH_CHUNK = "Set aside with its chunk"


def describe_skips(result: ChunkResult, redact: Redactor) -> Iterator[tuple[int, Fault, Description]]:
    found = result.faults.found
    first = min(found, default=0)
    with_chunk = Description(
        f"Its chunk was set aside because of {'line' if result.faults.batch.source else 'record'} "
        f"{result.faults.line(first):,}.",
        WITH_CHUNK,
    )
    for index in result.skipped:
        said = describe(found[index].error) if index in found else with_chunk
        message, cause = redact(said.message)[:LONGEST_MESSAGE], redact(said.cause)[:LONGEST_CAUSE]
        yield (
            index,
            found.get(index, found[first]),
            Description(message, storable(cause), storable(said.field[:LONGEST_CAUSE])),
        )


def store_skips(step: StepExecution, chunk: int, result: ChunkResult, redact: Redactor) -> list[SkippedRecord]:
    faults, instance_id = result.faults, step.execution.instance_id
    described = list(describe_skips(result, redact))
    causes = causes_for(step, {(said.cause, said.field) for _, _, said in described})
    records = [
        SkippedRecord(
            instance_id=instance_id,
            step_id=step.pk,
            cause_id=causes[said.cause, said.field],
            chunk=chunk,
            whole_chunk=result.set_aside,
            position=faults.position + index,
            key=faults.key(index),
            source=faults.batch.source,
            line=faults.line(index),
            phase=fault.phase,
            field=said.field,
            message=said.message,
            fields=redact.fields(faults.fields(index)),
        )
        for index, fault, said in described
    ]
    SkippedRecord.objects.bulk_create(records, batch_size=1000)
    SkipCause.tally(Counter(record.cause_id for record in records), into=SkippedRecord.State.OPEN)
    return records


def lock_causes(step: StepExecution) -> None:
    """In the order in which totals are changed, so that an operator's dismissal cannot deadlock with a chunk."""
    causes = SkipCause.objects.filter(instance=step.execution.instance_id, step=step.name)
    list(causes.order_by("id").select_for_update(no_key=True).values_list("id"))


def causes_for(step: StepExecution, wanted: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """The ids of these causes, each a text and a field, which are made if they are new."""
    lock_causes(step)
    owner = {"instance_id": step.execution.instance_id, "step": step.name}
    rows = SkipCause.objects.filter(**owner, text__in={text for text, _ in wanted}).values_list("text", "field", "id")
    if new := wanted - {(text, field) for text, field, _ in rows}:
        causes = [SkipCause(**owner, text=text, field=field) for text, field in sorted(new)]
        SkipCause.objects.bulk_create(causes, ignore_conflicts=True)
        rows = rows.all()
    return {(text, field): cause_id for text, field, cause_id in rows}
