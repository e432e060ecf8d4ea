"""All that is needed of Celery beyond its documented API. tests/test_celery_internals.py notices a change."""

from typing import Any

import billiard


def is_pool_child() -> bool:
    """Whether this is a process of the prefork pool."""
    return billiard.current_process().name != "MainProcess"


def cancel_parent_death_signal() -> None:
    """Celery has asked Linux to kill a pool child when its parent goes."""
    billiard.util.set_pdeathsig(0)  # type: ignore[attr-defined]


def running_task_names() -> list[str]:
    """Those of all the pool's processes. Call it in the worker's main process."""
    from celery.worker.state import active_requests

    return [request.name for request in tuple(active_requests)]


def concurrency_of(consumer: Any) -> int:
    """`consumer` is the sender of the `worker_ready` signal."""
    return int(consumer.controller.concurrency)


def queues_of(consumer: Any) -> list[str]:
    return list(consumer.app.amqp.queues.consume_from)


def shut_down_quietly(consumer: Any) -> None:
    """On SIGTERM, do as Celery would, but without its line on standard output."""
    from celery.apps.worker import install_worker_term_handler  # type: ignore[attr-defined]

    install_worker_term_handler(consumer.controller, verbose=False)
