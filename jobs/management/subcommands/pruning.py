"""`job prune`."""

from argparse import ArgumentTypeError, Namespace
from dataclasses import asdict
from datetime import timedelta

from jobs import conf
from jobs.management.subcommands.terminal import DONE, Subcommands, Terminal
from jobs.operations import retention

NO_PERIOD = "No period is set, so all history is kept. Set BATCHADMIN_RETENTION_DAYS, or give --days."


def register(subcommands: Subcommands) -> None:
    parser = subcommands.add("prune", prune)
    parser.add_argument("--days", type=days, help="what to keep; BATCHADMIN_RETENTION_DAYS by default")
    parser.add_argument("--dry-run", action="store_true", help="only count the executions that would go")


def prune(terminal: Terminal, options: Namespace) -> int:
    """Remove old executions, and the files that nothing needs."""
    period = options.days or conf.retention()
    if period is None:
        terminal.note(NO_PERIOD)
    if options.dry_run:
        count = retention.count_prunable(period) if period else 0
        terminal.show({"executions": count}, [f"{count:,} execution{'s' * (count != 1)} would be pruned."])
    else:
        pruned = retention.prune(terminal.actor, period)
        terminal.show(asdict(pruned), [f"Pruned {pruned}."])
    return DONE


def days(text: str) -> timedelta:
    if not (text.isdecimal() and 1 <= int(text) <= conf.MOST_DAYS):
        raise ArgumentTypeError(f'"{text}" is not a whole number of days from 1 to {conf.MOST_DAYS:,}.')
    return timedelta(days=int(text))
