"""Corrects, dismisses and reopens skipped records. A record's text as it was read never changes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy

from django.db import transaction
from django.db.models import Count, Max

from jobs.definition.errors import BadRecord, JobError
from jobs.definition.runtime import Skipped
from jobs.engine import arguments
from jobs.engine.errors import StepError, describe
from jobs.engine.rehearsal import rehearse
from jobs.engine.replay import chosen_by
from jobs.engine.resumption import last_attempts
from jobs.models import JobExecution, Phase, SkippedRecord, StepExecution
from jobs.models.skips import RECORDS_AT_ONCE, SkipQuerySet, in_id_pages
from jobs.operations import identity
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import NotFound, Refusal
from jobs.operations.repair.selection import Selection, State
from jobs.operations.reports import records
from jobs.records import WHOLE_TEXT


def skipped_record(actor: Actor, number: int) -> SkippedRecord:
    actor.require(Permission.VIEW_RECORDS)
    visible = SkippedRecord.objects.exclude(step__execution__job_name__in=actor.hidden_jobs)
    record = visible.select_related("step__execution__instance", "cause").filter(pk=number).first()
    if record is None:
        raise NotFound(f"There is no skipped record {number}. It may have been pruned.")
    return record


def edit(actor: Actor, record: SkippedRecord, changes: Mapping[str, str]) -> None:
    """Correct some fields of one record. Setting a field to its original text takes its correction back."""
    execution = record.step.execution
    with changing(actor, execution):
        record.refresh_from_db(fields=["state", "edits", "phase", "field", "closed_by"])
        if record.state != State.OPEN:
            by = f" by {record.closed_by}" if record.closed_by else ""
            raise Refusal(f"This record was already {record.state}{by}.", code="closed")
        refuse_if_being_replayed(execution, SkippedRecord.objects.filter(pk=record.pk))
        if unknown := changes.keys() - editable_fields(record.as_skipped()).keys():
            raise Refusal(f"This record has no field named {min(unknown)}.", code="no_such_field")
        if correct(record, changes):
            record.save(update_fields=["edits"])
            actor.audit("edit record", execution, f"{record.place}: {', '.join(changes)}.")


def set_field(actor: Actor, selection: Selection, field: str, value: str, *, expected: int | None = None) -> int:
    """Give a field one value in all the open records that match and have it. Return how many those were."""
    with changing(actor, selection.execution):
        matching = confirmed(selection.in_state(State.OPEN), expected)
        refuse_if_being_replayed(selection.execution, matching)
        having = changed = 0
        for ids in in_id_pages(((pk, size + len(value)) for pk, size in matching.sizes()), RECORDS_AT_ONCE):
            page = SkippedRecord.objects.among(ids)
            suitable = [record for record in page if field in editable_fields(record.as_skipped())]
            corrected = [record for record in suitable if correct(record, {field: value})]
            SkippedRecord.save_each(corrected, ["edits"])
            having, changed = having + len(suitable), changed + len(corrected)
        if not having:
            raise Refusal(f"None of these records has a field named {field}.", code="no_such_field")
        if changed:
            actor.audit("set field", selection.execution, f"{field}, in {records(changed)}.")
        return having


def dismiss(actor: Actor, selection: Selection, reason: str, *, expected: int | None = None) -> int:
    """Close the open records that match without writing them. Return how many those were."""
    with changing(actor, selection.execution):
        if not (reason := reason.strip()):
            raise Refusal("Say why these records are dismissed. The reason is kept with them.", code="no_reason")
        matching = confirmed(selection.in_state(State.OPEN), expected)
        refuse_if_being_replayed(selection.execution, matching)
        count = matching.close(State.DISMISSED, closed_by=actor.name, note=reason)
        # The reason stays with the records, since it may quote them.
        actor.audit("dismiss records", selection.execution, f"{records(count)}.")
        return count


def reopen(actor: Actor, selection: Selection, *, expected: int | None = None) -> int:
    """Take back an operator's dismissal. What a step's running again has dismissed was read again, and stays so."""
    with changing(actor, selection.execution):
        matching = confirmed(selection.in_state(State.DISMISSED), expected).exclude(closed_by="")
        if live := _live_replay(selection.execution):
            raise Refusal(f"{live} is replaying records. Wait for it to end.", code="being_replayed", execution=live)
        count = matching.reopen(State.DISMISSED)
        if not count:
            raise Refusal("Their step has since run again and read them anew, so they cannot be reopened.")
        actor.audit("reopen records", selection.execution, f"{records(count)}.")
        return count


def check(actor: Actor, record: SkippedRecord, changes: Mapping[str, str]) -> BadRecord | bool:
    """Convert the record with these changes, and keep nothing. True if it converts, and False if that cannot be told.

    The processor and the writer are not tried: they may have effects.
    """
    actor.require(Permission.VIEW_RECORDS)
    row = record.step
    run = JobExecution.objects.filter(instance=record.instance_id, series=0).latest("attempt")
    job = actor.job(run.job_name)
    attempts = StepExecution.objects.filter(execution__instance=run.instance_id, name=row.name, kind=row.kind)
    checkpoint = attempts.filter(partition_number=row.partition_number).latest("id").checkpoint
    steps = sorted(last_attempts(run).values(), key=lambda step: step.pk)
    context = {key: value for step in steps for key, value in step.context.items()}
    tried = copy(record)
    correct(tried, changes)
    if row.name not in job.steps:
        return False
    try:
        values = arguments.decode(job, run.parameters)
        step = job.steps[row.name]
        with rehearse(job, step, values, context=context, partition=row.partition, checkpoint=checkpoint) as pipeline:
            (revived,) = pipeline.reader.revive([tried.as_skipped()])
    except (StepError, JobError):
        return False
    if isinstance(revived, BadRecord):
        return BadRecord(arguments.redactor(run.parameters)(describe(revived).message), field=revived.field)
    return True


def editable_fields(record: Skipped) -> dict[str, str]:
    """The record as it would be replayed, with an empty place for a field whose absence is its fault."""
    fields = record.corrected
    if record.phase == Phase.READ and record.field and WHOLE_TEXT not in fields:
        fields.setdefault(record.field, "")
    return fields


def correct(record: SkippedRecord, changes: Mapping[str, str]) -> bool:
    """Add changes to the record's edits, in memory, and tell whether that made a difference."""
    return rewrite(record, {**record.as_skipped().corrected, **changes})


def rewrite(record: SkippedRecord, fields: dict[str, str]) -> bool:
    before = record.edits
    if fields.keys() == record.fields.keys():
        fields = {name: text for name, text in fields.items() if text != record.fields[name]}
    record.edits = fields or None
    return bool(record.edits != before)


@contextmanager
def changing(actor: Actor, execution: JobExecution) -> Iterator[None]:
    """A transaction in which no other operator changes the instance's records, and no replay of them begins."""
    actor.require_operator_of(execution)
    actor.require(Permission.VIEW_RECORDS)
    with transaction.atomic():
        identity.take_turn(execution.job_name, execution.instance.family)
        yield


def confirmed(selection: Selection, expected: int | None) -> SkipQuerySet:
    """The records, provided that there are as many as the operator was asked about. Later ones are left out."""
    found = selection.records().aggregate(count=Count("id"), last=Max("id"))
    if not found["count"]:
        message = f"No {selection.state} record matches. Someone may have dealt with them already."
        raise Refusal(message, code="no_records")
    if expected not in (None, found["count"]):
        message = f"Nothing was done: the number that match has changed from {expected:,} to {found['count']:,}."
        raise Refusal(f"{message} Look at them, and try again.", code="selection_changed")
    return selection.records().filter(pk__lte=found["last"])


def refuse_if_being_replayed(execution: JobExecution, matching: SkipQuerySet) -> None:
    live = _live_replay(execution)
    if live and (count := (matching & chosen_by(live)).open().count()):
        raise Refusal(
            f"{live} is replaying {'this record' if count == 1 else f'{count:,} of these records'}. "
            "Wait for it to end, or stop it.",
            code="being_replayed",
            execution=live,
        )


def _live_replay(execution: JobExecution) -> JobExecution | None:
    return JobExecution.objects.live().filter(instance=execution.instance_id, series__gt=0).first()
