"""What skipped records were at an earlier version, and who has changed them since."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from django.db.models import QuerySet

from jobs.definition.runtime import Skipped
from jobs.models import CellChange, Change, SkippedRecord
from jobs.models.merging import Content, Outcome, content_of, edits_for, with_content
from jobs.operations.collisions import Collision
from jobs.records import WHOLE_TEXT
from jobs.repair.selection import Selection


class Since:
    """The changes to some records, each after a version of its own."""

    def __init__(self, versions: Iterable[tuple[SkippedRecord, int]]) -> None:
        behind = {record.pk: version for record, version in versions if record.version > version}
        self._cells: defaultdict[int, list[CellChange]] = defaultdict(list)
        """The latest first."""
        cells = CellChange.objects.filter(record__in=behind, change__gt=min(behind.values(), default=0))
        for cell in cells.filter(outcome=Outcome.APPLIED).select_related("change").order_by("-id"):
            if cell.change_id > behind[cell.record_id]:
                self._cells[cell.record_id].append(cell)

    def before(self, record: SkippedRecord) -> Skipped:
        now = record.as_skipped()
        if record.pk not in self._cells:
            return now
        fields = now.corrected
        for cell in self._cells[record.pk]:
            fields = with_content(fields, cell.field, cell.old)
        return replace(now, edits=edits_for(record, fields))

    def last_to(self, record: SkippedRecord, name: str) -> CellChange | None:
        cells = self._cells.get(record.pk, ())
        return next((cell for cell in cells if cell.field == name or WHOLE_TEXT in (cell.field, name)), None)

    def by_others(self, record: SkippedRecord, me: str) -> set[str]:
        """The fields that anyone else has changed."""
        return {cell.field for cell in self._cells.get(record.pk, ()) if cell.change.by != me}

    def collision(self, record: SkippedRecord, name: str, yours: Content) -> Collision:
        theirs, last = content_of(record.as_skipped().corrected, name), self.last_to(record, name)
        by, at = (last.change.by, last.change.at) if last else ("", None)
        return Collision(name, as_text(yours), as_text(theirs), by, at, record.pk)


def cells_since(selection: Selection, version: int, *, except_by: str = "") -> QuerySet[CellChange]:
    """The corrections that these records have had after that version, the latest first."""
    changes = Change.objects.filter(instance=selection.execution.instance_id, pk__gt=version).exclude(by=except_by)
    later = CellChange.objects.filter(
        change__in=list(changes.values_list("id", flat=True)),
        record__in=selection.records().filter(version__gt=version),
        outcome=Outcome.APPLIED,
    )
    return later.select_related("change", "record").order_by("-change", "-id")


def as_text(content: Content) -> str:
    if isinstance(content, dict):
        return ", ".join(f"{name}={text}" for name, text in content.items())
    return content or ""
