"""A few records as a table, with the cell at fault marked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jobs.definition.runtime import Skipped
from jobs.operations.preflight import FilePreview
from jobs.operations.readings import HowRead
from jobs.records.reader import fields_in

MOST_ROWS = 8
MOST_BAD_ROWS = 20


class Row(NamedTuple):
    line: int | None
    cells: list[tuple[str, bool]]
    """Each value, and whether it is the one at fault."""
    problem: str


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[str]
    rows: list[Row]
    source: str
    file: HowRead | None = None


def preview_table(file_preview: FilePreview) -> Table:
    batch = file_preview.batch
    records = [
        (
            batch.lines[index] if batch.lines else index + 1,
            fields_in(batch, index),
            getattr(record, "field", "") if isinstance(record, Exception) else "",
            str(record) if isinstance(record, Exception) else "",
        )
        for index, record in enumerate(batch.records[:MOST_ROWS])
    ]
    file = HowRead(file_preview.reports[-1]) if file_preview.reports else None
    return replace(table_of(records, batch.source), file=file)


def skipped_table(records: Sequence[Skipped]) -> Table:
    several = len({each.source for each in records}) > 1
    rows = (
        (each.line, each.fields, each.field, f"{each.source}: {each.message}" if several else each.message)
        for each in records[:MOST_BAD_ROWS]
    )
    return table_of(rows, records[0].source if records else "")


def table_of(records: Iterable[tuple[int | None, Mapping[str, str], str, str]], source: str) -> Table:
    """A record is its line, its fields, the field at fault and what is wrong with it."""
    listed = list(records)
    columns = list(dict.fromkeys(name for _, fields, _, _ in listed for name in fields))
    rows = [
        Row(line, [(fields.get(name, ""), bool(problem) and name == at_fault) for name in columns], problem)
        for line, fields, at_fault, problem in listed
    ]
    return Table(columns, rows, source)
