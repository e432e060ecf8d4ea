"""For tests of repair."""

import csv
import io
from collections import Counter

import xlsxwriter
from django.contrib.auth.models import Group, User
from python_calamine import CalamineWorkbook

from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked, testing
from jobs.models import SkipCause, SkippedRecord
from jobs.operations.access import Actor
from jobs.readers import CsvReader
from jobs.repair import editing
from jobs.repair.rejects import rejects_csv
from jobs.repair.replay import replay
from jobs.repair.selection import Selection
from jobs.testing import run_execution
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line
from tests.testapp.models.engine import Row


def loader(*, processor=None, writer=None, record=Line, groups=(), name="load", **options):
    """A job that loads a CSV file. `writer` is a function of the job."""

    class Load(Job, name=name, groups=groups):
        source: InputFile

        @chunked(**{"size": 2, "skip": Skip(limit=1000), **options})
        def load(self):
            to = writer(self) if writer else ModelWriter(Row)
            return Pipeline(reader=CsvReader(self.source, record), processor=processor, writer=to)

    return Load


def run_job(*arguments, waive=(), **options):
    """Many of these files have only bad lines, which would hold the run."""
    return testing.run_job(*arguments, waive=[*waive, "all_bad"], **options)


def refusing(records):
    """Run a job that skips all of these."""

    def refuse(record):
        raise BadRecord("No")

    class Refuse(Job, name="refuse"):
        @chunked(skip=Skip(limit=len(records)))
        def refuse_all(self):
            return Pipeline(reader=records, processor=refuse, writer=print)

    return run_job(Refuse)


def edits():
    return list(SkippedRecord.objects.order_by("id").values_list("edits", flat=True))


def member(name, *groups):
    user = User.objects.create(username=name)
    user.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
    return Actor.of(user)


def at_line(line, **where):
    return SkippedRecord.objects.get(line=line, **where)


def fix(line, **changes):
    editing.edit(OPERATOR, at_line(line, state="open"), changes)


def fix_numbers():
    """Correct each number that was written like `x7`."""
    for record in SkippedRecord.objects.open():
        editing.edit(OPERATOR, record, {"number": record.fields["number"].removeprefix("x")})


def replayed(run, *, stop_after=None, crash_after=None, override=False, **filters):
    execution = replay(OPERATOR, Selection(run.execution, **filters), inline=True, override=override)
    return run_execution(execution, stop_after=stop_after, crash_after=crash_after)


def states():
    """Each record's state, once the running totals are seen to agree with them."""
    counted = Counter(SkippedRecord.objects.values_list("cause", "state"))
    totals = {(cause.pk, state): getattr(cause, state) for cause in SkipCause.objects.all() for state in STATES}
    assert +Counter(totals) == counted
    return list(SkippedRecord.objects.order_by("id").values_list("state", flat=True))


STATES = SkippedRecord.State.values


def rejects(execution, **filters):
    return b"".join(rejects_csv(OPERATOR, Selection(execution, **filters)))


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def file_of(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(encoding)


def cells_of(workbook):
    return (
        CalamineWorkbook.from_filelike(io.BytesIO(workbook)).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


def workbook_of(*sheets):
    """Each cell gets the type of its value. A pair is a formula and its result."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"strings_to_formulas": False, "default_date_format": "d-mmm"}) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            sheet.add_write_handler(
                tuple, lambda to, row, at, pair, *_: to.write_formula(row, at, pair[0], None, pair[1])
            )
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return content.getvalue()


def retyped(workbook, changes):
    """The workbook, with each cell that `changes` names replaced."""
    return workbook_of([[changes.get(cell, cell) for cell in row] for row in cells_of(workbook)])
