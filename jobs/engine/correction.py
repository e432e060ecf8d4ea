"""Lets a restart go on in a corrected file, once it is known to agree with all that was committed from the old one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import ne
from typing import Any, BinaryIO, NamedTuple

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import BadFile, BadRecord
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.steps import StepKind
from jobs.engine import arguments
from jobs.engine.chunks.faults import fields_in
from jobs.engine.chunks.pace import LARGEST_SIZE
from jobs.engine.chunks.pipeline import Feed
from jobs.engine.errors import StepError
from jobs.engine.rehearsal import rehearse
from jobs.models import Phase, SkippedRecord, Status, StepExecution
from jobs.readers import QueryReader, SqlReader
from jobs.readers.base import Batch, Reader
from jobs.records import fields_of

CAUSE = "The corrected file differs in what is already committed"


@dataclass(slots=True)
class Rebase:
    """A step's checkpoint moved to the new file, and the corrections that the file holds for its skipped records."""

    step: StepExecution
    corrected: list[SkippedRecord] = field(default_factory=list)

    def save(self) -> None:
        self.step.save(update_fields=["checkpoint", "source", "next_line"])
        still_open = SkippedRecord.objects.among(skip.pk for skip in self.corrected).open()
        ids = set(still_open.values_list("id", flat=True))
        SkippedRecord.save_each([skip for skip in self.corrected if skip.pk in ids], ["edits"])


def compare(
    blueprint: Blueprint, steps: Mapping[str, StepExecution], old: Mapping[str, Any], new: Mapping[str, Any]
) -> list[Rebase]:
    """Compare the files in two sets of stored parameters, for every step that has read from one that changed."""
    changed = {name for name, value in old.items() if arguments.files_in(value) and value != new.get(name)}
    if not changed:
        return []
    after = arguments.decode(blueprint, new)
    before = {
        **after,
        **{name: arguments.decode_one(blueprint.parameters[name], old[name]) for name in changed & after.keys()},
    }
    context: dict[str, Any] = {}
    rebases = []
    for step in sorted(steps.values(), key=lambda step: step.pk):
        context.update(step.context)
        definition = blueprint.steps.get(step.name)
        if not definition or step.kind != StepKind.CHUNKED or (definition.always and step.status == Status.COMPLETED):
            continue
        for row in step.partitions.select_related("execution") if definition.partitions else [step]:
            if row.read or row.status == Status.COMPLETED or not row.exactly_once:
                comparison = Comparison(blueprint, row, {**context, **row.context})
                rebases.extend(comparison.run(before, after))
    return rebases


class Comparison:
    def __init__(self, blueprint: Blueprint, step: StepExecution, context: Mapping[str, Any]) -> None:
        self._blueprint = blueprint
        self._step = step
        self._context = context
        self._rebase = Rebase(step)
        self._opened_changed_file = False

    def run(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Rebase]:
        watched = {name: self._watch(value, after[name]) for name, value in before.items()}
        with self._until_a_changed_file(), self._rehearse(watched) as pipeline:
            # One record more than was read, which opens the file that comes next.
            reads_database = isinstance(pipeline.reader, QueryReader | SqlReader)
            for _ in _batches(pipeline.reader, 0 if reads_database else self._step.read + 1):
                if self._opened_changed_file:
                    break
        if not self._opened_changed_file:
            return []
        with self._rehearse(before) as old, self._rehearse(after) as new:
            self._compare(old.reader, new.reader)
            if self._may_have_sent_more():
                self._refuse_moves(old.reader, new.reader)
        return [self._rebase]

    @contextmanager
    def _until_a_changed_file(self) -> Iterator[None]:
        """The fault that the step failed on may lie just beyond what it read."""
        try:
            yield
        except StepError as problem:
            if not isinstance(problem.error, BadFile) and not self._opened_changed_file:
                raise

    def _rehearse(self, values: Mapping[str, Any]) -> Any:
        step = self._blueprint.steps[self._step.name]
        return rehearse(self._blueprint, step, values, context=self._context, partition=self._step.partition)

    def _watch(self, old: Any, new: Any) -> Any:
        """Only running the step's own code shows which files it reads."""
        if isinstance(old, InputFolder):
            files = {file.name: file for file in new or ()}
            return replace(old, files=[self._watch(file, files.get(file.name)) for file in old])
        if not isinstance(old, InputFile) or old == new:
            return old

        def open_watched() -> BinaryIO:
            self._opened_changed_file = True
            return old.open()

        return replace(old, open=open_watched)

    def _compare(self, old: Reader, new: Reader) -> None:
        step = self._step
        skips = SkippedRecord.objects.filter(
            instance=step.execution.instance_id, step__name=step.name, step__partition_number=step.partition_number
        )
        skipped = dict(skips.order_by("id").values_list("position", "id"))
        position = 0
        for batch in _batches(new, step.read):
            earlier = list(_batches(old, len(batch.records)))
            self._compare_batch(earlier, batch, position, skipped)
            position += sum(len(each.records) for each in earlier)
            step.checkpoint, step.source, step.next_line = batch.checkpoint, batch.source, batch.next_line
        if position < step.read:
            raise _too_short(step.source, position, step.read)
        if step.status == Status.COMPLETED and (extra := next(_records(new, 1), None)):
            problem = (
                f"The step {step.name} has completed, so it would never read this record. "
                "Launch further records in a file of their own."
            )
            raise BadFile(extra.batch.source, problem, line=extra.line, cause=CAUSE)

    def _compare_batch(self, earlier: list[Batch], batch: Batch, start: int, skipped: Mapping[int, int]) -> None:
        """`earlier` holds the old file's records from the same position, `start`."""
        corrected: dict[int, Located] = {}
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
                    corrected[skipped[position]] = now
            offset += len(old.records)
        for skip in SkippedRecord.objects.among(corrected).order_by("id") if corrected else ():
            self._note_correction(skip, corrected[skip.pk])

    def _may_have_sent_more(self) -> bool:
        """Whether a writer that cannot be rolled back may have had the chunk after the checkpoint."""
        step = self._step
        attempts = step.attempts().filter(partition_number=step.partition_number, read=step.read, exactly_once=False)
        return (
            attempts.exclude(status=Status.COMPLETED).exclude(failure__phase__in=[Phase.READ, Phase.PROCESS]).exists()
        )

    def _refuse_moves(self, old: Reader, new: Reader) -> None:
        """Receivers know a record by its position. One that took another's place would be dropped as a repeat."""
        size = self._blueprint.steps[self._step.name].size or LARGEST_SIZE
        sent: list[str] = []
        with suppress(StepError):  # What could not be read was not sent.
            sent.extend(_text(each.record) for each in _records(old, size))
        known = set(sent)
        for was, now in zip(sent, _records(new, len(sent)), strict=False):
            if (text := _text(now.record)) != was and text in known:
                problem = (
                    "This record has moved, in a chunk that may already have been sent, so records would be lost or "
                    "sent twice. Correct lines in their places, and add or remove none. To pass over one, allow skips."
                )
                raise BadFile(now.batch.source, problem, line=now.line, cause=CAUSE)

    def _note_correction(self, skip: SkippedRecord, now: "Located") -> None:
        new = now.fields
        if skip.state == SkippedRecord.State.REPAIRED and new not in (skip.fields, skip.as_skipped().corrected):
            problem = "This record was skipped, and has been repaired since with other values. Put it back as it was."
            raise BadFile(now.batch.source, problem, line=now.line, cause=CAUSE)
        reshaped = skip.fields.keys() != new.keys()
        skip.edits = {name: text for name, text in new.items() if reshaped or text != skip.fields[name]} or None
        self._rebase.corrected.append(skip)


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


def _batches(reader: Reader, count: int) -> Iterator[Batch]:
    feed = Feed(reader)
    while count > 0 and (batch := feed.take(min(count, 1000))):
        yield batch
        count -= len(batch.records)


def _records(reader: Reader, count: int) -> Iterator[Located]:
    places = ((batch, offset) for batch in _batches(reader, count) for offset in range(len(batch.records)))
    return (Located(batch, offset, position) for position, (batch, offset) in enumerate(places))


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
