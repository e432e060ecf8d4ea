"""Lets a step start, wait or be held, by its run's place in the job's order."""

from jobs.conflicts import Code, Held, remedies_of_hold
from jobs.definition.steps import StepKind
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.pipeline import may_update
from jobs.engine.errors import StepError, is_transient
from jobs.engine.flow import order
from jobs.engine.flow.advance import UNCLAIMED
from jobs.engine.flow.partitions import first_partition
from jobs.engine.log import logger
from jobs.models import Status


def may_start(attempt: Attempt) -> bool:
    """Return whether the step may go on. If not, it has given up its worker, and is queued again in its turn."""
    row, job, claim = attempt.row, attempt.blueprint, attempt.claim
    is_chunked = attempt.step.kind == StepKind.CHUNKED
    if row.has_turn or row.partition_number or job.independent or not (is_chunked or attempt.step.updates):
        return True
    place = order.Place.of(job, row.execution)
    with claim.transaction():
        order.lock(job.name)
        order.bring_up_to_date(job)
        ahead = place.ahead(row.name)
        is_stale = Code.STALE not in row.execution.waived and place.is_stale([row.name])
        if not (ahead or is_stale):
            claim.save(has_turn=True, ordered=row.ordered or bool(attempt.step.updates))
            return True
    if is_chunked and not _would_update(attempt):
        return True
    claim.save(ordered=True)
    if is_stale or ahead is None:
        raise Held(place.stale_conflict([row.name], remedies_of_hold(Code.STALE, row.execution)))
    logger.info("Waiting for %s, an earlier run, to get past %s.", ahead, row.name)
    with claim.transaction(), attempt.releasing():
        claim.row.move_to(Status.WAITING, waits_for=ahead.pk, **UNCLAIMED)
    return False


def _would_update(attempt: Attempt) -> bool:
    if attempt.row.ordered:
        return True
    try:
        trial = attempt.another()
        with trial.built(first_partition(trial) if attempt.step.partitions else None) as pipeline:
            updates = may_update(attempt.step, pipeline.writer)
    except StepError as problem:
        if is_transient(problem.error):
            raise
        return attempt.step.updates is not False  # It may only be buildable once its listener has run.
    return updates
