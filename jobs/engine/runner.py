"""Runs one queued step to its end, whichever end that is."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django.db import connection
from django.utils import timezone

from jobs.definition import registry
from jobs.definition.steps import StepKind
from jobs.engine import columns, expectations
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.loop import run_chunks
from jobs.engine.claims.claim import Claim, Interrupted, LostClaim
from jobs.engine.claims.lease_renewer import LeaseRenewer
from jobs.engine.claims.sessions import reset_sessions
from jobs.engine.errors import StepError, during
from jobs.engine.failures import failure_of
from jobs.engine.flow import partitions, turns
from jobs.engine.flow.advance import requeue
from jobs.engine.log import StepLog, logger
from jobs.engine.replay.overtaking import note_overtaken
from jobs.engine.retries import Retries, retry_in_transaction
from jobs.engine.tasklets import run_tasklet
from jobs.models import ChunkEntry, Failure, JobExecution, Phase, Status
from jobs.parameters import arguments
from jobs.parameters.secrets import Redactor


def run_step(
    step_id: int,
    worker: str,
    drain: threading.Event | None = None,
    before_commit: Callable[[], None] = lambda: None,
) -> None:
    """Claim the step and run it. Once `drain` is set, it ends its chunk and is queued again."""
    claim = Claim.take(step_id, worker, drain or threading.Event())
    if claim is None:
        return
    try:
        Runner(claim, before_commit).run()
    except LostClaim:
        logging.getLogger(__name__).warning(
            "%s, step %s, was taken from this worker.", claim.step.execution, claim.step
        )
        if not connection.in_atomic_block:
            connection.close()
    finally:
        reset_sessions()


def _redactor(execution: JobExecution) -> Redactor:
    job = None
    with suppress(Exception):  # The step meets the same error, and fails with it.
        job = registry.find(execution.job_name)
    return arguments.redactor(execution.parameters, job)


class Runner:
    def __init__(self, claim: Claim, before_commit: Callable[[], None]) -> None:
        self._claim = claim
        self._before_commit = before_commit
        self._redact = _redactor(claim.step.execution)
        self._log = StepLog(claim.step, self._redact)
        self._lease_renewer = LeaseRenewer(claim, self._log)
        self._retries = Retries(claim)
        self._attempt = Attempt(claim, self._log, self._redact)

    def run(self) -> None:
        with self._lease_renewer.renewing(), self._log.capture():
            try:
                while not self._try():
                    pass
            except Interrupted:
                if self._claim.is_draining and not self._claim.step.execution.inline:
                    logger.info(
                        "The worker %s is shutting down. The next one goes on from here.", self._claim.step.worker
                    )
                retry_in_transaction(self._claim, self._hand_back)

    def _try(self) -> bool:
        """Return whether the step has ended, or else is to be tried again from its checkpoint."""
        try:
            with during(Phase.START):
                self._work()
        except StepError as error:
            problem = error
        else:
            return True
        listener_notified = self._attempt.listener_notified
        self._reload()
        failure = self._failure_of(problem)
        wait = None if failure.conflict else self._retries.wait_after(problem)
        retry_in_transaction(self._claim, partial(self._note_rollback, failure, retried=wait is not None))
        self._retries.chunk = None
        if wait is None:
            if self._claim.step.execution.inline:  # The command prints it, and need not do so twice.
                self._log.add(logging.ERROR, str(failure))
            else:
                self._log.report(logging.ERROR, in_full=str(failure), in_brief=f"{failure.cause}. It has failed.")
            self._fail(failure, tell_listener=not listener_notified)
            return True
        again = f"Trying again in {wait:.3g} s."
        self._log.report(logging.WARNING, in_full=f"{failure.message} {again}", in_brief=f"{failure.cause}. {again}")
        self._claim.pause(wait)
        return False

    def _work(self) -> None:
        attempt = self._attempt
        row, step = attempt.row, attempt.step
        self._lease_renewer.timeout, self._retries.policy = step.timeout, step.retry
        with timezone.override(attempt.blueprint.time_zone):
            expectations.check_ahead(attempt)
            columns.check_ahead(attempt)
            if not (row.fanned_out or turns.may_start(attempt)):
                return
            if attempt.has_listeners and not row.fanned_out and (before_step := attempt.listener("before_step")):
                before_step(row.name)
            expectations.check(attempt)
            note_overtaken(attempt)
            if row.fanned_out and row.partitions_done < (row.partition_count or 0):
                self._fail(None, tell_listener=True)
            elif row.fanned_out:
                partitions.join(attempt)
            elif row.kind not in (StepKind.CHUNKED, StepKind.REPLAY):
                run_tasklet(attempt, self._lease_renewer.claim_lost)
            elif row.execution.graph.vertices[row.name].partitioned and not row.partition_number:
                partitions.fan_out(attempt)
            else:
                run_chunks(attempt, self._retries, self._before_commit)

    def _failure_of(self, problem: StepError) -> Failure:
        row = self._claim.step
        return failure_of(problem, self._redact, row.execution.job_name, row.name)

    def _reload(self) -> None:
        retry_in_transaction(self._claim, self._claim.reload)
        self._attempt = Attempt(self._claim, self._log, self._redact)

    def _note_rollback(self, failure: Failure, *, retried: bool) -> None:
        row, chunk = self._claim.step, self._retries.chunk
        # A commit may have gone through although its answer was lost.
        rolled_back = chunk is not None and chunk.position >= row.read
        if chunk and rolled_back:
            ChunkEntry.objects.create(
                step=row,
                number=row.chunks + 1,
                outcome=ChunkEntry.Outcome.ROLLED_BACK,
                source=chunk.batch.source,
                first_line=chunk.line(0),
                last_line=chunk.line(len(chunk.batch.records) - 1),
                cause=failure.cause,
            )
        self._claim.save(rollbacks=row.rollbacks + rolled_back, retries=row.retries + retried)

    def _fail(self, failure: Failure | None, *, tell_listener: bool) -> None:
        """With no `failure`, the step fails because of its partitions, which have their own."""
        attempt, row = self._attempt, self._claim.step
        changes = {}
        if tell_listener:
            try:
                with self._claim.transaction():
                    attempt.runtime.exit_code = ""
                    reason = failure or Failure.objects.filter(step__parent=row).order_by("id").first()
                    attempt.tell_listener(Status.FAILED, str(reason))
                    changes = {"context": attempt.runtime.state()["context"], "exit_code": attempt.runtime.exit_code}
            except Exception as error:  # noqa: BLE001 - the step's own failure is the one to report
                if isinstance(error, StepError):
                    second, too = self._failure_of(error), "after_step failed too."
                    self._log.report(logging.ERROR, in_full=f"{too}\n{second.traceback}", in_brief=too)

        retry_in_transaction(self._claim, partial(attempt.fail, failure, **changes))

    def _hand_back(self) -> None:
        """Queue the step again. If its execution is stopping, that stops it."""
        attempt, changes = self._attempt, {}
        if attempt.row.kind == StepKind.TASKLET and not attempt.step.atomic:
            attempt.runtime.outputs.save()
            changes = attempt.runtime.state()
        with attempt.releasing():
            requeue(self._claim.row, **changes)
