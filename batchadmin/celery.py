"""The project's Celery app. A message is only a hint to look at a row, so nothing here needs to be durable."""

import os
from typing import Any

from celery import Celery
from django.conf import settings

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "batchadmin.settings")


def broker_settings() -> dict[str, Any]:
    if settings.BROKER_URL:
        return {
            "broker_url": settings.BROKER_URL,
            "broker_transport_options": {"socket_connect_timeout": 2, "socket_timeout": 5},
            "worker_disable_prefetch": settings.BROKER_URL.startswith("redis"),
        }
    return {"broker_url": "pgmq://private", "broker_transport": "batchadmin.local.broker:Transport"}


app = Celery("batchadmin")
app.add_defaults(broker_settings)
app.conf.update(
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_connection_timeout=2,
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_pool_start_method="spawn",
    worker_prefetch_multiplier=1,
    worker_redirect_stdouts=False,
)
app.set_default()
app.autodiscover_tasks()
