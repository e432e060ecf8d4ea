"""Tells workers about queued steps. A message holds only an id, so losing or doubling one does no harm."""

import logging
from functools import partial

from django.db import transaction
from django.db.models.functions import Now

from jobs.models import Status, StepExecution
from jobs.models.steps import StepQuerySet

TASK = "jobs.run_step"

logger = logging.getLogger(__name__)


def announce(steps: StepQuerySet) -> None:
    """Send a message for each of these steps that is queued, once the transaction has committed."""
    queued = list(steps.filter(status=Status.QUEUED, execution__inline=False).values_list("id", "queue"))
    if queued:
        StepExecution.objects.filter(pk__in=[pk for pk, _ in queued]).update(sent_at=Now())
        transaction.on_commit(partial(_send, sorted(queued)))


def _send(steps: list[tuple[int, str]]) -> None:
    # `job run` sends nothing, and should not wait for this import.
    from celery import current_app

    try:
        for step_id, queue in steps:
            current_app.send_task(TASK, [step_id], queue=queue or None, ignore_result=True, serializer="json")
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own
        logger.warning("The broker did not take a message (%s). The scheduler will send it again.", error)
