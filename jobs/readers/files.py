"""What all file readers share: several files, checkpoints, progress, conversion and replay."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypedDict

from jobs.definition.errors import BadFile, BadRecord, DefinitionError, JobError
from jobs.definition.files import InputFile, ReadOptions
from jobs.definition.runtime import OutputFile, Setting, Skipped
from jobs.readers.base import Batch, Reader
from jobs.readers.cursor import Cursor, Row, Rows, Unsplit
from jobs.readers.source import Source
from jobs.readers.survey import Survey
from jobs.records import WHOLE_TEXT
from jobs.records.conversion import UnclearRecord, convert
from jobs.records.fields import Field
from jobs.records.kinds import Notation
from jobs.records.schema import Schema, schema_of

Files = InputFile | OutputFile | Iterable[InputFile | OutputFile]

PROBE = 100
"""If none of a file's first records splits, the file is at fault and not the records."""
LONGEST_BAD_RUN = 10_000
RECORDS_REREAD = 1_000


class Options(TypedDict, total=False):
    """What a job may fix for a file in any format. The operator's option of the same name overrides it."""

    encoding: str
    date_order: Literal["DMY", "MDY"]
    decimal_mark: Literal[".", ","]


class FileReader(Reader):
    """Reads files in name order. A subclass supplies the format's `Cursor`."""

    def __init__(self, files: Files, record: type, options: ReadOptions) -> None:
        self.input_files = [_with_options(file, options) for file in _listed(files)]
        self.schema = None if record is dict else schema_of(record)
        self.reads_ahead = not (self.schema and self.schema.runs_job_code)
        self._reading: Reading | None = None
        self._rereading: Rereading | None = None

    @abstractmethod
    def cursor(self, source: Source) -> Cursor[Any]: ...

    def reading(self, index: int, saved: Any) -> "Reading":
        return Reading(self, self.input_files[index], self._setting, saved)

    def open(self, checkpoint: Any, setting: Setting) -> None:
        self._setting = setting
        self._go_to(checkpoint["file"] if checkpoint else 0, checkpoint)

    def read(self, size: int) -> Batch | None:
        while self._reading:
            if batch := self._reading.read(size):
                batch.checkpoint["file"] = self._index
                batch.progress = (self._size_before + (batch.progress or 0) * self._weight(self._index)) / self._size
                return batch
            if self._index + 1 == len(self.input_files):
                break
            self._go_to(self._index + 1, None)
        return None

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        by_file: dict[int, list[int]] = {}
        for position, each in enumerate(skipped):
            by_file.setdefault(self._file_of(each.source), []).append(position)
        records: dict[int, Any] = {}
        for index, positions in by_file.items():
            with ExitStack() as stack:
                reading = self._reading if index == self._index else None
                if reading is None:
                    reading = self.reading(index, None)
                    stack.callback(reading.close)
                revived = reading.revive([skipped[at] for at in positions], self._reread)
                records.update(zip(positions, revived, strict=True))
        return [records[position] for position in range(len(skipped))]

    def close(self) -> None:
        if self._reading:
            self._reading.close()
        if self._rereading:
            self._rereading.close()
        self._reading = self._rereading = None

    def _reread(self, skipped: Skipped) -> Mapping[str, str]:
        if not skipped.key or self._setting.dry_run:  # Checking one correction must not read a whole file.
            return {}
        position = int(skipped.key)
        if self._rereading and self._rereading.start > position:
            self._rereading.close()
            self._rereading = None
        self._rereading = self._rereading or Rereading(self, self._setting)
        return self._rereading.fields_at(position)

    def _go_to(self, index: int, saved: Any) -> None:
        if self._reading and index == self._index + 1:
            self._size_before += self._weight(self._index)
        else:
            self._size_before: int = sum(map(self._weight, range(index)))
            self._size = sum(map(self._weight, range(len(self.input_files))))
        self.close()
        self._index: int = index
        if self.input_files:
            self._reading = self.reading(index, saved)

    def _weight(self, index: int) -> int:
        return self.input_files[index].size or 1

    def _file_of(self, source: str) -> int:
        if len(self.input_files) == 1:
            return 0
        names = [file.name for file in self.input_files]
        for name in (source, source.rpartition(", sheet ")[0]):
            if name in names:
                return names.index(name)
        raise JobError(f"{source} is not among the files of this step, so its records cannot be replayed.")


def _listed(files: Files) -> list[InputFile]:
    given = list(files) if isinstance(files, Iterable) else [files]
    listed = [
        file if isinstance(file, InputFile) or not isinstance(file, OutputFile) else file.as_input() for file in given
    ]
    if isinstance(files, str) or not all(isinstance(file, InputFile) for file in listed):
        raise DefinitionError(
            f"A reader takes an InputFile, an InputFolder, an earlier step's output or a list of files, not {files!r}. "
            "For a path, write InputFile.at(path)."
        )
    return sorted(listed, key=lambda file: file.name)


def _with_options(file: InputFile, fixed: ReadOptions) -> InputFile:
    """The operator's options, and where there is none, the job's."""
    return replace(file, options=replace(fixed, **file.options.given()))


class Rereading:
    """Finds skipped records in their files again, for the fields that the job's record has gained since."""

    def __init__(self, reader: FileReader, setting: Setting) -> None:
        self.start = self._end = 0
        self._batches = self._split(reader, setting)

    def fields_at(self, position: int) -> Mapping[str, str]:
        while position >= self._end:
            if (found := next(self._batches, None)) is None:
                return {}
            count, self._fields = found
            self.start, self._end = self._end, self._end + count
        return self._fields(position - self.start)

    def close(self) -> None:
        self._batches.close()

    def _split(self, reader: FileReader, setting: Setting) -> Generator[tuple[int, Callable[[int], dict[str, str]]]]:
        for file in reader.input_files:
            with closing(Reading(reader, file, setting, None)) as reading:
                while (rows := reading.take(RECORDS_REREAD)).lines:
                    yield len(rows.lines), partial(reading.fields, rows)


class Reading:
    """One file, open."""

    def __init__(self, reader: FileReader, file: InputFile, setting: Setting, saved: Any) -> None:
        self.time_zone = setting.time_zone
        self.progress = 0.0
        self.options = file.options
        with ExitStack() as stack:

            def start() -> Cursor[Any]:
                return reader.cursor(Source(file, self.options, self._closing))

            self._closing, self._start, self._at_start = stack, start, not saved
            self.cursor = start()
            self.survey = Survey(start, dict(saved["inferred"]) if saved else {})
            if saved:
                self.cursor.seek(saved["position"])
            elif self.cursor.cure:
                self._probe(start())
            self._closing = stack.pop_all()

    def read(self, size: int) -> Batch | None:
        rows = self.take(size)
        if not rows.lines:
            return None
        records = self.convert(rows)
        if UnclearRecord in map(type, records):
            index, error = next((at, each) for at, each in enumerate(records) if type(each) is UnclearRecord)
            raise BadFile(self.cursor.name, error.remedy, line=rows.lines[index], cause=error.cause)
        if self._at_start and isinstance(records[0], BadRecord) and records[0].field:
            self._refuse_a_wholly_bad_column(records[0], rows.lines[0])
        self._at_start = False
        self.progress = 1.0 if self.cursor.finished else max(self.progress, self.cursor.progress())
        return Batch(
            records,
            self.checkpoint(),
            progress=self.progress,
            source=self.cursor.name,
            lines=rows.lines,
            next_line=self.cursor.next_line() or rows.lines[-1] + 1,
            fields=partial(self.fields, rows),
        )

    def take(self, size: int) -> Rows:
        return self.cursor.take(size)

    def checkpoint(self) -> dict[str, Any]:
        return {"position": self.cursor.position(), "inferred": dict(self.survey.answers)}

    def convert(self, rows: Rows) -> list[Any]:
        converted = [convert(schema, columns, partial(self.notation, schema)) for schema, _, columns in rows.tables]
        if len(converted) == 1 and not rows.unsplit:
            return converted[0]
        records: list[Any] = [None] * len(rows.lines)
        for table, values in zip(rows.tables, converted, strict=True):
            for index, value in zip(table.indexes, values, strict=True):
                records[index] = value
        for index, unsplit in rows.unsplit.items():
            records[index] = unsplit.error
        return records

    def notation(self, schema: Schema, field: Field) -> Notation:
        return Notation(self.time_zone, self.options, partial(self.survey.answer, schema, field), self.cursor.mixed)

    def revive(self, skipped: Sequence[Skipped], reread: Callable[[Skipped], Mapping[str, str]]) -> list[Any]:
        return self.convert(Rows.of(range(len(skipped)), (self._row_of(each, reread) for each in skipped)))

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
            return Unsplit("", error)

    def fields(self, rows: Rows, index: int) -> dict[str, str]:
        for schema, indexes, columns in rows.tables:
            if (at := bisect_left(indexes, index)) < len(indexes) and indexes[at] == index:
                return self.cursor.fields_of((schema, [cells[at] for cells in columns]))
        return {WHOLE_TEXT: rows.unsplit[index].text}

    def _probe(self, cursor: Cursor[Any]) -> None:
        rows = cursor.take(PROBE)
        if rows.tables or not rows.unsplit:
            return
        count, error = len(rows.lines), rows.unsplit[0].error
        if count >= 3 or error.field:
            which = "The only record cannot" if count == 1 else f"None of the first {count} records can"
            problem = f"{which} be read. {error} {cursor.cure}"
            raise BadFile(cursor.name, problem, line=rows.lines[0], cause=error.cause)

    def _refuse_a_wholly_bad_column(self, first: BadRecord, line: int) -> None:
        """A column in a style that cannot be read, such as two-digit years, is the fault of the file."""
        cursor, count = self._start(), 0
        while count < LONGEST_BAD_RUN and (rows := cursor.take(PROBE)).lines:
            if not all(isinstance(each, BadRecord) and each.cause == first.cause for each in self.convert(rows)):
                return
            count += len(rows.lines)
        if count >= PROBE:
            problem = (
                f"{first} So it is with {'all' if cursor.finished else 'the first'} {count:,} records. "
                f"Save the file again with {first.field} in a form that the job reads."
            )
            raise BadFile(cursor.name, problem, line=line, cause=first.cause)
