"""Finds the records of a replay whose rows were written since, from further on in the same input.

A load keeps no list of the keys that it wrote, since every load would pay for it. So the input is read again.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from django.db import transaction

from jobs.definition.errors import BadRecord, place
from jobs.definition.steps import StepKind
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import copies
from jobs.engine.checkpoints.spec import Spec
from jobs.engine.chunks.pipeline import Feed, OpenPipeline, start
from jobs.engine.errors import is_transient
from jobs.engine.replay import Outcome, chosen_by, originals
from jobs.models import SkippedRecord, Status, StepExecution
from jobs.models.skips import RECORDS_AT_ONCE, in_id_pages
from jobs.records.writer import ANY_ROW

State = SkippedRecord.State
CURE = "Dismiss this record or, to write it all the same, replay it again and override the refusal."


def note_overtaken(attempt: Attempt) -> None:
    """Give each such record a note, for which the replay leaves it open. One search serves all partitions."""
    row = attempt.row
    if row.kind != StepKind.REPLAY or row.partition_number or row.fanned_out:
        return
    attempts = originals(row)
    if not attempts.filter(updates=True).exists():
        return
    waiting = chosen_by(row.execution).open().filter(step__in=list(attempts.values_list("id", flat=True)))
    # A record that was held back before is only chosen again by an operator who overrides that.
    search = Search(attempt, set(waiting.exclude(replay_outcome=Outcome.OVERTAKEN).values_list("id", flat=True)))
    for part in attempts.filter(partition_count=None).order_by("partition_number", "-id").distinct("partition_number"):
        search.go_through(part)
    with attempt.claim.transaction():
        waiting.exclude(note="").update(note="")
        SkippedRecord.save_each([SkippedRecord(pk=pk, note=note) for pk, note in search.notes.items()], ["note"])


class SkipEntry(NamedTuple):
    id: int
    is_written: bool


class Search:
    """Goes through the input in order. A chosen record waits from its own place on, until its key comes again."""

    def __init__(self, attempt: Attempt, chosen: set[int]) -> None:
        self.notes: dict[int, str] = {}
        self._attempt = attempt
        self._chosen = chosen
        self._waiting: dict[Hashable, list[int]] = {}

    def go_through(self, part: StepExecution) -> None:
        """`part` is the last attempt at the step, or at one of its partitions."""
        skips = self._skips_of(part)
        if not self._waiting and self._chosen.isdisjoint(skip.id for skip in skips.values()):
            return
        with self._opened(part, self._attempt.redact.unsealed(part.checkpoint)) as pipeline:
            if _names_no_table(pipeline) or _reads_what_it_updates(pipeline):
                return
            if pipeline.reader.consumes:
                self.notes |= dict.fromkeys(self._chosen, f"A later record may have the same key. {CURE}")
                return
            keys = self._keys_as_corrected(pipeline, skips)
        with self._opened(part, None) as pipeline:
            self._read(part, pipeline, skips, keys)

    def _skips_of(self, part: StepExecution) -> dict[str, SkipEntry]:
        """By the reader's name for each record, in the input's order."""
        attempts = originals(self._attempt.row).filter(partition_number=part.partition_number)
        skips = SkippedRecord.objects.filter(step__in=list(attempts.values_list("id", flat=True)))
        current = skips.exclude(state=State.DISMISSED, closed_by="").order_by("position", "id")
        return {
            name: SkipEntry(pk, state == State.REPAIRED and outcome != Outcome.FILTERED)
            for name, pk, state, outcome in current.values_list("key", "id", "state", "replay_outcome")
        }

    @contextmanager
    def _opened(self, part: StepExecution, checkpoint: Any) -> Iterator[OpenPipeline]:
        trial = self._attempt.another()
        with trial.built(part if part.partition_number else None) as pipeline:
            copies.use_stored(pipeline.reader, Spec.stored_in(part).files)
            start(
                pipeline,
                trial.step,
                replace(trial.open_context, dry_run=True),
                checkpoint,
                read=not pipeline.reader.consumes,
            )
            yield pipeline

    def _keys_as_corrected(self, pipeline: OpenPipeline, skips: Mapping[str, SkipEntry]) -> dict[int, set[Hashable]]:
        ids = [skip.id for skip in skips.values() if skip.is_written or skip.id in self._chosen]
        keys_of = Keys(self._attempt, pipeline)
        keys: dict[int, set[Hashable]] = {}
        sizes = dict(SkippedRecord.objects.among(ids).sizes())
        for page in in_id_pages(((pk, sizes[pk]) for pk in ids), RECORDS_AT_ONCE):
            stored = {row.id: row.skipped for row in SkippedRecord.objects.among(page).as_skipped()}
            keys.update(zip(page, keys_of(pipeline.reader.revive([stored[pk] for pk in page])), strict=True))
        return keys

    def _read(
        self,
        part: StepExecution,
        pipeline: OpenPipeline,
        skips: Mapping[str, SkipEntry],
        keys: Mapping[int, set[Hashable]],
    ) -> None:
        feed, keys_of, position = Feed(pipeline.reader), Keys(self._attempt, pipeline), 0
        while (size := _next_size(part, position)) and (batch := feed.take(size)):
            names = (batch.keys(at) if batch.keys else str(position + at) for at in range(len(batch.records)))
            skipped = list(map(skips.get, names))
            if self._waiting or any(skip and skip.id in self._chosen for skip in skipped):
                loaded = iter(keys_of([each for each, skip in zip(batch.records, skipped, strict=True) if not skip]))
                for at, skip in enumerate(skipped):
                    if skip is None or skip.is_written:
                        line = batch.lines[at] if batch.lines else position + at + 1
                        self._overtake(keys[skip.id] if skip else next(loaded), batch.source, line)
                    elif skip.id in self._chosen:
                        for key in keys[skip.id]:
                            self._waiting.setdefault(key, []).append(skip.id)
            position += len(batch.records)

    def _overtake(self, keys: set[Hashable], source: str, line: int) -> None:
        if not keys:
            return
        for key in list(self._waiting) if ANY_ROW in keys else (*keys, ANY_ROW):
            for pk in self._waiting.pop(key, ()):
                has = "has" if key != ANY_ROW and key in keys else "may have"
                self.notes.setdefault(
                    pk, f"A later record ({place(source, line)}) {has} the same key, and would be overwritten. {CURE}"
                )


class Keys:
    """Gives the keys that records have after the step's processor, whose writes are rolled back."""

    def __init__(self, attempt: Attempt, pipeline: OpenPipeline) -> None:
        step = attempt.step
        self._heed_requests = attempt.claim.heed_requests
        self._keys_of = pipeline.writer.row_keys
        self._processor = None if step.has_costly_calls else pipeline.processor

    def __call__(self, records: Sequence[Any]) -> list[set[Hashable]]:
        self._heed_requests()
        sound = [record for record in records if not isinstance(record, BadRecord)]
        found = iter(self._of_sound(sound) if sound else ())
        return [set() if isinstance(record, BadRecord) else next(found) for record in records]

    def _of_sound(self, records: list[Any]) -> list[set[Hashable]]:
        if self._processor is None:
            return self._keys_of(records)
        with transaction.atomic():
            results = _results(self._processor, records)
            transaction.set_rollback(True)
        # What is filtered out now may have been written then, as when a processor drops rows that are unchanged.
        keys = self._keys_of([old if new is None else new for old, new in zip(records, results, strict=True)])
        return [found - {ANY_ROW} if new is None else found for found, new in zip(keys, results, strict=True)]


def _results(processor: Callable[[Any], Any], records: Sequence[Any]) -> list[Any]:
    """None for a record that it refuses, and the record itself where it fails."""
    results: list[Any] = []
    while len(results) < len(records):
        try:
            with transaction.atomic():
                for index in range(len(results), len(records)):
                    results.append(processor(records[index]))  # noqa: PERF401 - those before an error are kept
        except Exception as error:
            if is_transient(error):
                raise
            results.append(None if isinstance(error, BadRecord) else records[len(results)])
    return results


def _next_size(part: StepExecution, position: int) -> int:
    """An unfinished step's restart writes the rest of its input after the replay, which is the right order."""
    return RECORDS_AT_ONCE if part.status == Status.COMPLETED else min(RECORDS_AT_ONCE, part.read - position)


def _names_no_table(pipeline: OpenPipeline) -> bool:
    """A CALL shows no keys, and to hold back each record that has any later one would leave nothing to replay."""
    return not any(update.table for update in pipeline.writer.updates)


def _reads_what_it_updates(pipeline: OpenPipeline) -> bool:
    """Such a step meets each row once, and its replay fetches the row as it is now."""
    return {update.table for update in pipeline.writer.updates} == {pipeline.reader.refetches_from}
