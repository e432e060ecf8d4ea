"""The Celery app that workers run."""

import os
from typing import Any

from celery import Celery, signals
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "batchadmin.settings")


app = Celery("batchadmin")
app.config_from_object("batchadmin.celeryconfig")
app.set_default()
app.autodiscover_tasks()


def load_transport() -> None:
    """Import the broker's client now, so that a wrong URL shows at start and the first message is not slow."""
    try:
        app.connection_for_write().get_transport_cls()
    except (ImportError, KeyError) as error:
        raise ImproperlyConfigured(f"BROKER_URL names no broker that Celery can use here: {error}") from error


@signals.setup_logging.connect
def keep_djangos_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


@signals.task_postrun.connect
def close_connections(sender: Any, **_: Any) -> None:
    """A step wipes its session, and keeps it for the next. A project's own tasks do not."""
    if sender.name != "jobs.run_step":
        connections.close_all()
