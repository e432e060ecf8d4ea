"""Sees an execution through to its end, in this process or on the workers, with a progress bar."""

import os
import signal
import sys
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

from django.db import Error, connection

from jobs import conf
from jobs.db.unpooled import unpooled
from jobs.definition.steps import StepKind
from jobs.management.subcommands.summary import summary_lines
from jobs.management.subcommands.terminal import DONE, UNFINISHED, Terminal
from jobs.models import JobExecution, Process, Status
from jobs.operations import control
from jobs.operations.inline import awaited_by, follower_of, is_pending, run_here
from jobs.operations.refusals import Refusal
from jobs.operations.reports import report
from jobs.operations.starting import prepare_to_queue

POLL_SECONDS = 0.1


def add_following_options(parser: ArgumentParser) -> None:
    parser.add_argument("--queue", action="store_true", help="hand it to the workers, and follow it")
    parser.add_argument("--detach", action="store_true", help="hand it to the workers, and return at once")


def runs_here(options: Namespace) -> bool:
    """If not, get ready to tell the workers. Call it before the execution is made."""
    if options.queue or options.detach:
        prepare_to_queue()
        return False
    return True


def see_through(terminal: Terminal, execution: JobExecution, options: Namespace) -> int:
    """Run or follow an execution that was just made, print how it ended, and return the exit code."""
    if not execution.inline and not Process.objects.alive().filter(kind=Process.Kind.WORKER).exists():
        command = conf.command_for("worker")
        terminal.note(f"No worker is running, so {execution} will wait for one. Start one with `{command}`.")
    is_done = _see_one_through(terminal, execution, options)
    outcome = report(terminal.actor, execution)
    last = execution
    while not options.detach and (follower := follower_of(last)):
        if last.status == Status.STOPPED:  # Whoever stopped that one would not have the next go on.
            control.stop(terminal.actor, follower)
        is_done &= _see_one_through(terminal, follower, options)
        terminal.note(f"{follower} followed it. {report(terminal.actor, follower).headline}")
        last = follower
    terminal.show(outcome.document(), summary_lines(outcome))
    return DONE if is_done else UNFINISHED


def _see_one_through(terminal: Terminal, execution: JobExecution, options: Namespace) -> bool:
    if not options.detach:
        with _progress_bar(terminal, execution):
            (_run if execution.inline else _follow)(terminal, execution)
    execution.refresh_from_db()
    return execution.status == Status.COMPLETED or (options.detach and execution.is_live)


@contextmanager
def keeping_stdout_clean(terminal: Terminal) -> Iterator[None]:
    """With --json, whatever a job or its subprocesses print goes to standard error."""
    with ExitStack() as stack:
        if terminal.as_json:
            sys.stdout.flush()
            real_stdout = os.dup(1)
            stack.callback(os.close, real_stdout)
            stack.callback(os.dup2, real_stdout, 1)
            os.dup2(2, 1)
            stack.enter_context(redirect_stdout(sys.stderr))
        yield


def _run(terminal: Terminal, execution: JobExecution) -> None:
    drain = threading.Event()
    with keeping_stdout_clean(terminal):
        try:
            with _draining_on_signals(terminal, drain):
                _run_in_turn(terminal, execution, drain)
                if drain.is_set():
                    with suppress(Refusal):  # It had just ended.
                        control.stop(terminal.actor, execution)
                    run_here(execution, threading.Event())  # The job's own listener may still be due.
        except KeyboardInterrupt:
            connection.close()
            with suppress(Refusal):
                control.stop(terminal.actor, execution, force=True)


def _run_in_turn(terminal: Terminal, execution: JobExecution, drain: threading.Event) -> None:
    told = None
    run_here(execution, drain)
    while not drain.is_set() and is_pending(execution):
        if (awaited := awaited_by(execution)) and awaited != told:
            terminal.note(f"{execution} waits for #{awaited}, an earlier run. Ctrl-C stops it.")
            told = awaited
        drain.wait(POLL_SECONDS)
        run_here(execution, drain)


def _follow(terminal: Terminal, execution: JobExecution) -> None:
    try:
        while _may_be_live(execution):
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        terminal.note(f"{execution} goes on without this command. To stop it: job stop {execution.pk}")
        raise


def _may_be_live(execution: JobExecution) -> bool:
    try:
        return JobExecution.objects.live().filter(pk=execution.pk).exists()
    except Error:  # The run outlasts a restart of the database, so its follower does too.
        connection.close()
        return True


@contextmanager
def _draining_on_signals(terminal: Terminal, drain: threading.Event) -> Iterator[None]:
    def on_signal(*_: object) -> None:
        if drain.is_set():
            raise KeyboardInterrupt
        drain.set()
        terminal.note("Stopping at the end of this chunk. Press Ctrl-C again to stop now.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        yield


@contextmanager
def _progress_bar(terminal: Terminal, execution: JobExecution) -> Iterator[None]:
    if not terminal.stderr.isatty():
        yield
        return
    done = threading.Event()
    painter = threading.Thread(target=_paint, args=[execution.pk, done], daemon=True)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()


@unpooled()
def _paint(execution_id: int, done: threading.Event) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), "{task.fields[counts]}", TimeRemainingColumn())
    bars: dict[int, TaskID] = {}
    steps = JobExecution(pk=execution_id).steps.exclude(kind=StepKind.HOOK)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as progress:
        while not done.wait(2 * POLL_SECONDS):
            try:
                current = steps.with_totals()
            except Error:
                connection.close()
                continue
            for step in current:
                if step.pk not in bars:
                    bars[step.pk] = progress.add_task(step.name, total=None, counts="")
                read = step.read or step.read_pending
                counts = f"{read:,} read, {step.skipped:,} skipped" if read else step.get_status_display().lower()
                total = None if step.progress is None else 1
                progress.update(bars[step.pk], total=total, completed=step.progress, counts=counts)
            progress.refresh()
    connection.close()
