"""Lets a restart go on in a corrected file, once it is known to agree with all that was committed from the old one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from operator import ne
from typing import Any, NamedTuple

from jobs.definition.errors import BadFile, BadRecord
from jobs.definition.files import InputFile
from jobs.definition.steps import Step
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.pace import LARGEST_SIZE
from jobs.engine.errors import StepError
from jobs.models import Change, Phase, SkippedRecord, Status, StepExecution
from jobs.models.merging import Merge, content_of
from jobs.models.skips import RECORDS_AT_ONCE
from jobs.parameters import arguments
from jobs.records import WHOLE_TEXT, fields_of
from jobs.records.reader import Batch, Reader, fields_in

CAUSE = "The corrected file differs in what is already committed"


@dataclass(slots=True)
class Rebase:
    """A step's checkpoint moved to the new files, and the corrections that they hold for its skipped records."""

    step: StepExecution
    files: Sequence[InputFile] = ()
    corrected: dict[int, tuple[Mapping[str, str], Mapping[str, str]]] = field(default_factory=dict)
    """For a skipped record's id, its fields in the old file and in the new."""

    def save(self, by: str) -> None:
        if self.step.spec:
            self.step.spec = {**self.step.spec, "files": list(map(arguments.entry_of, self.files))}
        self.step.save(update_fields=["checkpoint", "source", "next_line", "spec"])
        if not self.corrected:
            return
        merge = Merge(self.step.execution.instance_id, by, Change.Kind.RESTART)
        for ids in SkippedRecord.objects.among(self.corrected).open().id_pages(RECORDS_AT_ONCE):
            for skip in SkippedRecord.objects.among(ids).order_by("id"):
                was, now = self.corrected[skip.pk]
                for name in now if was.keys() == now.keys() else [WHOLE_TEXT]:
                    merge.propose(skip, name, content_of(was, name), content_of(now, name))
            merge.save()


def may_have_sent_more(step: StepExecution) -> bool:
    """Whether a writer that cannot be rolled back may have had the chunk after the checkpoint."""
    attempts = step.attempts().filter(partition_number=step.partition_number, read=step.read, exactly_once=False)
    return attempts.exclude(status=Status.COMPLETED).exclude(failure__phase__in=[Phase.READ, Phase.PROCESS]).exists()


class Comparison:
    def __init__(self, step: StepExecution, definition: Step) -> None:
        self._step = step
        self._size = definition.size or LARGEST_SIZE
        self._rebase = Rebase(step)

    def run(self, old: Reader, new: Reader) -> Rebase:
        """Both readers are open at their start. Raises `BadFile` for the first record that may not differ."""
        self._rebase.files = new.input_files
        self._compare(old, new)
        if may_have_sent_more(self._step):
            self._refuse_moves(old, new)
        return self._rebase

    def _compare(self, old: Reader, new: Reader) -> None:
        step = self._step
        skips = SkippedRecord.objects.filter(
            instance=step.execution.instance_id, step__name=step.name, step__partition_number=step.partition_number
        )
        skipped = dict(skips.order_by("id").values_list("position", "id"))
        position, next_line, earlier = 0, step.next_line, []
        for batch in batches(new, step.read):
            earlier = list(batches(old, len(batch.records)))
            self._compare_batch(earlier, batch, position, skipped)
            position += sum(len(each.records) for each in earlier)
            step.checkpoint, step.source, step.next_line = batch.checkpoint, batch.source, batch.next_line
        if position < step.read:
            raise _too_short(step.source, position, step.read)
        if earlier and next_line and _stops_short(old, earlier[-1], next_line):
            problem = (
                "The earlier file now has more records up to here than were committed from it, so the two cannot be "
                "compared. Restart with that file as it was, or abandon the execution."
            )
            raise BadFile(step.source, problem, line=next_line, cause=CAUSE)
        if step.status == Status.COMPLETED and (extra := next(_records(new, 1), None)):
            problem = (
                f"The step {step.name} has completed, so it would never read this record. "
                "Launch further records in a file of their own."
            )
            raise BadFile(extra.batch.source, problem, line=extra.line, cause=CAUSE)

    def _compare_batch(self, earlier: list[Batch], batch: Batch, start: int, skipped: Mapping[int, int]) -> None:
        """`earlier` holds the old file's records from the same position, `start`."""
        corrected: dict[int, tuple[Located, Located]] = {}
        offset = 0
        for old in earlier:
            positions = range(start + offset, start + offset + len(old.records))
            unequal = compress(positions, map(ne, old.records, batch.records[offset:]))
            for position in sorted({*unequal, *filter(skipped.__contains__, positions)}):
                was, now = (
                    Located(old, position - positions.start, position),
                    Located(batch, position - start, position),
                )
                if position not in skipped:
                    if not _same(was.record, now.record):
                        raise _differs(was, now)
                elif was.fields != now.fields:
                    corrected[skipped[position]] = (was, now)
            offset += len(old.records)
        for ids in SkippedRecord.objects.among(corrected).id_pages(len(corrected)) if corrected else ():
            for skip in SkippedRecord.objects.among(ids).order_by("id"):
                self._note_correction(skip, *corrected[skip.pk])

    def _refuse_moves(self, old: Reader, new: Reader) -> None:
        """Receivers know a record by its position. One that took another's place would be dropped as a repeat."""
        sent: list[str] = []
        with suppress(StepError):  # What could not be read was not sent.
            sent.extend(_text(each.record) for each in _records(old, self._size))
        known = set(sent)
        for was, now in zip(sent, _records(new, len(sent)), strict=False):
            if (text := _text(now.record)) != was and text in known:
                problem = (
                    "This record has moved, in a chunk that may already have been sent, so records would be lost or "
                    "sent twice. Correct lines in their places, and add or remove none. To pass over one, allow skips."
                )
                raise BadFile(now.batch.source, problem, line=now.line, cause=CAUSE)

    def _note_correction(self, skip: SkippedRecord, was: "Located", now: "Located") -> None:
        new = now.fields
        if skip.state == SkippedRecord.State.REPAIRED and new not in (skip.fields, skip.as_skipped().corrected):
            problem = "This record was skipped, and has been repaired since with other values. Put it back as it was."
            raise BadFile(now.batch.source, problem, line=now.line, cause=CAUSE)
        self._rebase.corrected[skip.pk] = (was.fields, new)


class Located(NamedTuple):
    batch: Batch
    offset: int
    position: int

    @property
    def record(self) -> Any:
        return self.batch.records[self.offset]

    @property
    def line(self) -> int:
        return self.batch.lines[self.offset] if self.batch.lines else self.position + 1

    @property
    def fields(self) -> Mapping[str, str]:
        return fields_in(self.batch, self.offset)


def batches(reader: Reader, count: int) -> Iterator[Batch]:
    feed = Feed(reader)
    while count > 0 and (batch := feed.take(min(count, 1000))):
        yield batch
        count -= len(batch.records)


def _records(reader: Reader, count: int) -> Iterator[Located]:
    places = ((batch, offset) for batch in batches(reader, count) for offset in range(len(batch.records)))
    return (Located(batch, offset, position) for position, (batch, offset) in enumerate(places))


def _stops_short(reader: Reader, last: Batch, next_line: int) -> bool:
    """Whether a record still stands before the step's `next_line`, as after a change in what counts as a record."""
    if last.next_line is None or last.next_line >= next_line:
        return False
    following = next(_records(reader, 1), None)
    return following is not None and following.batch.source == last.source and following.line < next_line


def _same(old: Any, new: Any) -> bool:
    """For records that are not equal, as those of a class without `__eq__` never are."""
    return not isinstance(new, BadRecord) and fields_of(old) == fields_of(new)


def _text(record: Any) -> str:
    return str(record) if isinstance(record, BadRecord) else repr(fields_of(record))


def _too_short(file: str, found: int, committed: int) -> BadFile:
    problem = (
        f"It ends after {found:,} records, but {committed:,} are already committed. "
        "Bring the whole file, with its corrections in place."
    )
    return BadFile(file, problem, cause=CAUSE)


def _differs(was: Located, now: Located) -> BadFile:
    how = ""
    if not isinstance(now.record, BadRecord):
        before, after = fields_of(was.record), fields_of(now.record)
        how = next((f" in {name}" for name in after if after[name] != before.get(name)), "")
    problem = (
        f"This record differs{how} from the one that is already committed (line {was.line:,} of the earlier file). "
        "Up to the checkpoint, only skipped lines may change, and none may be added or removed. "
        "Put it back, or abandon the execution."
    )
    return BadFile(now.batch.source, problem, line=now.line, cause=CAUSE)
