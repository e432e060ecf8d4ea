"""The thread beside a running step: it renews the lease, saves the log, and ends a step that has run out of time."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, Error, connection, connections
from django.db.models.functions import Now

from jobs import conf
from jobs.db.isolation import read_committed
from jobs.db.unpooled import new_connection
from jobs.engine.claims import recovery, sessions
from jobs.engine.claims.claim import Claim, LostClaim
from jobs.engine.log import StepLog

logger = logging.getLogger(__name__)


class LeaseRenewer:
    def __init__(self, claim: Claim, log: StepLog) -> None:
        self.timeout: float | None = None
        self.claim_lost = threading.Event()
        self._claim = claim
        self._log = log
        self._began = self._renewed_at = time.monotonic()
        self._done = threading.Event()
        self._reserved = sessions.reserved()
        self._can_interrupt = threading.current_thread() is threading.main_thread()

    @contextmanager
    def renewing(self) -> Iterator[None]:
        if connection.in_atomic_block:
            # In a test that is wrapped in a transaction, another connection could not see the step.
            yield
            return
        thread = threading.Thread(target=self._keep, name="batchadmin keeper", daemon=True)
        previous = signal.signal(signal.SIGUSR2, self._interrupt) if self._can_interrupt else None
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()
            if self._can_interrupt:
                signal.signal(signal.SIGUSR2, previous)

    def _keep(self) -> None:
        connections[DEFAULT_DB_ALIAS] = self._reserved or new_connection()
        while not self._done.wait(self._interval()):
            try:
                self._tick()
            except Error as error:
                logger.warning("The lease of %s could not be renewed: %s", self._claim.step, error)
                connection.close()
                silence = time.monotonic() - self._renewed_at
                # By now an operator may have been told that it is lost, and have restarted it.
                if silence > conf.lease().total_seconds() and not self._claim.step.exactly_once:
                    self._give_up()
        if not self._reserved:
            connection.close()

    def _interval(self) -> float:
        return min(1.0, conf.lease().total_seconds() / 4, self.timeout / 4 if self.timeout else 1.0)

    @read_committed()
    def _tick(self) -> None:
        claim = self._claim
        self._save_log()
        if self.timeout and time.monotonic() - self._began > self.timeout and not claim.releasing:
            recovery.time_out(claim.step, claim.token, self.timeout)
        if claim.row.update(lease_expires_at=Now() + conf.lease(), **claim.uncommitted_progress):
            self._renewed_at = time.monotonic()
            claim.request = claim.row.values_list("request", flat=True).first() or claim.request
        else:
            self._give_up()

    def _save_log(self) -> None:
        """Trouble with the log must not cost the step its lease."""
        try:
            self._log.save()
        except Error as error:
            logger.warning("The log of %s could not be saved yet: %s", self._claim.step, type(error).__name__)
            if not connection.is_usable():
                connection.close()

    def _give_up(self) -> None:
        if self._claim.releasing:
            return
        self.claim_lost.set()
        if self._can_interrupt:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _interrupt(self, *_: object) -> None:
        """Free the worker from code that is stuck, or that would go on having effects, in a step that it has lost."""
        if self.claim_lost.is_set() and not self._done.is_set():
            raise LostClaim
