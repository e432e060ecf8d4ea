"""Options that several commands share."""

import os
from argparse import ArgumentParser, ArgumentTypeError


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def add_port(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="The console's port; 0 picks a free one. Default: 8000.")


def add_concurrency(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--concurrency",
        type=count,
        default=min(max(os.cpu_count() or 1, 2), 8),
        help="How many steps the worker runs at once. Default: one per core, from 2 to 8.",
    )


def add_queues(parser: ArgumentParser) -> None:
    from batchadmin.celery import app

    default = app.conf.task_default_queue
    parser.add_argument(
        "--queues",
        type=lambda text: [queue.strip() for queue in text.split(",") if queue.strip()] or [default],
        default=default,
        help='Comma-separated queues to serve. Default: "%(default)s", which has the steps that name none.',
    )
