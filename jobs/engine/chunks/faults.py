"""The bad records of one chunk, and whether the step may skip them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jobs.conflicts import Code, Conflict
from jobs.definition.errors import JobError
from jobs.definition.policies import Skip
from jobs.engine.errors import StepError, Unwind, is_bad_data, is_transient
from jobs.models import Phase
from jobs.records.reader import Batch, fields_in


class SetAside(Unwind):
    """Unwinds the work on a chunk that is to be skipped whole."""


@dataclass(frozen=True, slots=True)
class Fault:
    error: Exception
    phase: Phase


@dataclass(slots=True)
class Faults:
    batch: Batch
    position: int
    """How many records the step read before this batch."""
    policy: Skip | None
    used: int
    """The skips so far that count against the limit."""
    found: dict[int, Fault] = field(default_factory=dict)

    def may_skip(self, error: BaseException) -> bool:
        if is_bad_data(error):
            return True
        if self.policy is None or isinstance(error, JobError) or is_transient(error):
            return False
        return isinstance(error, self.policy.on)

    def add(self, errors: Mapping[int, BaseException], phase: Phase, *, undoable: bool = True) -> None:
        """Note records as skipped, or fail the step if it may not skip them."""
        if not errors:
            return
        for index, error in sorted(errors.items()):
            if not isinstance(error, Exception) or not self.may_skip(error):
                raise self.blame(index, error, phase)
            self.found[index] = Fault(error, phase)
        self.check_limit(self.used)
        if self.whole_chunk and undoable:
            raise SetAside

    def check_limit(self, used: int) -> None:
        limit = self.policy.limit if self.policy else 0
        if not self.found or used + self.cost <= limit:
            return
        allowed = 0 if self.whole_chunk else max(limit - used, 0)
        index = sorted(self.found)[allowed]
        cure = "Correct the file and restart" if self.batch.source else "Correct the data and restart"
        if self.policy is None:
            advice = f"{cure}, or allow skips."
        else:
            what = "skipped chunk" if self.whole_chunk else "skip"
            advice = f"This is {what} {used + allowed + 1:,}, and the limit is {limit:,}. {cure}, or raise the limit."
        problem = self.blame(index, self.found[index].error, self.found[index].phase)
        raise replace(problem, advice=advice, final=True, is_over_limit=self.policy is not None)

    @property
    def whole_chunk(self) -> bool:
        return self.policy is not None and self.policy.whole_chunk

    @property
    def cost(self) -> int:
        return min(len(self.found), 1) if self.whole_chunk else len(self.found)

    def blame(self, index: int, error: BaseException, phase: Phase) -> StepError:
        return StepError(error, phase, self.batch.source, self.line(index), self.fields(index))

    def line(self, index: int) -> int:
        return self.batch.lines[index] if self.batch.lines else self.position + index + 1

    def key(self, index: int) -> str:
        return self.batch.keys(index) if self.batch.keys else str(self.position + index)

    def fields(self, index: int) -> Mapping[str, str]:
        return fields_in(self.batch, index)


def all_bad(step: str, faults: Faults) -> Conflict:
    """For the first batch of a file in which no record can be read."""
    batch = faults.batch
    message = (
        f"No record of {batch.source} can be read. Line {faults.line(0):,}: {batch.records[0]} "
        "Bring a corrected file, or set a read option."
    )
    return Conflict(Code.ALL_BAD, message, facts={"step": step, "file": batch.source})
