"""`job run`, `restart`, `stop` and `abandon`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from jobs.definition.errors import place
from jobs.management.subcommands.following import add_following_options, keeping_stdout_clean, runs_here, see_through
from jobs.management.subcommands.remedies import add_override_option, add_waive_option, conflict_lines
from jobs.management.subcommands.terminal import DONE, UNFINISHED, Subcommands, Terminal, values_from
from jobs.models import JobExecution
from jobs.operations import control
from jobs.operations.dry_run import DryRun, dry_run
from jobs.operations.launch import launch
from jobs.operations.refusals import BadParameters, Refusal
from jobs.operations.reports import records, report
from jobs.operations.restart import restart

PAIRS_HELP = "a parameter, or a file's read option such as source.encoding=cp1252"
ENV_HELP = "take a value from the environment, which keeps a secret out of `ps` and the shell's history"
BAD_RECORDS_SHOWN = 20


def register(subcommands: Subcommands) -> None:
    parser = subcommands.add("run", run)
    parser.add_argument("name", help="the job; `job list` shows them")
    _add_values(parser)
    parser.add_argument("--new", action="store_true", help="make a new instance, even if this one has run")
    parser.add_argument("--dry-run", action="store_true", help="try the start of each file, and roll back")
    _add_choices(parser)
    add_following_options(parser)

    parser = subcommands.add("restart", restart_execution, takes_id=True)
    _add_values(parser)
    parser.add_argument("--new", action="store_true", help="make a new instance with the same parameters instead")
    parser.add_argument("--skip-limit", type=int, metavar="N", help="allow this many skips in all")
    _add_choices(parser)
    add_override_option(parser)
    add_following_options(parser)

    parser = subcommands.add("stop", stop, takes_id=True)
    parser.add_argument("--force", action="store_true", help="fence off a step that does not stop by itself")

    parser = subcommands.add("abandon", abandon, takes_id=True)
    parser.add_argument("--note", default="", help="why, for the audit trail")


def run(terminal: Terminal, options: Namespace) -> int:
    """Run a job in this process, or restart it if it failed with these parameters."""
    values = _values(options)
    if options.dry_run:
        return _dry_run(terminal, options.name, values)
    with keeping_stdout_clean(terminal):
        execution = launch(
            terminal.actor, options.name, values, new=options.new, inline=runs_here(options), **_choices(options)
        )
    if execution.attempt > 1:
        terminal.note(f"This was left unfinished before, so {execution} restarts it.")
    return see_through(terminal, execution, options)


def restart_execution(terminal: Terminal, options: Namespace) -> int:
    """Go on with a failed or stopped execution from its last committed chunk."""
    actor, values, inline = terminal.actor, _values(options), runs_here(options)
    last = actor.execution(options.id)
    if options.new and (options.override or options.skip_limit is not None):
        raise Refusal("--skip-limit and --override are for a restart, and --new makes a new instance. Choose one.")
    with keeping_stdout_clean(terminal):
        if options.new:
            execution = launch(actor, last.job_name, values, like=last, new=True, inline=inline, **_choices(options))
        else:
            limit = options.skip_limit
            execution = restart(
                actor, last, values, skip_limit=limit, override=options.override, inline=inline, **_choices(options)
            )
    return see_through(terminal, execution, options)


def stop(terminal: Terminal, options: Namespace) -> int:
    """Ask an execution to stop at the end of its chunk."""
    execution = terminal.actor.execution(options.id)
    control.stop(terminal.actor, execution, force=options.force)
    return _confirm(terminal, execution)


def abandon(terminal: Terminal, options: Namespace) -> int:
    """Give up on a failed or stopped execution. What it committed stays."""
    execution = terminal.actor.execution(options.id)
    control.abandon(terminal.actor, execution, options.note)
    return _confirm(terminal, execution)


def _add_values(parser: ArgumentParser) -> None:
    parser.add_argument("pairs", nargs="*", default=[], metavar="key=value", help=PAIRS_HELP)
    parser.add_argument("--env", action="append", default=[], metavar="key=VARIABLE", help=ENV_HELP)


def _add_choices(parser: ArgumentParser) -> None:
    add_waive_option(parser)
    parser.add_argument(
        "--rerun-later", action="store_true", help="if later runs have updated the same rows, run them again after it"
    )


def _choices(options: Namespace) -> dict[str, Any]:
    return {"waive": options.waive, "rerun_later": options.rerun_later}


def _values(options: Namespace) -> dict[str, Any]:
    values = values_from(options.pairs)
    for pair in options.env:
        name, _, variable = pair.partition("=")
        if variable not in os.environ:
            # Nothing is quoted, since it may be the secret itself.
            raise BadParameters({"": "--env names a variable that is not set. Export it, and give key=VARIABLE."})
        values[name] = os.environ[variable]
    return values


def _confirm(terminal: Terminal, execution: JobExecution) -> int:
    outcome = report(terminal.actor, execution)
    terminal.show(outcome.document(), [f"{execution} {execution.status}", outcome.headline])
    return DONE


def _dry_run(terminal: Terminal, name: str, values: dict[str, Any]) -> int:
    with keeping_stdout_clean(terminal):
        outcome = dry_run(terminal.actor, name, values)
    terminal.show(outcome.document(name), _dry_run_lines(outcome))
    return UNFINISHED if outcome.would_stop else DONE


def _dry_run_lines(outcome: DryRun) -> Iterator[str]:
    counts = outcome.counts
    yield (
        f"Dry run of {outcome.step.name}: of {records(counts.read)}, {counts.written:,} would be written, "
        f"{counts.filtered:,} filtered, and {counts.skipped:,} are bad. {outcome.extent}"
    )
    yield from (f"  {place(bad.source, bad.line)}: {bad.message}" for bad in outcome.bad[:BAD_RECORDS_SHOWN])
    yield from outcome.verdicts()
    if outcome.failure:
        yield str(outcome.failure)
    for conflict in (*outcome.refusals, *outcome.holds):
        yield from conflict_lines(conflict)
