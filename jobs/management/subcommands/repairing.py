"""`job skips` and `replay`."""

import shutil
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.conf import settings

from jobs.management.subcommands.following import add_following_options, keeping_stdout_clean, runs_here, see_through
from jobs.management.subcommands.remedies import add_override_option, add_waive_option
from jobs.management.subcommands.terminal import DONE, Subcommands, Terminal
from jobs.models import JobExecution
from jobs.operations.refusals import Refusal
from jobs.repair.corrections import replay_corrections
from jobs.repair.rejects import rejects_csv
from jobs.repair.rejects_workbook import rejects_workbook
from jobs.repair.replay import replay
from jobs.repair.selection import Selection, State


def register(subcommands: Subcommands) -> None:
    parser = subcommands.add("skips", skips, takes_id=True, has_json=False)
    parser.add_argument("--step", default="", help="only this step's")
    parser.add_argument("--state", choices=State.values, default=State.OPEN, help="open by default")
    parser.add_argument(
        "--format", choices=["csv", "xlsx"], default="csv", help="csv by default; a spreadsheet leaves xlsx alone"
    )

    parser = subcommands.add("replay", replay_records, takes_id=True)
    parser.add_argument("file", nargs="?", help="what `job skips` printed, corrected; - for standard input")
    parser.add_argument(
        "--verbatim", action="store_true", help="take even cells that look reformatted by a spreadsheet"
    )
    add_waive_option(parser)
    add_override_option(parser)
    add_following_options(parser)


def skips(terminal: Terminal, options: Namespace) -> int:
    """Print the skipped records as CSV or as a workbook, to be corrected and given to `job replay`."""
    selection = Selection(terminal.actor.execution(options.id), options.state, options.step)
    (_print_workbook if options.format == "xlsx" else _print_csv)(terminal, selection)
    terminal.stdout.flush()
    if not selection.count():
        terminal.note(
            f"{selection.execution} has no {options.state} skipped records{options.step and ' in that step'}."
        )
    return DONE


def _print_csv(terminal: Terminal, selection: Selection) -> None:
    for piece in rejects_csv(terminal.actor, selection):
        # A record's text must not be able to steer the terminal, but a file has to get every byte.
        if terminal.stdout.isatty():
            terminal.show(None, piece.decode("utf-8-sig").splitlines())
        else:
            terminal.stdout.buffer.write(piece)


def _print_workbook(terminal: Terminal, selection: Selection) -> None:
    if terminal.stdout.isatty():
        raise Refusal('A terminal cannot show a workbook. Send it to a file: add "> rejects.xlsx" to the command.')
    with rejects_workbook(terminal.actor, selection) as file:
        shutil.copyfileobj(file, terminal.stdout.buffer)


def replay_records(terminal: Terminal, options: Namespace) -> int:
    """Replay the records in a corrected file or, without one, all that are open."""
    execution = terminal.actor.execution(options.id)
    how = {"waive": options.waive, "override": options.override, "inline": runs_here(options)}
    with keeping_stdout_clean(terminal):
        if options.file:
            made = _replay_file(terminal, execution, options, how)
        else:
            made = replay(terminal.actor, Selection(execution), **how)
    return see_through(terminal, made, options)


def _replay_file(terminal: Terminal, execution: JobExecution, options: Namespace, how: dict[str, Any]) -> JobExecution:
    name = "standard input" if options.file == "-" else options.file
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if options.file == "-" else stack.enter_context(Path(options.file).open("rb"))
        except OSError as error:
            raise Refusal(f"{name} cannot be read: {error.strerror}.", code="bad_file") from None
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        corrections, made = replay_corrections(terminal.actor, execution, file, name, verbatim=options.verbatim, **how)
    for line in (corrections.summary, *corrections.warnings):
        terminal.note(line)
    return made
