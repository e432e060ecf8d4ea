"""Finds the records of a replay whose rows were written since, from further on in the same input.

A load keeps no list of the keys that it wrote, since every load would pay for it. So the input is read again.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from jobs.definition.errors import place
from jobs.definition.steps import StepKind
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import copies
from jobs.engine.checkpoints.spec import Spec
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.pipeline import OpenPipeline, start
from jobs.engine.replay.records import Outcome, chosen_by, originals
from jobs.engine.replay.row_keys import EarlierRecords, RowKeyFinder
from jobs.models import SkippedRecord, Status, StepExecution
from jobs.models.skips import RECORDS_AT_ONCE, in_id_pages
from jobs.records.writer import ANY_ROW, RowKeys

State = SkippedRecord.State
CURE = "Dismiss this record or, to write it all the same, replay it again and override the refusal."


def note_overtaken(attempt: Attempt) -> None:
    """Set `note` on each such record. `ReplayReader` refuses those that have one. One search serves all partitions."""
    row = attempt.row
    if row.kind != StepKind.REPLAY or row.partition_number or row.fanned_out:
        return
    attempts = originals(row)
    if not attempts.filter(updates=True).exists():
        return
    chosen = chosen_by(row.execution).open().filter(step__in=list(attempts.values_list("id", flat=True)))
    # A record that was held back before is only chosen again by an operator who overrides that.
    search = Search(attempt, set(chosen.exclude(replay_outcome=Outcome.OVERTAKEN).values_list("id", flat=True)))
    for original in (
        attempts.filter(partition_count=None).order_by("partition_number", "-id").distinct("partition_number")
    ):
        search.go_through(original)
    with attempt.claim.transaction():
        chosen.exclude(note="").update(note="")
        SkippedRecord.save_each([SkippedRecord(pk=pk, note=note) for pk, note in search.notes.items()], ["note"])


class SkipEntry(NamedTuple):
    id: int
    is_written: bool


class Search:
    """Goes through the input in order. Each record that was written is compared with the chosen ones before it."""

    def __init__(self, attempt: Attempt, chosen: set[int]) -> None:
        self.notes: dict[int, str] = {}
        self._attempt = attempt
        self._chosen = chosen
        self._seen: list[int] = []
        """The chosen records that it has come to."""
        self._earlier = EarlierRecords()

    def go_through(self, original: StepExecution) -> None:
        """`original` is the last attempt at the step, or at one of its partitions."""
        skips = self._skips_of(original)
        if not self._seen and self._chosen.isdisjoint(skip.id for skip in skips.values()):
            return
        with self._opened(original, self._attempt.redact.unsealed(original.checkpoint)) as pipeline:
            if _names_no_table(pipeline) or _reads_what_it_updates(pipeline):
                return
            if pipeline.reader.consumes:
                self.notes |= dict.fromkeys(self._chosen, f"A later record may have the same key. {CURE}")
                return
            keys = self._keys_as_corrected(pipeline, skips)
        with self._opened(original, None) as pipeline:
            self._read(original, pipeline, skips, keys)

    def _skips_of(self, original: StepExecution) -> dict[str, SkipEntry]:
        """By the reader's name for each record, in the input's order."""
        attempts = originals(self._attempt.row).filter(partition_number=original.partition_number)
        skips = SkippedRecord.objects.filter(step__in=list(attempts.values_list("id", flat=True)))
        # One that nobody dismissed was read again, when the step began afresh.
        current = skips.exclude(state=State.DISMISSED, closed_by="").order_by("position", "id")
        return {
            name: SkipEntry(pk, state == State.REPAIRED and outcome != Outcome.FILTERED)
            for name, pk, state, outcome in current.values_list("key", "id", "state", "replay_outcome")
        }

    @contextmanager
    def _opened(self, original: StepExecution, checkpoint: Any) -> Iterator[OpenPipeline]:
        trial = self._attempt.another()
        with trial.built(original if original.partition_number else None) as pipeline:
            copies.use_stored(pipeline.reader, Spec.stored_in(original).files)
            start(
                pipeline,
                trial.step,
                replace(trial.open_context, dry_run=True),
                checkpoint,
                read=not pipeline.reader.consumes,
            )
            yield pipeline

    def _keys_as_corrected(self, pipeline: OpenPipeline, skips: Mapping[str, SkipEntry]) -> dict[int, RowKeys | None]:
        ids = [skip.id for skip in skips.values() if skip.is_written or skip.id in self._chosen]
        finder = RowKeyFinder(self._attempt, pipeline)
        keys: dict[int, RowKeys | None] = {}
        sizes = dict(SkippedRecord.objects.among(ids).sizes())
        for page in in_id_pages(((pk, sizes[pk]) for pk in ids), RECORDS_AT_ONCE):
            stored = {row.id: row.skipped for row in SkippedRecord.objects.among(page).as_skipped()}
            keys.update(zip(page, finder.keys_of(pipeline.reader.revive([stored[pk] for pk in page])), strict=True))
        return keys

    def _read(
        self,
        original: StepExecution,
        pipeline: OpenPipeline,
        skips: Mapping[str, SkipEntry],
        keys: Mapping[int, RowKeys | None],
    ) -> None:
        """A record that the processor drops now may have been written then, as when it drops unchanged rows.

        That is ruled out only if it drops as many as the step filtered.
        """
        dropped, before_dropped = 0, dict[int, str]()
        not_yet_before_dropped = list(self._seen)
        for where, skip, found in self._entries(original, pipeline, skips):
            if skip is None and found is None:
                dropped += 1
                before_dropped |= dict.fromkeys(not_yet_before_dropped, where)
                not_yet_before_dropped.clear()
            elif skip is None or skip.is_written:
                written = keys[skip.id] if skip else found
                self._overtake({ANY_ROW} if written is None else written, where)
            elif skip.id in self._chosen and (own := keys[skip.id]):
                self._earlier.add(skip.id, own)
                self._seen.append(skip.id)
                not_yet_before_dropped.append(skip.id)
        if dropped != original.filtered:
            for pk, where in before_dropped.items():
                self._note([pk], where, "may have")

    def _entries(
        self, original: StepExecution, pipeline: OpenPipeline, skips: Mapping[str, SkipEntry]
    ) -> Iterator[tuple[str, SkipEntry | None, RowKeys | None]]:
        """Each record's place and its skip or else its keys, from the first batch that can matter."""
        feed, finder, position = Feed(pipeline.reader), RowKeyFinder(self._attempt, pipeline), 0
        while (size := _next_size(original, position)) and (batch := feed.take(size)):
            names = (batch.keys(at) if batch.keys else str(position + at) for at in range(len(batch.records)))
            skipped = list(map(skips.get, names))
            if self._seen or original.filtered or any(skip and skip.id in self._chosen for skip in skipped):
                pairs = zip(batch.records, skipped, strict=True)
                loaded = iter(finder.keys_of([record for record, skip in pairs if not skip]))
                for at, skip in enumerate(skipped):
                    line = batch.lines[at] if batch.lines else position + at + 1
                    yield place(batch.source, line), skip, None if skip else next(loaded)
            position += len(batch.records)

    def _overtake(self, keys: RowKeys, where: str) -> None:
        self._note(self._earlier.take_same(keys), where, "has")
        self._note(self._earlier.take_unclear(keys), where, "may have")

    def _note(self, ids: Iterable[int], where: str, has: str) -> None:
        for pk in ids:
            self.notes.setdefault(pk, f"A later record ({where}) {has} the same key, and would be overwritten. {CURE}")


def _next_size(original: StepExecution, position: int) -> int:
    """An unfinished step's restart writes the rest of its input after the replay, which is the right order."""
    return RECORDS_AT_ONCE if original.status == Status.COMPLETED else min(RECORDS_AT_ONCE, original.read - position)


def _names_no_table(pipeline: OpenPipeline) -> bool:
    """A CALL shows no keys, and to hold back each record that has any later one would leave nothing to replay."""
    return not (pipeline.writer.deletes or any(update.table for update in pipeline.writer.updates))


def _reads_what_it_updates(pipeline: OpenPipeline) -> bool:
    """Such a step meets each row once, and its replay fetches the row as it is now."""
    return {update.table for update in pipeline.writer.updates} == {pipeline.reader.refetches_from}
