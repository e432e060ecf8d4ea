"""Skipped records as a table, to be corrected in a spreadsheet, and that table as a CSV file."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace

from jobs.definition.runtime import Skipped
from jobs.files.writing.spreadsheet import protect
from jobs.models import SkippedRecord
from jobs.models.skips import RECORDS_AT_ONCE
from jobs.operations.access import Actor, Permission
from jobs.repair.editing import editable_fields
from jobs.repair.selection import Selection
from jobs.repair.visible import encodable

ID = "(skip)"
LINE = "(line)"
EXPLANATION = ("(step)", "(file)", LINE, "(field)", "(error)")
"""These come last and end in a cell that is never empty, so that a row with a cell too many or too few shows."""

ID_PREFIX = "skip-"
"""A bare number could be reformatted by a spreadsheet."""
VERSION_PREFIX = "-v"


class Rejects:
    """The records that match, with their corrections so far."""

    def __init__(self, selection: Selection) -> None:
        self._pages = list(selection.records().id_pages(RECORDS_AT_ONCE))
        self._steps = dict(Selection(selection.execution).causes().values_list("id", "step"))
        self._fields: dict[str, None] = {}
        for ids in self._pages:
            for row in SkippedRecord.objects.among(ids).as_skipped():
                self._fields.update(dict.fromkeys(editable_fields(row.skipped)))
        self.headings = [ID, *map(column_of, self._fields), *EXPLANATION]

    def pages(self) -> Iterator[Iterable[list[str]]]:
        for ids in self._pages:
            yield (self._row(*each) for each in SkippedRecord.objects.among(ids).as_skipped())

    def _row(self, pk: int, cause: int, version: int, record: Skipped) -> list[str]:
        fields = editable_fields(record)
        explanation = (self._steps.get(cause, ""), record.source, str(record.line or ""), record.field, record.message)
        name = f"{ID_PREFIX}{pk}{VERSION_PREFIX}{version}" if version else f"{ID_PREFIX}{pk}"
        return [name, *(fields.get(name, "") for name in self._fields), *explanation]


def rejects_csv(actor: Actor, selection: Selection) -> Iterator[bytes]:
    """Permission is checked at once, and the rest streams."""
    actor.require(Permission.VIEW_RECORDS)
    execution = actor.execution(selection.execution.pk)
    actor.audit("download rejects", execution)
    return _stream(selection)


def column_of(field: str) -> str:
    """A field's heading: its name, unless that could be taken for one of the file's own."""
    return f"{field}_" if field.rstrip("_") in (ID, *EXPLANATION) else encodable(field)


def _stream(selection: Selection) -> Iterator[bytes]:
    # Without this mark, Excel takes the file for a legacy encoding.
    yield "\ufeff".encode()
    rejects = Rejects(selection)
    yield _lines([rejects.headings])
    yield from map(_lines, rejects.pages())


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    lines: list[str] = []  # A StringIO may take four bytes for each character.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(map(protect, row) for row in rows)
    return encodable("".join(lines)).encode()
