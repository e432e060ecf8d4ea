"""Celery's settings. A message is only a hint to look at a row, so losing one loses nothing."""

from django.conf import settings

broker_url = settings.BROKER_URL or "pgmq://private"
if not settings.BROKER_URL:
    broker_transport = "batchadmin.local.broker:Transport"
elif settings.BROKER_URL.startswith("redis"):
    broker_transport_options = {"socket_connect_timeout": 2, "socket_timeout": 5}
# RabbitMQ closes the channel of a slot whose step has run for 30 minutes. Celery would then exit.
broker_channel_error_retry = True
broker_connection_max_retries = None
broker_connection_retry_on_startup = True
broker_connection_timeout = 2
broker_heartbeat = 0  # A slot could send none while it runs a step.

CELERY_DB_REUSE_MAX = 10**12  # Celery would close the connections after each task. A slot looks after them itself.

task_ignore_result = True
# One retry replaces a stale connection. Beyond that the scheduler sends again, so a launch need not wait.
task_publish_retry_policy = {"max_retries": 1, "interval_start": 0, "interval_step": 0}

worker_cancel_long_running_tasks_on_connection_loss = True  # Affects no step: it is for late acknowledgements.
worker_enable_prefetch_count_reduction = False
worker_enable_remote_control = False
worker_prefetch_multiplier = 1
worker_redirect_stdouts = False
