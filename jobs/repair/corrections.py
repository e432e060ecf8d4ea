"""Takes a file of rejects back, and stores what was corrected in it. A fault anywhere in it changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any

from django.db import transaction

from jobs.definition.runtime import Skipped
from jobs.models import Change, JobExecution, Phase, SkippedRecord
from jobs.models.merging import Content, Merge, content_of
from jobs.models.skips import RECORDS_AT_ONCE
from jobs.operations import starting
from jobs.operations.access import Actor
from jobs.operations.collisions import Colliding, Collision
from jobs.operations.reports import records
from jobs.records import WHOLE_TEXT
from jobs.records.sizes import in_batches
from jobs.records.text import quoted
from jobs.repair.csv_sheet import CsvSheet
from jobs.repair.editing import COLLISIONS_LISTED, changing, editable_fields, refuse_if_being_replayed
from jobs.repair.lookalikes import is_lookalike
from jobs.repair.rejects import EXPLANATION, ID, ID_PREFIX, LINE, column_of
from jobs.repair.replay import replay
from jobs.repair.selection import Selection, State
from jobs.repair.sheet import Row, Sheet
from jobs.repair.versions import Since
from jobs.repair.workbook_sheet import WorkbookSheet, is_workbook

EXAMPLES = 3
SEPARATORS = str.maketrans("", "", ".,' \xa0")


@dataclass(slots=True)
class Corrections:
    """What a file of rejects held."""

    change: Change
    """It is not saved if the file has nothing new."""
    open: list[int] = field(default_factory=list)
    """The records to replay. One with a collision is not among them."""
    unseen: set[int] = field(default_factory=set)
    """Those of them with someone else's correction that the file does not show."""
    held_back: int = 0
    closed: int = 0
    collisions: list[Collision] = field(default_factory=list)
    """The first of them."""
    examples: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)

    @property
    def changed(self) -> int:
        return self.change.records

    def hold_back_unseen(self) -> None:
        self.open, self.held_back = [pk for pk in self.open if pk not in self.unseen], len(self.unseen)

    @property
    def summary(self) -> str:
        closed = f" {self.closed:,} more had been repaired or dismissed already." if self.closed else ""
        return f"The file holds {records(len(self.open))} to replay, and corrects {self.changed:,}.{closed}"

    @property
    def warnings(self) -> Iterator[str]:
        if count := self.change.collided:
            examples = " ".join(f"{ID_PREFIX}{each.record}: {each}" for each in self.collisions[:EXAMPLES])
            yield (
                f"Changes to {_cells(count)} were left out, because someone has corrected the same since the "
                f"download. {examples} Download the rejects again, and decide there."
            )
        if self.held_back:
            examples = ", ".join(f"{ID_PREFIX}{pk}" for pk in sorted(self.unseen)[:EXAMPLES])
            yield (
                f"The replay leaves out {records(self.held_back)} that someone else has corrected since the download, "
                f"such as {examples}. Download the rejects again to see their values, and replay that file."
            )
        if count := self.change.lookalikes:
            yield (
                f"Changes to {_cells(count)} were left out, because they look "
                f"like a spreadsheet's own reformatting: {'; '.join(self.examples)}. If they are meant, bring the "
                "file again and take every cell as it stands (the verbatim option)."
            )
        if self.unused_columns:
            yield self.unused_warning

    @property
    def unused_warning(self) -> str:
        return f"Cells under {', '.join(self.unused_columns)} were left out, since their records have no such field."


def apply_corrections(
    actor: Actor, execution: JobExecution, file: IO[bytes], name: str, *, verbatim: bool = False
) -> Corrections:
    """Make the changes that were made to the file since its download. Deleted rows and columns change nothing.

    The file is a workbook or CSV, and can seek. Unless `verbatim`, no change is taken that may be a spreadsheet's own.
    """
    with changing(actor, execution):
        sheet = WorkbookSheet(file, name, verbatim=verbatim) if is_workbook(file) else CsvSheet(file, name)
        upload = Upload(actor, execution, sheet, verbatim=verbatim)
        for rows in in_batches(sheet.rows, RECORDS_AT_ONCE, lambda row: sum(map(len, row.cells))):
            upload.merge(rows)
        corrections = upload.finish()
        if corrections.changed:
            actor.audit("upload corrections", execution, f"{records(corrections.changed)}.")
        return corrections


def replay_corrections(
    actor: Actor, execution: JobExecution, file: IO[bytes], name: str, *, verbatim: bool = False, **options: Any
) -> tuple[Corrections, JobExecution]:
    """Apply the file and replay the open records in it, or do neither. The `options` are those of `replay`.

    The file is all that the operator has seen, so a record is left out if others have given it other values.
    """
    actor.require_operator_of(execution)
    starting.take_over_if_lost(execution.instance)
    with transaction.atomic():
        corrections = apply_corrections(actor, execution, file, name, verbatim=verbatim)
        corrections.hold_back_unseen()
        if (corrections.collisions or corrections.held_back) and not corrections.open:
            raise Colliding(*corrections.collisions, message=f"Nothing was replayed. {next(corrections.warnings)}")
        return corrections, replay(actor, Selection(execution, ids=corrections.open), **options)


class Upload:
    def __init__(self, actor: Actor, execution: JobExecution, sheet: Sheet, *, verbatim: bool) -> None:
        self._execution = execution
        self._by = actor.name
        self._sheet = sheet
        self._verbatim = verbatim or sheet.keeps_text
        self._merge = Merge(execution.instance_id, actor.name, Change.Kind.UPLOAD)
        self._result = Corrections(self._merge.change)
        self._seen: dict[int, int] = {}
        self._layout = lru_cache(self._find_layout)
        self._own = {at for heading in (ID, *EXPLANATION) for at in sheet.columns_for(heading)}
        self._line_at = next(iter(sheet.columns_for(LINE)), None)
        self._filled: set[int] = set()

    def merge(self, rows: list[Row]) -> None:
        # A short row may stand for a large record, whose columns were deleted from the file.
        sizes = dict(SkippedRecord.objects.among(row.id for row in rows).sizes())
        for page in in_batches(rows, len(rows), lambda row: sizes.get(row.id, 0)):
            self._merge_page(page)

    def _merge_page(self, rows: list[Row]) -> None:
        named = SkippedRecord.objects.among(row.id for row in rows)
        found = {record.pk: record for record in named if record.instance_id == self._execution.instance_id}
        self._since = Since((found[row.id], row.version) for row in rows if row.id in found)
        for row in rows:
            record = self._record_of(row, found.get(row.id))
            if record.state != State.OPEN:
                self._result.closed += 1
            elif self._take(row, record):
                self._result.open.append(record.pk)
        refuse_if_being_replayed(self._execution, SkippedRecord.objects.among(self._merge.changed))
        self._merge.save()

    def finish(self) -> Corrections:
        if not self._seen:
            raise self._sheet.fault("It holds no records.")
        self._result.unused_columns = [quoted(self._sheet.headings[at]) for at in sorted(self._filled)][:10]
        return self._result

    def _record_of(self, row: Row, record: SkippedRecord | None) -> SkippedRecord:
        name = f"{ID_PREFIX}{row.id}"
        if record is None:
            problem = f"{name} is not a skipped record of {self._execution}. Is this file from another execution?"
        elif (earlier := self._seen.setdefault(row.id, row.line)) != row.line:
            problem = f"{name} is also on line {earlier:,}. Keep one row for each record."
        elif self._line_at is not None and _is_another_line(row.cells[self._line_at], record.line):
            problem = (
                f"{name} does not belong with this row's {LINE}. If only some columns were sorted, or the file is "
                "from another installation, download the rejects again."
            )
        else:
            return record
        raise self._sheet.fault(problem, row.line)

    def _take(self, row: Row, record: SkippedRecord) -> bool:
        """False if any of the row's changes collides."""
        downloaded = self._since.before(record)
        fields = editable_fields(downloaded)
        columns, others = self._layout(tuple(fields))
        changes: dict[str, Content] = {
            name: new
            for name, at in columns.items()
            if (new := self._sheet.text(row, at, fields[name])) != fields[name]
            and self._is_meant(row, record, name, fields[name], new)
        }
        filled = {at for at in others if row.cells[at].strip()}
        if WHOLE_TEXT in fields and len(filled) > 1 and not str(changes.get(WHOLE_TEXT, "")).strip():
            # The operator has spread a line that could not be split over the columns. One cell may be just a note.
            split = {self._sheet.headings[at]: self._sheet.text(row, at, "") for at in sorted(others)}
            changes = {WHOLE_TEXT: {name: text for name, text in split.items() if name != WHOLE_TEXT}}
        else:
            self._filled |= filled
        taken = [self._propose(record, name, downloaded, new) for name, new in changes.items()]
        if all(taken) and self._has_unseen_values(record, downloaded, changes):
            self._result.unseen.add(record.pk)
        return all(taken)

    def _has_unseen_values(self, record: SkippedRecord, downloaded: Skipped, changes: dict[str, Content]) -> bool:
        return any(
            content_of(record.as_skipped().corrected, name) != content_of(downloaded.corrected, name)
            for name in self._since.by_others(record, self._by) - changes.keys()
        )

    def _propose(self, record: SkippedRecord, name: str, downloaded: Skipped, new: Content) -> bool:
        """An operator may go on working in one file, and upload it again."""
        last = self._since.last_to(record, name)
        is_own = last and (last.field, last.change.kind, last.change.by) == (name, Change.Kind.UPLOAD, self._by)
        seen = last.new if last and is_own else content_of(downloaded.corrected, name)
        is_taken = self._merge.propose(record, name, seen, new)
        if not is_taken and len(self._result.collisions) < COLLISIONS_LISTED:
            self._result.collisions.append(self._since.collision(record, name, new))
        return is_taken

    def _find_layout(self, fields: tuple[str, ...]) -> tuple[dict[str, int], set[int]]:
        """The column of each field that has one, and the columns that are left over."""
        columns = {}
        for name in fields:
            found = [at for at in self._sheet.columns_for(column_of(name)) if at not in self._own]
            if len(found) > 1:
                raise self._sheet.fault(f"It has {len(found)} columns for the field {name}. Keep one.")
            if found:
                columns[name] = found[0]
        return columns, set(range(len(self._sheet.headings))) - self._own - set(columns.values())

    def _is_meant(self, row: Row, record: SkippedRecord, name: str, old: str, new: str) -> bool:
        at_fault = name in (record.field, WHOLE_TEXT)
        unreadable = at_fault and record.phase == Phase.READ
        if self._verbatim or not is_lookalike(old, new, at_fault=at_fault, unreadable=unreadable):
            return True
        self._merge.leave_out_lookalike(record, name, old, new)
        if len(self._result.examples) < EXAMPLES:
            self._result.examples.append(f"{name} on line {row.line:,}, {quoted(old, 30)} to {quoted(new, 30)}")
        return False


def _cells(count: int) -> str:
    return f"{count:,} cell{'s' * (count != 1)}"


def _is_another_line(cell: str, line: int | None) -> bool:
    """It may have gained separators or decimals. In any other format it tells nothing."""
    digits = cell.translate(SEPARATORS)
    return digits.isascii() and digits.isdigit() and digits.strip("0") != str(line).strip("0")
