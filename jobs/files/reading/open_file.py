"""One file, open: its records, its checkpoint and its report."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from jobs.definition.errors import BadFile, BadRecord
from jobs.definition.files import InputFile
from jobs.definition.runtime import OpenContext, Skipped
from jobs.files.reading.cursor import Cursor, FileRows, Row, Unsplit
from jobs.files.reading.objects import describe_names
from jobs.files.reading.source import Source
from jobs.files.reading.survey import ColumnSurvey, Survey
from jobs.records import WHOLE_TEXT
from jobs.records.conversion import UnclearRecord, convert
from jobs.records.fields import Field
from jobs.records.kinds import Notation
from jobs.records.reader import Batch
from jobs.records.report import FileReport
from jobs.records.schema import Schema

CursorMaker = Callable[[Source], Cursor[Any]]

PROBE = 100
"""If none of a file's first records splits, the file is at fault and not the records."""
LONGEST_BAD_RUN = 10_000
OF_VALUES = ("date_order", "decimal_mark", "quote", "escape", "century", "date_serials", "empty_values")


class Reading:
    def __init__(self, cursor: CursorMaker, file: InputFile, context: OpenContext, saved: Any) -> None:
        self.time_zone = context.time_zone
        self.progress = 0.0
        self.options = file.options
        self.at_start = not saved
        self._reported: object = None
        with ExitStack() as stack:

            def start() -> Cursor[Any]:
                return cursor(Source(file, self.options, self._closing))

            self._closing, self._start = stack, start
            self.cursor = start()
            self.survey = Survey(start, saved or {}, brief=context.dry_run)
            if self.cursor.names_its_columns or (self.cursor.cure and not saved):
                self._probe(start())
            if saved:
                self.cursor.seek(saved["position"])
                self.cursor.account.restore(saved.get("counts"))
            self._closing = stack.pop_all()

    def read(self, size: int) -> Batch | None:
        rows = self.take(size)
        self.cursor.account.records += len(rows.lines)
        if self.cursor.finished:
            self.cursor.close_account()
        if not rows.lines:
            return None
        records = self.convert(rows)
        if UnclearRecord in map(type, records):
            index, error = next((at, each) for at, each in enumerate(records) if type(each) is UnclearRecord)
            raise BadFile(
                self.cursor.name, error.remedy, line=rows.lines[index], cause=error.cause, read_option=error.read_option
            )
        all_bad = self.at_start and all(map(_is_bad, records)) and self._has_no_good_record(records[0], rows.lines[0])
        self.at_start = False
        self.progress = 1.0 if self.cursor.finished else max(self.progress, self.cursor.progress())
        return Batch(
            records,
            self.checkpoint(),
            progress=self.progress,
            source=self.cursor.name,
            lines=rows.lines,
            next_line=self.cursor.next_line() or rows.lines[-1] + 1,
            fields=partial(self.fields, rows),
            all_bad=all_bad,
        )

    def new_reports(self) -> list[FileReport]:
        """There are none while only the counts of lines grow."""
        accounts = self.cursor.accounts
        state = (self.cursor.account.report.sheet, self.cursor.finished, self.survey.checkpoint())
        if state == self._reported:
            return []
        self._reported = state
        reports = list(self._completed(account.report for account in accounts))
        del accounts[:-1]
        return reports

    def all_columns(self) -> list[FileReport]:
        """It leaves this reading of no further use."""
        return list(self._completed(self.cursor.all_columns()))

    def take(self, size: int) -> FileRows:
        return self.cursor.take(size)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "position": self.cursor.position(),
            "counts": self.cursor.account.checkpoint(),
            **self.survey.checkpoint(),
        }

    def convert(self, rows: FileRows, *, corrected: bool = False) -> list[Any]:
        notation = partial(self.notation, corrected=corrected)
        converted = [convert(schema, columns, partial(notation, schema)) for schema, _, columns in rows.tables]
        if len(converted) == 1 and not rows.unsplit:
            return converted[0]
        records: list[Any] = [None] * len(rows.lines)
        for table, values in zip(rows.tables, converted, strict=True):
            for index, value in zip(table.indexes, values, strict=True):
                records[index] = value
        for index, unsplit in rows.unsplit.items():
            records[index] = unsplit.error
        return records

    def notation(self, schema: Schema, field: Field, *, corrected: bool = False) -> Notation:
        shown = ColumnSurvey(self.survey, schema, field, for_corrections=corrected)
        return Notation(self.time_zone, self.options, shown, self.cursor.has_typed_numbers)

    def revive(self, skipped: Sequence[Skipped], reread: Callable[[Skipped], Mapping[str, str]]) -> list[Any]:
        rows = FileRows.of(range(len(skipped)), (self._row_of(each, reread) for each in skipped))
        return self.convert(rows, corrected=True)

    def close(self) -> None:
        self._closing.close()

    def _row_of(self, skipped: Skipped, reread: Callable[[Skipped], Mapping[str, str]]) -> Row | Unsplit:
        fields = skipped.corrected
        try:
            if list(fields) == [WHOLE_TEXT]:
                return self.cursor.split_text(fields[WHOLE_TEXT])
            row = self.cursor.row_of(fields)
            if None in row[1] and WHOLE_TEXT not in skipped.fields:
                return self.cursor.row_of({**reread(skipped), **fields})
            return row
        except BadRecord as error:
            return Unsplit({}, error)

    def fields(self, rows: FileRows, index: int) -> dict[str, str]:
        for schema, indexes, columns in rows.tables:
            if (at := bisect_left(indexes, index)) < len(indexes) and indexes[at] == index:
                return self.cursor.fields_of((schema, [cells[at] for cells in columns]))
        return dict(rows.unsplit[index].fields)

    def _completed(self, reports: Iterable[FileReport]) -> Iterator[FileReport]:
        given = {name: value for name, value in self.options.given().items() if name in OF_VALUES}
        for report in reports:
            yield replace(report, options=report.options | given, inferred=self.survey.answers())

    def _probe(self, cursor: Cursor[Any]) -> None:
        cursor.names_met = set()
        rows = cursor.take(PROBE)
        describe_names(self.cursor.account.report, cursor.schema, cursor.names_met)
        if rows.tables or not rows.unsplit or not self.at_start:
            return
        count, error = len(rows.lines), rows.unsplit[0].error
        if count >= 3 or error.field:
            which = "The only record cannot" if count == 1 else f"None of the first {count} records can"
            problem = f"{which} be read. {error} {cursor.cure}"
            option = error.read_option or cursor.cure_option
            raise BadFile(cursor.name, problem, line=rows.lines[0], cause=error.cause, read_option=option)

    def _has_no_good_record(self, first: BadRecord, line: int) -> bool:
        """Raises if many records all fail in one column, since a style such as two-digit years is the file's fault."""
        cursor, count, one_cause = self._start(), 0, bool(first.field)
        while (rows := cursor.take(PROBE)).lines:
            records = self.convert(rows)
            if not all(map(_is_bad, records)):
                return False
            count += len(records)
            one_cause = one_cause and all(each.cause == first.cause for each in records)
            if count >= LONGEST_BAD_RUN and (one_cause or self.survey.brief):
                break
        if one_cause and count >= PROBE:
            problem = (
                f"{first} So it is with {'all' if cursor.finished else 'the first'} {count:,} records. "
                f"If no read option helps, save the file again with {first.field} in a form that the job reads."
            )
            raise BadFile(cursor.name, problem, line=line, cause=first.cause, read_option=first.read_option)
        return True


def _is_bad(record: Any) -> bool:
    return isinstance(record, BadRecord) and not isinstance(record, UnclearRecord)
