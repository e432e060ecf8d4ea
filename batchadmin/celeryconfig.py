"""Celery's settings. A message is only a hint to look at a row, so losing one loses nothing."""

from django.conf import settings

broker_url = settings.BROKER_URL or "pgmq://private"
if not settings.BROKER_URL:
    broker_transport = "batchadmin.local.broker:Transport"
elif settings.BROKER_URL.startswith("redis"):
    broker_transport_options = {"socket_connect_timeout": 2, "socket_timeout": 5}
    worker_disable_prefetch = True
# RabbitMQ closes the channel of a busy worker that has held its next message for 30 minutes. Celery would then exit.
broker_channel_error_retry = True
broker_connection_max_retries = None
broker_connection_retry_on_startup = True
broker_connection_timeout = 2

imports = ["batchadmin.celery"]  # for the signal receivers, which a spawned pool child does not inherit

task_ignore_result = True
# One retry replaces a stale connection. Beyond that the scheduler sends again, so a launch need not wait.
task_publish_retry_policy = {"max_retries": 1, "interval_start": 0, "interval_step": 0}

worker_cancel_long_running_tasks_on_connection_loss = True  # Affects no step: it is for late acknowledgements.
worker_enable_prefetch_count_reduction = False
worker_enable_remote_control = False
worker_lost_wait = 1.0  # A killed child holds its place this long, for a result that nobody reads.
worker_pool_start_method = "spawn"
worker_prefetch_multiplier = 1
worker_proc_alive_timeout = 60  # A spawned child imports every job, which on a busy machine takes a while.
worker_redirect_stdouts = False
