"""Corrects, dismisses and reopens skipped records. A record's text as it was read never changes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Count, Max, Q

from jobs.definition.runtime import Skipped
from jobs.engine.replay.records import chosen_by
from jobs.models import Change, ExecutionKind, JobExecution, Phase, SkippedRecord
from jobs.models.merging import Merge, content_of
from jobs.models.skips import RECORDS_AT_ONCE, SkipQuerySet, in_id_pages
from jobs.models.text import record_text
from jobs.operations import identity
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding, Collision
from jobs.operations.refusals import NotFound, Refusal
from jobs.operations.reports import records
from jobs.records import WHOLE_TEXT
from jobs.repair.selection import UNSEEN, Seen, Selection, State
from jobs.repair.versions import Since, as_text, cells_since

COLLISIONS_LISTED = 100


def skipped_record(actor: Actor, number: int) -> SkippedRecord:
    actor.require(Permission.VIEW_RECORDS)
    visible = SkippedRecord.objects.visible_to(actor)
    record = visible.select_related("step__execution__instance", "cause").filter(pk=number).first()
    if record is None:
        raise NotFound(f"There is no skipped record {number}. It may have been pruned.")
    return record


def edit(actor: Actor, record: SkippedRecord, changes: Mapping[str, str], *, version: int | None = None) -> None:
    """Correct some fields of one record, as they were at `version`. Without one, the changes replace what is there."""
    execution = record.step.execution
    with changing(actor, execution):
        merge = Merge(record.instance_id, actor.name, Change.Kind.EDIT)
        record.refresh_from_db(fields=["state", "edits", "version", "phase", "field", "closed_by"])
        if record.state != State.OPEN:
            by = f" by {record.closed_by}" if record.closed_by else ""
            raise Refusal(f"This record was already {record.state}{by}.", code="closed")
        refuse_if_being_replayed(execution, SkippedRecord.objects.filter(pk=record.pk))
        since = Since([(record, record.version if version is None else version)])
        seen = since.before(record)
        if unknown := changes.keys() - editable_fields(seen).keys():
            raise Refusal(f"This record has no field named {min(unknown)}.", code="no_such_field")
        collisions = [
            since.collision(record, name, text)
            for name, text in changes.items()
            if not merge.propose(record, name, content_of(seen.corrected, name), text)
        ]
        if collisions:
            record.refresh_from_db(fields=["edits"])
            raise Colliding(*collisions)
        merge.save()
        if merge.change.records:
            actor.audit("edit record", execution, f"{record.place}: {', '.join(changes)}.")


def set_field(
    actor: Actor, selection: Selection, field: str, value: str, *, only_at_fault: bool = False, seen: Seen = UNSEEN
) -> int:
    """Give a field one value in the open records that match and have it. Return how many those were.

    `only_at_fault` spares the records in which it is sound, or has been corrected.
    """
    with changing(actor, selection.execution):
        merge = Merge(selection.execution.instance_id, actor.name, Change.Kind.SET_FIELD)
        matching = with_field(confirmed(selection.in_state(State.OPEN), Seen(seen.count)), field, only_at_fault)
        refuse_if_being_replayed(selection.execution, matching)
        having, collisions = 0, list[Collision]()
        for ids in in_id_pages(((pk, size + len(value)) for pk, size in matching.sizes()), RECORDS_AT_ONCE):
            found = SkippedRecord.objects.among(ids).order_by("id")
            page = [each for each in found if field in editable_fields(each.as_skipped())]
            since = Since((record, seen.version) for record in page if seen.version is not None)
            for record in page:
                if not merge.propose(record, field, content_of(since.before(record).corrected, field), value):
                    collisions.append(since.collision(record, field, value))
            if collisions:
                message = f"Nothing was set: {field} has been corrected in some of these records since you looked."
                raise Colliding(*collisions[:COLLISIONS_LISTED], message=message)
            merge.save()
            having += len(page)
        if not having:
            how = "at fault and not yet corrected" if only_at_fault else "among its fields"
            raise Refusal(f"None of these records has {field} {how}.", code="no_such_field")
        if merge.change.records:
            actor.audit("set field", selection.execution, f"{field}, in {records(merge.change.records)}.")
        return having


def with_field(chosen: SkipQuerySet, field: str, only_at_fault: bool) -> SkipQuerySet:
    if field == WHOLE_TEXT:
        return chosen
    return (chosen.filter(still_at_fault(field)) if only_at_fault else chosen).having(field)


def still_at_fault(field: str) -> Q:
    """The field is at fault, and nobody has corrected it. Corrections are stored as JSON."""
    first, later = (Q(edits__contains=f"{start}{record_text(field)}: ") for start in ("{", ", "))
    return Q(field=field) & ~(first | later)


def dismiss(actor: Actor, selection: Selection, reason: str, *, seen: Seen = UNSEEN) -> int:
    """Close the open records that match without writing them. Return how many those were."""
    with changing(actor, selection.execution):
        if not (reason := reason.strip()):
            raise Refusal("Say why these records are dismissed. The reason is kept with them.", code="no_reason")
        matching = confirmed(selection.in_state(State.OPEN), seen)
        refuse_if_being_replayed(selection.execution, matching)
        count = matching.close(State.DISMISSED, closed_by=actor.name, note=reason)
        actor.audit("dismiss records", selection.execution, f"{records(count)}. {reason}")
        return count


def reopen(actor: Actor, selection: Selection, *, seen: Seen = UNSEEN) -> int:
    """Take back an operator's dismissal. What a step's running again has dismissed was read again, and stays so."""
    with changing(actor, selection.execution):
        change = Merge(selection.execution.instance_id, actor.name, Change.Kind.REOPEN).change
        matching = confirmed(selection.in_state(State.DISMISSED), seen).exclude(closed_by="")
        if live := _live_replay(selection.execution):
            raise Refusal(f"{live} is replaying records. Wait for it to end.", code="being_replayed", execution=live)
        change.records = matching.count()
        if not change.records:
            raise Refusal("Their step has since run again and read them anew, so they cannot be reopened.")
        change.save()
        count = matching.reopen(State.DISMISSED, version=change.pk)
        actor.audit("reopen records", selection.execution, f"{records(count)}.")
        return count


def editable_fields(record: Skipped) -> dict[str, str]:
    """The record as it would be replayed, with an empty place for a field whose absence is its fault."""
    fields = record.corrected
    if record.phase == Phase.READ and record.field and WHOLE_TEXT not in fields:
        fields.setdefault(record.field, "")
    return fields


@contextmanager
def changing(actor: Actor, execution: JobExecution) -> Iterator[None]:
    """A transaction in which no other operator changes the instance's records, and no replay of them begins."""
    actor.require_operator_of(execution)
    actor.require(Permission.VIEW_RECORDS)
    with transaction.atomic():
        identity.advisory_lock(execution.job_name, execution.instance.non_file_identity)
        yield


def confirmed(selection: Selection, seen: Seen) -> SkipQuerySet:
    """The records, provided that they are as the operator saw them. Later ones are left out."""
    found = selection.records().aggregate(count=Count("id"), last=Max("id"), version=Max("version"))
    if not found["count"]:
        message = f"No {selection.state} record matches. Someone may have dealt with them already."
        raise Refusal(message, code="no_records")
    if seen.count not in (None, found["count"]):
        message = f"Nothing was done: the number that match has changed from {seen.count:,} to {found['count']:,}."
        raise Refusal(f"{message} Look at them, and try again.", code="selection_changed")
    if seen.version is not None and found["version"] > seen.version:
        collisions = (
            Collision(cell.field, as_text(cell.old), as_text(cell.new), cell.change.by, cell.change.at, cell.record_id)
            for cell in cells_since(selection, seen.version)[:COLLISIONS_LISTED]
        )
        message = "Nothing was done: some of these records have been corrected or reopened since you looked."
        raise Colliding(*collisions, message=message)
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
    return JobExecution.objects.live().filter(instance=execution.instance_id, kind=ExecutionKind.REPLAY).first()
