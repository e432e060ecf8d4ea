"""The one way in which a skipped record is corrected.

A correction says what its author saw in a cell. If the cell holds something else by now, it stays, and the correction
is kept beside it for someone to decide.
"""

from collections.abc import Mapping

from django.db import connection

from jobs.models import CellChange, Change, SkippedRecord
from jobs.models.text import record_text
from jobs.records import WHOLE_TEXT

Content = str | dict[str, str] | None
"""A field's text, None if the record lacks it, or all its fields where they stand in the place of `(text)`."""
Outcome = CellChange.Outcome

COPY_CELLS = 'COPY batch_cellchange (change_id, record_id, outcome, field, "old", "new") FROM STDIN'


def content_of(fields: Mapping[str, str], name: str) -> Content:
    if name in fields:
        return fields[name]
    return dict(fields) if name == WHOLE_TEXT or WHOLE_TEXT in fields else None


def with_content(fields: Mapping[str, str], name: str, content: Content) -> dict[str, str]:
    if isinstance(content, dict):
        return content
    if content is None:
        return {other: text for other, text in fields.items() if other != name}
    return {name: content} if name == WHOLE_TEXT and name not in fields else {**fields, name: content}


def edits_for(record: SkippedRecord, fields: Mapping[str, str]) -> dict[str, str] | None:
    """The reverse of `Skipped.corrected`."""
    if fields.keys() == record.fields.keys():
        return {name: text for name, text in fields.items() if text != record.fields[name]} or None
    return dict(fields)


class Merge:
    """Makes one `Change`. Begin it in a transaction, and only then fetch the records."""

    def __init__(self, instance_id: int, by: str, kind: Change.Kind) -> None:
        # With one at a time, an instance's versions commit in the order of their numbers.
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"changes of {instance_id}"])
        self.change = Change(instance_id=instance_id, by=by, kind=kind)
        self.changed: dict[int, SkippedRecord] = {}
        """Since the last `save`."""
        self._cells: list[tuple[int, str, str, Content, Content]] = []

    def propose(self, record: SkippedRecord, name: str, seen: Content, wanted: Content) -> bool:
        """Change the record in memory. False if that collides."""
        fields = record.as_skipped().corrected
        now = content_of(fields, name)
        if wanted in (seen, now):
            return True
        is_unsplit = name != WHOLE_TEXT and isinstance(now, dict)
        if now != seen or is_unsplit:
            self.change.collided += 1
            self._cells.append((record.pk, Outcome.COLLIDED, name, seen, wanted))
            return False
        record.edits = edits_for(record, with_content(fields, name, wanted))
        self.changed[record.pk] = record
        self._cells.append((record.pk, Outcome.APPLIED, name, seen, wanted))
        return True

    def leave_out_lookalike(self, record: SkippedRecord, name: str, seen: str, wanted: str) -> None:
        self.change.lookalikes += 1
        self._cells.append((record.pk, Outcome.LOOKALIKE, name, seen, wanted))

    def save(self) -> None:
        """Call it after each page of records."""
        if not self._cells:
            return
        self.change.records += len(self.changed)
        self.change.save()
        for record in self.changed.values():
            record.version = self.change.pk
        SkippedRecord.save_each(list(self.changed.values()), ["edits", "version"])
        with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(COPY_CELLS) as copy:
            for record_id, outcome, *contents in self._cells:
                texts = (None if each is None else record_text(each) for each in contents)
                copy.write_row([self.change.pk, record_id, str(outcome), *texts])
        self.changed, self._cells = {}, []
