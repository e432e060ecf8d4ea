"""What the engine asks of a reader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.definition.errors import JobError
from jobs.definition.files import InputFile
from jobs.definition.runtime import OpenContext, Skipped
from jobs.records import fields_of
from jobs.records.columns import Columns
from jobs.records.report import FileReport

TIMES = "query times"
"""In a description: date-times. One that differs between two builds of the reader comes from the clock."""
LISTS = "query lists"
"""In a description: lists of values, such as of pending ids. Other partitions' work may change them."""


@dataclass(slots=True)
class Batch:
    """The records of one chunk, all from one source. One that cannot be read is a `BadRecord` in its place."""

    records: list[Any] | Columns
    checkpoint: Any
    """JSON from which `open` goes on after these records. The engine keeps it, so do not change it afterwards."""
    progress: float | None = None
    """The share of the input that is read once these records are, from 0 to 1."""
    source: str = ""
    """The file's name."""
    lines: Sequence[int] | None = None
    """Where each record starts, as an editor counts lines. Without them, records are numbered from 1."""
    next_line: int | None = None
    """The line after the last record."""
    fields: Callable[[int], Mapping[str, str]] | None = None
    """Gives the text of the record at an index, by field, as it was read. It is called for skips and failures."""
    keys: Callable[[int], str] | None = None
    """Names the record at an index the same way in every attempt. Needed only if its position may shift."""
    all_bad: bool = False
    """True if these are the first records of a file in which not one can be read."""


def fields_in(batch: Batch, index: int) -> Mapping[str, str]:
    if batch.fields:
        return batch.fields(index)
    record = batch.records[index]
    return {} if isinstance(record, Exception) else fields_of(record)


class Reader(ABC):
    """Gives records a chunk at a time, and can go on from any checkpoint that it gave."""

    reads_ahead = False
    """True if `read` never uses a database, so that it may run while the last chunk is being written."""

    input_files: Sequence[InputFile] = ()
    """The files that it reads. Before `open`, the engine puts their stored copies here."""

    may_open_files = True
    """False if `read` is known to open none of the job's files, so that a corrected file cannot change its records."""

    consumes = False
    """True if its source cannot be read twice, as a queue cannot. It is then opened only for a real run."""

    refetches_from = ""
    """A table, if it gives each of its rows once and `revive` fetches them afresh."""

    @property
    def can_revive(self) -> bool:
        return type(self).revive is not Reader.revive

    def describe(self) -> dict[str, Any]:
        """What its checkpoints are checkpoints of, besides its files, as plain JSON. It is called before `open`.

        A step does not go on from a checkpoint that was made under another description.
        """
        return {"reader": type(self).__name__}

    @property
    def reads_in_transaction(self) -> bool:
        """Whether `read` is called in the chunk's transaction, and so may lock rows for it, or before that begins."""
        return not self.reads_ahead

    @abstractmethod
    def open(self, checkpoint: Any, context: OpenContext) -> None:
        """Get ready to read from `checkpoint`, which is None at the start."""

    @abstractmethod
    def read(self, size: int) -> Batch | None:
        """The next `size` records, or None at the end.

        A batch is shorter, but never empty, at the end of a file or where its records are very large.
        """

    def after_commit(self) -> None:  # noqa: B027
        """A chunk has committed. For a reader that `consumes`, that is all that it has given so far.

        A crash may come between the commit and this call.
        """

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        """For a replay: make a record, or a `BadRecord`, from the corrected fields of each skipped one.

        The reader is open at the step's last checkpoint.
        """
        raise JobError(f"{type(self).__name__} cannot replay skipped records. Give it a revive() method.")

    def skip_to_next_file(self) -> bool:
        """For a dry run, which tries the start of each file. False if there is no other."""
        return False

    def reports(self) -> Sequence[FileReport]:
        """How it has read its files, as far as that is new since the last call. A later report replaces an earlier."""
        return ()

    def look_ahead(self) -> Iterable[FileReport]:
        """Right after `open`: the columns of each file that it has yet to begin."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Let go of files and connections. Called however the step ends, even if `open` failed."""
