"""Lets a monitor outside notice that no scheduler is working."""

import logging
from http.client import HTTPException
from urllib.request import urlopen

from jobs import conf
from jobs.models import Process

EVERY_SECONDS = 60

logger = logging.getLogger(__name__)


def ping(scheduler: str) -> None:
    """Only while the scheduler's main loop is reporting to the database, so that a stuck one falls silent too."""
    if Process.objects.alive().filter(name=scheduler).exists():
        try:
            urlopen(conf.heartbeat_url(), timeout=10).close()  # noqa: S310 - a system check admits only http(s)
        except (OSError, HTTPException) as error:
            logger.warning("BATCHADMIN_HEARTBEAT_URL could not be reached (%s).", getattr(error, "reason", "no answer"))
