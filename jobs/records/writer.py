"""What the engine asks of a writer."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, Update

Refusals = Mapping[int, Exception]
"""The records that were not written, by their index in the chunk, each with its reason."""
UNLOGGED_SINCE = "unlogged since"
"""In a description: when the server last emptied its unlogged tables, if the target is one."""
ANY_ROW = "any row"
"""A row key that is unknown, and so matches every other."""


class RowKey(NamedTuple):
    """With no columns, the record only adds to the table, and its order among such records does not matter."""

    table: Hashable
    columns: tuple[str, ...] = ()
    values: tuple[Hashable, ...] = ()


RowKeys = set[RowKey | str]


class Filtered(Exception):
    """Among refusals: the target took the record without an error, and stored nothing. It counts as filtered."""


class Chunk(list[Any]):
    """The processed records that a writer is given: a list, with two things more."""

    def __init__(
        self,
        records: Iterable[Any] = (),
        key: Callable[[int], str] = str,
        read_ahead: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(records)
        self._as_given = list(self)
        self._key = key
        self.read_ahead = read_ahead
        """Call this while waiting for a server, and the engine reads ahead. It never raises or uses a database."""

    @cached_property
    def record_keys(self) -> list[str]:
        """A key for each record that is the same after a restart and in a replay, for deduplication."""
        self.require_order()
        return [self._key(index) for index in range(len(self))]

    def require_order(self) -> None:
        """Keys and refusals go by index, so they would belong to the wrong records in a list that was rearranged."""
        if len(self) != len(self._as_given) or not all(map(operator.is_, self, self._as_given)):
            raise DefinitionError("The writer rearranged its list, and then used keys or indexes. Rearrange a copy.")

    def __copy__(self) -> "Chunk":
        return Chunk(self, self._key, self.read_ahead)

    def pick(self, indexes: Sequence[int]) -> "Chunk":
        """Some of the records, with their keys."""
        return Chunk(map(self.__getitem__, indexes), lambda index: self._key(indexes[index]), self.read_ahead)

    def map(self, function: Callable[[Any], Any]) -> "Chunk":
        """The function's result for each record, with that record's key."""
        self.require_order()
        return Chunk(map(function, self), self._key, self.read_ahead)


def as_chunk(records: Sequence[Any]) -> Chunk:
    return records if isinstance(records, Chunk) else Chunk(records, _no_key)


def _no_key(index: int) -> str:
    raise DefinitionError(
        "This writer needs each record's key, and a plain list has none. Give it chunk.map(function) or "
        "chunk.pick(indexes)."
    )


class Writer(ABC):
    """Writes records a chunk at a time, in the chunk's transaction."""

    transactional = False
    """True if all that it writes rolls back with the repository's database, as output files do.

    Such a writer makes its step exactly-once. If it raises an error that may be skipped, the engine rolls the call
    back and gives it halves of the chunk until the records at fault are found.
    """

    appends = False
    """True if writing a record again would store it twice. The engine then refuses a file that was already loaded."""

    updates: Sequence[Update] = ()
    """The tables and columns that it sets in existing rows. It is read after `open`."""

    deletes = False

    method = ""
    """How it writes, and why, for the step's page. It is read after each chunk."""

    takes_columns = False
    """True if `write` may be given a reader's `Columns` in place of a `Chunk`. They have no record keys."""

    output_names: Sequence[str] = ()
    """The job's output files that it writes."""

    @property
    def may_update(self) -> bool:
        """False only if it is known never to change an existing row. Otherwise the job's runs keep their order."""
        return True

    def describe(self) -> dict[str, Any]:
        """Its target and its format, as plain JSON. It is called before `open`.

        A step does not go on from a checkpoint that was made under another description.
        """
        return {"writer": type(self).__name__}

    def records_held(self) -> int | None:
        """How many records it holds from all attempts at the step, if it can tell. The step's count has to agree."""
        return None

    def open(self, context: OpenContext) -> None:  # noqa: B027
        """Get ready, writing nothing. Called for each attempt, and also to check a launch."""

    @abstractmethod
    def write(self, chunk: Chunk) -> Refusals | None:
        """Write the records, of which there is at least one. Return those that were refused while the rest went in."""

    def row_keys(self, records: Sequence[Any]) -> list[RowKeys]:
        """For each record, the keys of the rows that it would write. It is called after `open`.

        A replay holds a record back if a later one has a key in common with it.
        """
        return [{ANY_ROW} if self.updates or self.deletes else set() for _ in records]

    def after_commit(self) -> None:  # noqa: B027
        """All that it has written so far is committed. A crash may come between the commit and this call."""

    def finish(self) -> None:  # noqa: B027
        """Complete the output after the last chunk. A restart calls it again if the step did not complete."""

    def close(self) -> None:  # noqa: B027
        """Let go of files and connections. Called however the step ends, even if `open` failed."""
