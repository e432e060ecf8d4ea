"""Sends skipped records through their step again. A record is marked repaired in the transaction that writes it."""

import sys
from collections import Counter, deque
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from jobs.definition.errors import BadRecord
from jobs.definition.policies import Skip
from jobs.definition.runtime import OpenContext, Skipped
from jobs.definition.steps import StepKind
from jobs.engine.chunks.accounts import Accounts
from jobs.engine.chunks.chunk import ChunkResult
from jobs.engine.chunks.skips import causes_for, describe_skips, lock_causes
from jobs.engine.errors import EngineError
from jobs.engine.flow.resumption import mark_out_of_date
from jobs.engine.outputs import parts_folder
from jobs.files import storage
from jobs.models import JobExecution, OutputPart, SkipCause, SkippedRecord, StepExecution
from jobs.models.skips import SkipQuerySet, in_id_pages
from jobs.models.steps import StepQuerySet
from jobs.parameters import secrets
from jobs.records.reader import Batch, Reader

State = SkippedRecord.State
Outcome = SkippedRecord.ReplayOutcome
OVERTAKEN = "A later record has its key"


class ReplayBatch(Batch):
    ids: Sequence[int]
    causes: Sequence[int]
    skipped: Sequence[Skipped]
    overtaken: Container[int]


class ReplayReader(Reader):
    """Reads the records that were chosen for a replay, through the step's own reader's conversion."""

    def __init__(self, reader: Reader, step: StepExecution) -> None:
        self._reader = reader
        self._parameters = step.execution.parameters
        attempts = originals(step).filter(partition_number=step.partition_number).values_list("id", flat=True)
        self._chosen = chosen_by(step.execution).open().filter(step__in=list(attempts))
        self._done = step.read

    def open(self, checkpoint: Any, open_context: OpenContext) -> None:
        waiting = self._chosen.filter(pk__gt=checkpoint or 0)
        self._waiting = deque(waiting.sizes())
        self._overtaken = dict(waiting.exclude(note="").values_list("id", "note"))
        self._total = self._done + len(self._waiting)

    def read(self, size: int) -> Batch | None:
        if not self._waiting:
            return None
        rows = SkippedRecord.objects.among(next(in_id_pages(self._waiting, size))).as_skipped()
        source = rows[0].skipped.source
        ids, causes, _, skipped = zip(*takewhile(lambda row: row.skipped.source == source, rows), strict=True)
        for _ in ids:
            self._waiting.popleft()
        records = revive(self._reader, skipped, self._parameters)
        revived = zip(map(self._overtaken.get, ids), records, strict=True)
        batch = ReplayBatch(
            [BadRecord(note, cause=OVERTAKEN) if note else record for note, record in revived],
            ids[-1],
            progress=1 - len(self._waiting) / self._total,
            source=source,
            lines=[each.line or 0 for each in skipped],
            fields=lambda index: skipped[index].corrected,
            keys=lambda index: skipped[index].key,
        )
        batch.ids, batch.causes, batch.skipped, batch.overtaken = ids, causes, skipped, self._overtaken
        return batch


def revive(reader: Reader, skipped: Sequence[Skipped], parameters: Mapping[str, Any]) -> list[Any]:
    records = reader.revive(skipped)
    if any(map(secrets.is_sealed, parameters.values())):
        return [_blanked_secret(each) or record for each, record in zip(skipped, records, strict=True)]
    return records


def _blanked_secret(skipped: Skipped) -> BadRecord | None:
    """A secret is blanked out of a stored record, and the blank must not be written in its place."""
    for name, text in skipped.corrected.items():
        if secrets.MASK in text:
            message = f"{name} holds one of the job's secrets, which is not stored with the record. Type it in again."
            return BadRecord(message, field=name, cause=f"{name} held a secret")
    return None


class ReplayAccounts(Accounts):
    def _skip_policy(self) -> Skip:
        """A record that fails again only stays open, so a replay has no limit and sets no chunk aside."""
        return replace(self._attempt.step.skip or Skip(0), limit=sys.maxsize, whole_chunk=False)

    def _store(self, result: ChunkResult) -> list[Skipped]:
        batch = result.faults.batch
        assert isinstance(batch, ReplayBatch)  # noqa: S101
        self._lock_parent()
        lock_causes(self._row)
        unwritten = {*result.faults.found, *result.filtered}
        written = [index for index in range(len(batch.ids)) if index not in unwritten]
        self._mark_repaired(batch, written, Outcome.WRITTEN)
        self._mark_repaired(batch, result.filtered, Outcome.FILTERED, "It was filtered out.")
        if written and not self._row.written:
            execution = self._row.execution
            mark_out_of_date(execution.original or execution, self._row.name)
        return self._keep_open(result, batch) if result.faults.found else []

    def _mark_repaired(self, batch: ReplayBatch, indexes: Sequence[int], outcome: str, note: str = "") -> None:
        if not indexes:
            return
        records = SkippedRecord.objects.among([batch.ids[index] for index in indexes]).open()
        closing = {"closed_at": Now(), "closed_by": self._row.execution.launched_by, "note": note}
        if records.update(state=State.REPAIRED, replay_outcome=outcome, **closing) != len(indexes):
            message = "Some of these records were closed while they were being replayed. Restart to pass over them."
            raise EngineError(message, cause="Records were closed during their replay")
        SkipCause.tally(Counter(batch.causes[index] for index in indexes), into=State.REPAIRED, out_of=State.OPEN)

    def _keep_open(self, result: ChunkResult, batch: ReplayBatch) -> list[Skipped]:
        described = list(describe_skips(result, self._attempt.redact))
        causes = causes_for(self._row, {(said.cause, said.field) for _, _, said in described})
        records, moves = [], Counter[int]()
        for index, fault, said in described:
            was, cause = batch.skipped[index], causes[said.cause, said.field]
            moves.update({batch.causes[index]: -1})
            moves.update({cause: 1})
            same = {name: getattr(was, name) for name in ("source", "line", "fields", "key", "edits")}
            error = {"cause_id": cause, "phase": fault.phase, "field": said.field, "message": said.message}
            outcome = Outcome.OVERTAKEN if batch.ids[index] in batch.overtaken else Outcome.REFUSED
            records.append(SkippedRecord(pk=batch.ids[index], replay_outcome=outcome, **same, **error))
        SkippedRecord.save_each(records, ["cause", "phase", "field", "message", "replay_outcome"])
        SkipCause.tally(moves, into=State.OPEN)
        return [record.as_skipped() for record in records]


def chosen_by(replay: JobExecution) -> SkipQuerySet:
    first = replay
    if replay.attempt > 1:
        first = JobExecution.objects.get(instance=replay.instance_id, replay_number=replay.replay_number, attempt=1)
    return SkippedRecord.objects.filter(replay=first)


def original_checkpoint(step: StepExecution) -> Any:
    """Where the step's own reader ended, which holds what it inferred about the file."""
    return originals(step).filter(partition_number=step.partition_number).latest("id").checkpoint


def partitions_to_replay(step: StepExecution) -> list[StepExecution]:
    numbers = chosen_by(step.execution).open().filter(step__name=step.name).values("step__partition_number")
    attempts = originals(step).filter(partition_number__in=numbers).order_by("partition_number", "-id")
    kept = attempts.distinct("partition_number").values("partition_number", "partition", "partition_label", "context")
    return [StepExecution(**fields) for fields in kept]


def unpublished_steps(replay: JobExecution) -> StepQuerySet:
    """The replay's attempts at steps that have written records to a file which is not published yet."""
    names = _parts(replay).exclude(path="").values("step")
    return _steps(replay).filter(kind=StepKind.REPLAY, name__in=names)


def unpublished_records(replay: JobExecution) -> SkipQuerySet:
    names = set(unpublished_steps(replay).values_list("name", flat=True))
    return chosen_by(replay).filter(state=State.REPAIRED, step__name__in=names)


def discard_unpublished(replay: JobExecution) -> None:
    """For a replay that will never finish: drop its half-made files, and open the records in them again."""
    unpublished_records(replay).reopen(State.REPAIRED)
    unpublished_steps(replay).update(context={})
    for name in set(_parts(replay).values_list("step", flat=True)):
        transaction.on_commit(partial(storage.delete_folder, parts_folder(replay, name)), robust=True)
    _parts(replay).delete()


def _parts(replay: JobExecution) -> Any:
    return OutputPart.objects.filter(instance=replay.instance_id, replay_number=replay.replay_number)


def _steps(replay: JobExecution) -> StepQuerySet:
    return StepExecution.objects.filter(
        execution__instance=replay.instance_id, execution__replay_number=replay.replay_number
    )


def originals(step: StepExecution) -> StepQuerySet:
    """The attempts, with their partitions, at the step whose records this one replays."""
    instance = step.execution.instance_id
    return StepExecution.objects.filter(execution__instance=instance, name=step.name, kind=StepKind.CHUNKED)
