"""Files in memory, and a reader driven as the engine drives it."""

import io
import json
import re
from contextlib import closing
from dataclasses import dataclass, make_dataclass
from typing import Any, NamedTuple

import pytest
import xlsxwriter

from jobs import BadFile, BadRecord, InputFile
from jobs.definition.read_options import ReadOptions
from jobs.definition.runtime import OpenContext, Skipped
from jobs.readers import CsvReader


@dataclass(slots=True)
class Person:
    first_name: str
    age: int
    email: str


ANN, BO, CY = Person("Ann", 31, "a@x.org"), Person("Bo", 42, "b@x.org"), Person("Cy", 53, "c@x.org")


class Bad(NamedTuple):
    """A bad record, in a form that compares."""

    cause: str


class Entry(NamedTuple):
    source: str
    line: int
    record: Any
    fields: dict


def file_of(content, name="people.csv", **options):
    data = content.encode() if isinstance(content, str) else content
    return InputFile(name, len(data), lambda: io.BytesIO(data), options=ReadOptions(**options))


def workbook_of(sheets, name="people.xlsx", **options):
    """`sheets` has, for each name, the rows or a function that fills the sheet."""
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True, "default_date_format": "dd/mm/yyyy"}) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            if callable(rows):
                rows(sheet, workbook)
                continue
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)
    return file_of(data.getvalue(), name, **options)


def batches(reader, size=1000, checkpoint=None, **context):
    with closing(reader):
        reader.open(checkpoint, OpenContext(**context))
        while batch := reader.read(size):
            yield batch


def entries_of(batch):
    records = enumerate(batch.records)
    return [Entry(batch.source, batch.lines[index], record, batch.fields(index)) for index, record in records]


def entries(reader, size=1000, **context):
    return [entry for batch in batches(reader, size, **context) for entry in entries_of(batch)]


def restarting(make_reader, size):
    """Take each batch from a new reader, opened at the checkpoint as the database would give it back."""
    found, checkpoint = [], None
    while True:
        with closing(batches(make_reader(), size, checkpoint)) as reading:
            batch = next(reading, None)
        if batch is None:
            return found
        found += entries_of(batch)
        checkpoint = json.loads(json.dumps(batch.checkpoint, allow_nan=False))


def plain(record):
    return Bad(record.cause) if isinstance(record, BadRecord) else record


def comparable(found):
    return [each._replace(record=repr(each.record)) for each in found]


def records(reader, size=1000, **context):
    return [plain(entry.record) for entry in entries(reader, size, **context)]


def numbered(reader):
    return [(entry.line, plain(entry.record)) for entry in entries(reader)]


def refusal(reader, size=1000):
    with pytest.raises(BadFile) as raised:
        entries(reader, size)
    error = raised.value
    named = re.findall(r"(?:the file's|set its) (\w+) option", error.problem)
    assert error.read_option in (named or [""]), "The form would not offer the option that the message names."
    return str(error)


def reports(reader, size=1000):
    """The last report on each file or sheet, with a new opening at each checkpoint."""
    found, checkpoint = {}, None
    while True:
        with closing(reader):
            reader.open(checkpoint, OpenContext())
            batch = reader.read(size)
            found |= {(each.number, each.sheet): each for each in reader.reports()}
        if batch is None:
            return list(found.values())
        checkpoint = json.loads(json.dumps(batch.checkpoint))


def revived(reader, found, edits=None):
    """Replay entries as the engine does, with the reader open at its last checkpoint."""
    *_, last = batches(reader)
    with closing(reader):
        reader.open(last.checkpoint, OpenContext())
        return reader.revive([Skipped(each.source, each.line, each.fields, edits=edits) for each in found])


def column(kind, *cells, fixed=None, **options):
    record = make_dataclass("Row", [("id", int), ("value", kind)])
    text = "id;value\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    return CsvReader(file_of(text, **options), record, **fixed or {})


def values(reader, size=1000, **context):
    return [getattr(each, "value", each) for each in records(reader, size, **context)]
