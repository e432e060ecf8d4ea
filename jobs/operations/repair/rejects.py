"""Skipped records as a CSV file, to be corrected in a spreadsheet."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace

from jobs.definition.runtime import Skipped
from jobs.models import SkippedRecord
from jobs.models.skips import RECORDS_AT_ONCE
from jobs.operations.access import Actor, Permission
from jobs.operations.repair.editing import editable_fields
from jobs.operations.repair.selection import Selection
from jobs.writers.spreadsheet import protect

ID = "(skip)"
LINE = "(line)"
EXPLANATION = ("(step)", "(file)", LINE, "(field)", "(error)")
"""These come last and end in a cell that is never empty, so that a row with a cell too many or too few shows."""

ID_PREFIX = "skip-"
"""A bare number could be reformatted by a spreadsheet."""


def rejects_csv(actor: Actor, selection: Selection) -> Iterator[bytes]:
    """The records that match, with their corrections so far. Permission is checked at once, and the rest streams."""
    actor.require(Permission.VIEW_RECORDS)
    execution = actor.execution(selection.execution.pk)
    actor.audit("download rejects", execution)
    return _stream(selection)


def column_of(field: str) -> str:
    """A field's heading: its name, unless that could be taken for one of the file's own."""
    return f"{field}_" if field.rstrip("_") in (ID, *EXPLANATION) else as_cell(field)


def as_cell(text: str) -> str:
    """UTF-8 cannot hold a lone surrogate, which is spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _stream(selection: Selection) -> Iterator[bytes]:
    # Without this mark, Excel takes the file for a legacy encoding.
    yield "\ufeff".encode()
    pages = list(selection.records().id_pages(RECORDS_AT_ONCE))
    steps = dict(Selection(selection.execution).causes().values_list("id", "step"))
    fields: dict[str, None] = {}
    for ids in pages:
        for _, _, record in SkippedRecord.objects.among(ids).as_skipped():
            fields.update(dict.fromkeys(editable_fields(record)))
    yield _lines([[ID, *map(column_of, fields), *EXPLANATION]])
    for ids in pages:
        records = SkippedRecord.objects.among(ids).as_skipped()
        yield _lines(_row(pk, record, fields, steps.get(cause, "")) for pk, cause, record in records)


def _row(pk: int, record: Skipped, columns: Iterable[str], step: str) -> list[str]:
    fields = editable_fields(record)
    explanation = (step, record.source, str(record.line or ""), record.field, record.message)
    return [f"{ID_PREFIX}{pk}", *(fields.get(name, "") for name in columns), *explanation]


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    lines: list[str] = []  # A StringIO may take four bytes for each character.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(map(protect, row) for row in rows)
    return as_cell("".join(lines)).encode()
