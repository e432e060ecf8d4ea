"""The chunk loop: read, process, write, commit."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace

from django.db import connection

from jobs.db.transactions import refuse_swallowed_error, track_cursors
from jobs.definition.steps import StepKind
from jobs.engine import columns, readings
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import continuity
from jobs.engine.chunks.accounts import Accounts
from jobs.engine.chunks.chunk import ChunkWork
from jobs.engine.chunks.feed import Feed
from jobs.engine.chunks.key_lists import StoredKeyLists
from jobs.engine.chunks.pace import Pace
from jobs.engine.chunks.pipeline import OpenPipeline, build_pipeline, may_update, start
from jobs.engine.chunks.processing import Processing
from jobs.engine.chunks.receipts import StoredReceipts
from jobs.engine.chunks.threads import ThreadedProcessing
from jobs.engine.chunks.writing import Writing
from jobs.engine.errors import StepError, describe, during
from jobs.engine.replay.records import ReplayAccounts, ReplayReader, original_checkpoint
from jobs.engine.retries import Retries
from jobs.models import Phase


def run_chunks(attempt: Attempt, retries: Retries, before_commit: Callable[[], None]) -> None:
    claim, step = attempt.claim, attempt.step
    per_chunk_transaction: Callable[[], AbstractContextManager[None]] = (
        nullcontext if step.atomic else claim.transaction
    )
    with ExitStack() as stack:
        key_lists = StoredKeyLists(attempt.row)
        pipeline, accounts = _open(attempt, retries, key_lists, stack)
        feed, pace = Feed(pipeline.reader), Pace(step, attempt.row)
        work = _build_chunk_work(attempt, pipeline, feed, retries, stack)
        stack.enter_context(_quiet_collector())
        if step.atomic:
            stack.enter_context(_one_transaction(attempt, pipeline))

        while True:
            claim.heed_requests()
            began = time.perf_counter()
            feed.prepare(pace.size)
            # A transaction begins with its first statement, so a slow processor that has none holds none open.
            with during(Phase.WRITE), per_chunk_transaction():
                batch = feed.take(pace.size)
                if batch is None:
                    break
                faults = retries.chunk = accounts.begin_chunk(batch)
                result = work.run(faults)
                if work.processing and work.processing.used_database and attempt.row.ordered and not step.atomic:
                    attempt.declare(looks_up=True)
                accounts.save_chunk(result)
                refuse_swallowed_error(connection)
                before_commit()
            retries.chunk = None
            if not step.atomic:
                pipeline.after_commit()
            if work.processing:
                pace.note_subtransactions(len(batch.records), work.processing.subtransactions)
            claim.pause(pace.after_chunk(batch.records, time.perf_counter() - began))

        with during(Phase.FINISH), per_chunk_transaction():
            accounts.check_written_count()
            pipeline.writer.finish()
            key_lists.clear()
            attempt.complete(**accounts.close_step())


@contextmanager
def _one_transaction(attempt: Attempt, pipeline: OpenPipeline) -> Iterator[None]:
    with during(Phase.FINISH), attempt.claim.transaction():
        yield
    try:
        pipeline.after_commit()
    except StepError as problem:
        said, lead = describe(problem.error), "The step has completed, but after_commit() failed."
        attempt.log.report(logging.WARNING, in_full=f"{lead} {said.message}", in_brief=lead)
        attempt.log.save()


def _open(
    attempt: Attempt, retries: Retries, key_lists: StoredKeyLists, stack: ExitStack
) -> tuple[OpenPipeline, Accounts]:
    row, step = attempt.row, attempt.step
    receipts = stack.enter_context(closing(StoredReceipts(row.execution.instance_id, attempt.redact)))
    context = replace(attempt.open_context, receipts=receipts, key_lists=key_lists, may_skip=retries.may_skip)
    replays = row.kind == StepKind.REPLAY
    attempt.runtime.outputs.forget_names()
    track_cursors()
    pipeline = stack.enter_context(build_pipeline(attempt.job, step))
    spec = continuity.bind(attempt, pipeline)
    start(pipeline, step, context, attempt.redact.unsealed(original_checkpoint(row) if replays else row.checkpoint))
    if not replays:
        readings.begin(attempt, pipeline.reader)
        columns.check(attempt, pipeline)
    writer = pipeline.writer
    attempt.declare(
        spec=spec,
        exactly_once=step.exactly_once or (writer.transactional and not step.side_effects),
        appends=writer.appends or (step.updates is False and writer.may_update and not writer.updates),
        updates=bool(writer.updates or writer.deletes or step.updates),
        ordered=may_update(step, writer),
        looks_up=row.looks_up or step.threads > 1,  # What its threads do with the database is not seen.
    )
    attempt.runtime.outputs.is_under_way = True
    if replays:
        pipeline.reader = ReplayReader(pipeline.reader, row)
        pipeline.reader.open(row.checkpoint, context)
        return pipeline, ReplayAccounts(attempt, pipeline, receipts)
    return pipeline, Accounts(attempt, pipeline, receipts)


def _build_chunk_work(
    attempt: Attempt, pipeline: OpenPipeline, feed: Feed, retries: Retries, stack: ExitStack
) -> ChunkWork:
    row, step = attempt.row, attempt.step
    processing: Processing | None = None
    if pipeline.processor and step.threads > 1:
        processing = stack.enter_context(closing(ThreadedProcessing(pipeline.processor, step.retry, step.threads)))
    elif pipeline.processor:
        processing = Processing(pipeline.processor, step.retry)
    # In an all-or-nothing step, a record may refer to one in a later chunk.
    check_constraints = not step.atomic or step.skip is not None
    writing = Writing(pipeline.writer, retries.will_retry, attempt.runtime.undoing, check_constraints=check_constraints)
    key_prefix = f"{row.execution.instance.key}:{row.name}:{row.partition_number}:"
    return ChunkWork(feed, processing, writing, key_prefix)


@contextmanager
def _quiet_collector() -> Iterator[None]:
    """A chunk's records die young, and by reference count. Collecting after each 700 objects only rescans them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 100_000), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
