"""What all file readers share: several files, checkpoints, progress, conversion and replay."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypedDict

from jobs.definition.errors import BadFile, DefinitionError, JobError
from jobs.definition.files import InputFile
from jobs.definition.read_options import ReadOptions
from jobs.definition.runtime import OpenContext, OutputFile, Skipped
from jobs.files.reading.cursor import Cursor
from jobs.files.reading.open_file import Reading
from jobs.files.reading.source import Source
from jobs.records.reader import Batch, Reader
from jobs.records.report import FileReport
from jobs.records.schema import schema_of

Files = InputFile | OutputFile | Iterable[InputFile | OutputFile]

RECORDS_REREAD = 1_000


class Options(TypedDict, total=False):
    """What a job may fix for a file in any format. The operator's option of the same name overrides it."""

    encoding: str
    date_order: Literal["DMY", "MDY", "YMD"]
    decimal_mark: Literal[".", ","]
    century: int
    date_serials: Literal[1900, 1904]
    empty_values: str | Sequence[str]


class QuotingOptions(Options, total=False):
    quote: str
    escape: str


def fixed_options(keywords: Mapping[str, Any], **more: Any) -> ReadOptions:
    return ReadOptions(**keywords, **more)


class FileReader(Reader):
    """Reads files in name order. A subclass supplies the format's `Cursor`."""

    def __init__(self, files: Files, record: type, options: ReadOptions) -> None:
        self.input_files = [_with_options(file, options) for file in _listed(files)]
        self.schema = None if record is dict else schema_of(record)
        self.reads_ahead = not (self.schema and self.schema.runs_job_code)
        self._reading: Reading | None = None
        self._rereading: Rereading | None = None
        self._reports: dict[tuple[int, str], FileReport] = {}

    @abstractmethod
    def cursor(self, source: Source) -> Cursor[Any]: ...

    def reading(self, index: int, saved: Any) -> Reading:
        return Reading(self.cursor, self.input_files[index], self._context, saved)

    def open(self, checkpoint: Any, context: OpenContext) -> None:
        self._context = context
        self._go_to(checkpoint["file"] if checkpoint else 0, checkpoint)

    def read(self, size: int) -> Batch | None:
        while self._reading:
            batch = self._reading.read(size)
            self._collect_reports(self._reading)
            if batch:
                batch.checkpoint["file"] = self._index
                batch.progress = (self._size_before + (batch.progress or 0) * self._weight(self._index)) / self._size
                return batch
            if self._index + 1 == len(self.input_files):
                break
            self._go_to(self._index + 1, None)
        return None

    def skip_to_next_file(self) -> bool:
        if has_next := self._index + 1 < len(self.input_files):
            self._go_to(self._index + 1, None)
        return has_next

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

    def reports(self) -> Sequence[FileReport]:
        reports, self._reports = self._reports, {}
        return list(reports.values())

    def look_ahead(self) -> Iterator[FileReport]:
        """A file that cannot be opened fails the step when its turn comes."""
        first = self._index + (self._reading is not None and not self._reading.at_start)
        for index in range(first, len(self.input_files)):
            with suppress(BadFile), closing(Reading(self.cursor, self.input_files[index], self._context, None)) as each:
                yield from (replace(report, number=index) for report in each.all_columns())

    def close(self) -> None:
        if self._reading:
            self._reading.close()
        if self._rereading:
            self._rereading.close()
        self._reading = self._rereading = None

    def _reread(self, skipped: Skipped) -> Mapping[str, str]:
        if not skipped.key or self._context.dry_run:  # Checking one correction must not read a whole file.
            return {}
        position = int(skipped.key)
        if self._rereading and self._rereading.start > position:
            self._rereading.close()
            self._rereading = None
        self._rereading = self._rereading or Rereading(self, self._context)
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
            self._collect_reports(self._reading)

    def _collect_reports(self, reading: Reading) -> None:
        for report in reading.new_reports():
            self._reports[self._index, report.sheet] = replace(report, number=self._index)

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

    def __init__(self, reader: FileReader, context: OpenContext) -> None:
        self.start = self._end = 0
        self._batches = self._split(reader, context)

    def fields_at(self, position: int) -> Mapping[str, str]:
        while position >= self._end:
            if (found := next(self._batches, None)) is None:
                return {}
            count, self._fields = found
            self.start, self._end = self._end, self._end + count
        return self._fields(position - self.start)

    def close(self) -> None:
        self._batches.close()

    def _split(
        self, reader: FileReader, context: OpenContext
    ) -> Generator[tuple[int, Callable[[int], dict[str, str]]]]:
        for file in reader.input_files:
            with closing(Reading(reader.cursor, file, context, None)) as reading:
                while (rows := reading.take(RECORDS_REREAD)).lines:
                    yield len(rows.lines), partial(reading.fields, rows)
