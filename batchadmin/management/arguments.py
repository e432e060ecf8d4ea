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
