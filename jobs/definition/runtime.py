"""What the engine supplies to a running job, and to its readers and writers."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Any, BinaryIO, Protocol, runtime_checkable

from jobs.definition.errors import BadRecord
from jobs.definition.files import InputFile


@dataclass(frozen=True, slots=True)
class Counts:
    read: int = 0
    written: int = 0
    filtered: int = 0
    skipped: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.read + other.read,
            self.written + other.written,
            self.filtered + other.filtered,
            self.skipped + other.skipped,
        )


@dataclass(frozen=True, slots=True)
class Skipped:
    """A skipped record. `fields` is its text as read; `edits` holds the fields that an operator corrected."""

    source: str
    line: int | None
    fields: Mapping[str, str]
    phase: str = "read"
    field: str = ""
    message: str = ""
    key: str = ""
    """What the reader gave in `Batch.keys`, or else the record's position in the input, from 0."""
    edits: Mapping[str, str] | None = None

    @property
    def corrected(self) -> dict[str, str]:
        if self.edits and not self.edits.keys() <= self.fields.keys():
            return dict(self.edits)  # Its shape has changed, as when a line that could not be split now can.
        return {**self.fields, **(self.edits or {})}


@dataclass(frozen=True, slots=True, kw_only=True)
class StepResult(Counts):
    """How a step ended, with its totals across attempts and partitions."""

    name: str
    status: str
    exit_code: str
    error: str
    skips: Callable[[], Iterator[Skipped]]
    partition_contexts: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Part:
    """One chunk's share of an output file, and the JSON that its writer noted about it."""

    read: Callable[[], bytes]
    summary: Any


@runtime_checkable
class OutputFile(Protocol):
    """A file that a step produces. Nobody sees it until it is published."""

    @property
    def name(self) -> str: ...

    def add_part(self, data: bytes, records: int, summary: Any) -> None:
        """Save a part durably. It commits, or rolls back, with the chunk."""

    def records_held(self) -> int:
        """How many records the parts of this step, or of this partition, hold."""

    def publish(self, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        """Have `assemble` write the whole file from its parts, which are in order and cover all partitions."""

    def write(self, content: bytes | str) -> None:
        """Publish the whole file at once, together with the chunk or the tasklet."""

    def append(self, content: bytes | str) -> None:
        """Add to the file's end, together with the chunk or the tasklet. It is published when the step completes."""

    def as_input(self) -> InputFile:
        """The file that an earlier step published under this name."""

    def open(self) -> BinaryIO:
        """Read the file that an earlier step published under this name."""


class Receipts(Protocol):
    """The outcomes of outside calls in the chunk at hand. They outlive a rollback, and any thread may add one."""

    def lookup(self, keys: Collection[str]) -> dict[str, BadRecord | None]:
        """For each key already dealt with: None if it was delivered, or else its refusal."""

    def add(self, key: str, refusal: BadRecord | None = None) -> None: ...


class KeyLists(Protocol):
    """Where a reader keeps the keys that it has still to read. A list commits, or rolls back, with the chunk."""

    def save(self, keys: Iterable[str], start: int) -> str:
        """Return the list's name. The keys hold no line breaks, and are numbered from `start`."""

    def load(self, name: str, start: int) -> Iterator[str]:
        """The keys from that number on."""


@dataclass(frozen=True, slots=True)
class Update:
    """A writer changes these columns of rows that already exist."""

    using: str
    table: str = ""
    """Empty if it cannot be told: any table of the database may change."""
    columns: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class OpenContext:
    """The circumstances in which a reader or a writer is opened."""

    time_zone: tzinfo = UTC
    updates: Sequence[Update] = ()
    """For a reader: what the step's writer updates."""
    own_code: bool = False
    """For a reader: the job's own code gets the records, and may update their rows without saying so."""
    dry_run: bool = False
    """All will be rolled back, so do nothing that survives a rollback, and wait for no lock."""
    exactly_once: bool = False
    """For a writer: the step has declared that its work is safe to repeat."""
    is_replay: bool = False
    """For a writer: it gets only the records that were skipped, and not the whole input."""
    log: logging.Logger = field(default_factory=lambda: logging.getLogger("jobs.run"))
    receipts: Receipts | None = None
    key_lists: KeyLists | None = None
    may_skip: Callable[[Exception], bool] = lambda _: False
    """For a writer: whether this error, met in writing one record, makes that a bad record."""


class Runtime(Protocol):
    """The engine, as one attempt at one step sees it."""

    partition: Any
    exit_code: str

    @property
    def context(self) -> MutableMapping[str, Any]: ...

    def output(self, name: str) -> OutputFile: ...

    def result(self, step: str) -> StepResult: ...

    def stop_if_asked(self) -> None: ...
