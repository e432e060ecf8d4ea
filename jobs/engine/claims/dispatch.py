"""Tells workers about queued steps. A message holds only an id, so losing or doubling one does no harm."""

import logging
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.db.models.functions import Now

from jobs.db.isolation import read_committed
from jobs.models import Process, Status, StepExecution
from jobs.models.steps import StepQuerySet

TASK = "jobs.run_step"
MOST_RESENT = 200
RESEND_ANYWAY_AFTER = timedelta(minutes=10)

logger = logging.getLogger(__name__)


@read_committed()
def announce(steps: StepQuerySet) -> None:
    """Send a message for each of these steps that is queued, once the transaction has committed."""
    queued = list(steps.filter(status=Status.QUEUED, execution__inline=False).values_list("id", "queue"))
    if queued:
        StepExecution.objects.filter(pk__in=[pk for pk, _ in queued]).update(sent_at=Now())
        transaction.on_commit(partial(_send, sorted(queued)))


def announce_first(queues: list[str]) -> None:
    """Send messages again for the steps that have waited longest in these queues."""
    queued = StepExecution.objects.filter(status=Status.QUEUED, execution__inline=False, queue__in=queues)
    announce(StepExecution.objects.filter(pk__in=queued.order_by("sent_at", "id")[:MOST_RESENT]))


def as_stored(queues: list[str]) -> list[str]:
    """Celery's names for some queues, with "" for the default one, as a step that names none is stored."""
    from celery import current_app

    return [*queues, ""] if current_app.conf.task_default_queue in queues else queues


class Resender:
    """Makes up for messages that were lost, or that wait behind a busy worker while another idles.

    A long queue that is moving needs no help. The sign of trouble is a worker that has a free slot in two rounds
    running, while the same step stays first in its line.
    """

    def __init__(self) -> None:
        self._first_in_line: dict[str, int] = {}

    def __call__(self) -> None:
        queued = StepExecution.objects.filter(status=Status.QUEUED, execution__inline=False).order_by("sent_at", "id")
        ids = queued.values_list("id", flat=True)
        busy = Counter(
            StepExecution.objects.live().filter(lease_expires_at__gte=Now()).values_list("worker", flat=True)
        )
        chosen = set(ids.filter(sent_at__lt=Now() - RESEND_ANYWAY_AFTER)[:10])
        before, self._first_in_line = self._first_in_line, {}
        for worker in Process.objects.alive().filter(kind=Process.Kind.WORKER, draining=False):
            if worker.slots > busy[worker.name] and (line := list(ids.filter(queue__in=worker.queues)[:MOST_RESENT])):
                if before.get(worker.name) == line[0]:
                    chosen.update(line)
                else:
                    self._first_in_line[worker.name] = line[0]
        if chosen:
            announce(StepExecution.objects.filter(pk__in=chosen))


def load_sender() -> None:
    """Load Celery and its broker's client now, so that a new process's first step need not wait for that."""
    from celery import current_app

    with suppress(Exception):  # Sending meets the same error, and reports it.
        _ = current_app.producer_pool
        current_app.connection_for_write().get_transport_cls()


def _send(steps: list[tuple[int, str]]) -> None:
    # `job run` sends nothing, and should not wait for this import.
    from celery import current_app

    try:
        for step_id, queue in steps:
            current_app.send_task(TASK, [step_id], queue=queue or None, ignore_result=True, serializer="json")
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own
        logger.warning("The broker did not take a message (%s). The scheduler will send it again.", error)
