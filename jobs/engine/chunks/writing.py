"""Gives a chunk to the writer, and finds the records at fault when it raises."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

from jobs.definition.errors import DefinitionError
from jobs.engine.chunks.faults import Faults
from jobs.engine.chunks.savepoints import savepoint
from jobs.engine.errors import StepError, is_unwinding
from jobs.models import Phase
from jobs.records.columns import Columns
from jobs.records.faults import named_record
from jobs.records.writer import Chunk, Filtered, Refusals, Writer


class Writing:
    def __init__(
        self,
        writer: Writer,
        will_retry: Callable[[Exception], bool] = lambda _: False,
        undoing_state: Callable[[], AbstractContextManager[None]] = nullcontext,
        *,
        check_constraints: bool = True,
    ) -> None:
        self._undoing_state = undoing_state
        self._writer = writer
        self.takes_columns = writer.takes_columns
        self._will_retry = will_retry
        self._check_constraints = check_constraints

    def run(self, chunk: Chunk | Columns, indexes: Sequence[int], faults: Faults) -> list[int]:
        """`indexes` says where each of the chunk's records stands in the batch. Return those that were filtered."""
        try:
            refusals = self._write(chunk, len(indexes))
        except Exception as error:  # noqa: BLE001
            raised = error
        except BaseException as error:
            if is_unwinding(error):
                raise
            raise self._blame_for_exit(error, chunk, indexes, faults) from None
        else:
            refused = {indexes[index]: error for index, error in refusals.items() if not isinstance(error, Filtered)}
            faults.add(refused, Phase.WRITE, undoable=self._writer.transactional)
            return [indexes[index] for index in refusals if indexes[index] not in refused]
        skippable = faults.may_skip(raised) and not self._will_retry(raised)
        if skippable and len(indexes) == 1:
            faults.add({indexes[0]: raised}, Phase.WRITE)
        elif skippable and self._writer.transactional:
            middle = len(indexes) // 2
            filtered = self.run(chunk.pick(range(middle)), indexes[:middle], faults)
            return filtered + self.run(chunk.pick(range(middle, len(indexes))), indexes[middle:], faults)
        elif skippable and faults.whole_chunk:
            faults.add(dict.fromkeys(indexes, raised), Phase.WRITE)
        elif len(indexes) == 1:
            raise faults.blame(indexes[0], raised, Phase.WRITE)
        elif (named := _index_named_by(raised, chunk)) is not None:
            raise faults.blame(indexes[named], raised, Phase.WRITE)
        else:
            raise StepError(raised, Phase.WRITE, faults.batch.source, advice=CANNOT_HALVE if skippable else "")
        return []

    def _blame_for_exit(
        self, error: BaseException, chunk: Chunk | Columns, indexes: Sequence[int], faults: Faults
    ) -> StepError:
        """For `SystemExit` and its like, which are never skipped and seldom say which record they were raised at."""
        if (named := _index_named_by(error, chunk)) is not None:
            return faults.blame(indexes[named], error, Phase.WRITE)
        if len(indexes) == 1:
            return faults.blame(indexes[0], error, Phase.WRITE)
        middle = len(indexes) // 2
        for half in (range(middle), range(middle, len(indexes))) if self._writer.transactional else ():
            try:
                self._write(chunk.pick(half), len(half))  # The step fails in any case, which rolls this back.
            except BaseException as again:
                if is_unwinding(again):
                    raise
                if type(again) is not type(error):
                    break
                return self._blame_for_exit(again, chunk.pick(half), indexes[half.start : half.stop], faults)
        what = "lines" if faults.batch.lines else "records"
        advice = f"The writer had {what} {faults.line(indexes[0]):,} to {faults.line(indexes[-1]):,}."
        return StepError(error, Phase.WRITE, faults.batch.source, advice=advice)

    def _write(self, chunk: Chunk | Columns, size: int) -> Refusals:
        given: Any = copy(chunk)  # The writer may sort or empty its list.
        with self._undoing_state(), savepoint("batchadmin_write", check_constraints=self._check_constraints):
            refusals = self._writer.write(given) or {}
            if refusals and isinstance(given, Chunk):
                given.require_order()
        if not all(index in range(size) and isinstance(error, Exception) for index, error in refusals.items()):
            raise DefinitionError("A writer names the records that it refused in a dict of errors, by their index.")
        return refusals


def _index_named_by(error: BaseException, chunk: Chunk | Columns) -> int | None:
    key = named_record(error)
    return chunk.record_keys.index(key) if key and isinstance(chunk, Chunk) and key in chunk.record_keys else None


CANNOT_HALVE = (
    "The writer's work cannot be rolled back, so the chunk was not split to find the record at fault. Have the "
    "writer return the records that it refuses or, if it only writes to this database, declare exactly_once=True."
)
