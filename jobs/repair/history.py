"""Looks back at the changes to skipped records: takes one back, or uses the values that it left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from jobs.models import CellChange, Change, JobExecution, SkippedRecord
from jobs.models.merging import Content, Merge, Outcome, content_of
from jobs.models.skips import RECORDS_AT_ONCE
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Collision
from jobs.operations.refusals import NotFound, Refusal
from jobs.operations.reports import records
from jobs.repair.editing import changing, refuse_if_being_replayed
from jobs.repair.versions import Since

Proposal = Callable[[CellChange, SkippedRecord, Since], tuple[Content, Content]]
"""For a cell, what the operator saw in it and what they want."""


@dataclass(frozen=True, slots=True)
class CellNow:
    """A cell of a change, beside what its record holds now."""

    cell: CellChange
    comparison: Collision

    @property
    def is_in_force(self) -> bool:
        return bool(content_of(self.cell.record.as_skipped().corrected, self.cell.field) == self.cell.new)


def change(actor: Actor, number: int) -> Change:
    actor.require(Permission.VIEW_RECORDS)
    found = Change.objects.visible_to(actor).filter(pk=number).first()
    if found is None:
        raise NotFound(f"There is no change {number}. It may have been pruned.")
    return found


def run_of(change: Change) -> JobExecution:
    return JobExecution.objects.run_of(change.instance_id)


def as_of_now(cells: Sequence[CellChange]) -> list[CellNow]:
    """Fetch the cells with their records."""
    since = Since((cell.record, 0) for cell in cells)
    return [CellNow(cell, since.collision(cell.record, cell.field, cell.new)) for cell in cells]


def take_back(actor: Actor, change: Change) -> Change:
    """Give each cell the text that it had before. One that has been changed again collides, and stays."""
    cells = change.cells.filter(outcome=Outcome.APPLIED)
    made = _merge(actor, change, cells, Change.Kind.TAKE_BACK, lambda cell, *_: (cell.new, cell.old))
    if made is None:
        raise Refusal("There is nothing to take back: its records are as before, or no longer open.", code="no_records")
    return made


def accept(actor: Actor, change: Change, which: Q, *, version: int | None = None) -> Change:
    """Use values that the change left out, in place of what their cells held at `version`."""

    def proposal(cell: CellChange, record: SkippedRecord, since: Since) -> tuple[Content, Content]:
        return content_of(since.before(record).corrected, cell.field), cell.new

    return _accept(actor, change, which, proposal, version)


def accept_all(actor: Actor, change: Change, outcome: str) -> Change:
    """Use all values that were left out for one reason. No page shows them all, so any other correction collides."""
    if outcome == Outcome.LOOKALIKE:
        return _accept(actor, change, Q(outcome=outcome), lambda cell, *_: (cell.old, cell.new))
    return accept(actor, change, Q(outcome=outcome), version=change.pk)


def _accept(actor: Actor, change: Change, which: Q, proposal: Proposal, version: int | None = None) -> Change:
    cells = change.cells.exclude(outcome=Outcome.APPLIED).filter(which)
    made = _merge(actor, change, cells, Change.Kind.ACCEPT, proposal, version)
    if made is None:
        raise Refusal("Nothing was changed: those values are in use, or their records are closed.", code="no_records")
    return made


def _merge(
    actor: Actor,
    change: Change,
    cells: QuerySet[CellChange],
    kind: Change.Kind,
    proposal: Proposal,
    version: int | None = None,
) -> Change | None:
    run = run_of(change)
    with changing(actor, run):
        merge = Merge(change.instance_id, actor.name, kind)
        concerned = SkippedRecord.objects.among(set(cells.values_list("record", flat=True))).open()
        refuse_if_being_replayed(run, concerned)
        for ids in concerned.id_pages(RECORDS_AT_ONCE):
            page = {record.pk: record for record in SkippedRecord.objects.among(ids)}
            since = Since((record, version) for record in page.values() if version is not None)
            for cell in cells.filter(record__in=ids).order_by("id"):
                record = page[cell.record_id]
                merge.propose(record, cell.field, *proposal(cell, record, since))
            merge.save()
        if merge.change.records:
            action = "take back corrections" if kind == Change.Kind.TAKE_BACK else "accept corrections"
            actor.audit(action, run, f"Of change {change.pk}, in {records(merge.change.records)}.")
        return merge.change if merge.change.pk else None
