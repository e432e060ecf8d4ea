"""Conflicts and their remedies, as the command line's flags and commands."""

from argparse import ArgumentParser
from collections.abc import Iterator

from jobs.conflicts import WAIVERS, Action, Conflict, Remedy


def add_waive_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--waive",
        action="append",
        default=[],
        choices=[code.value for code in WAIVERS],
        metavar="CODE",
        help="go ahead despite the conflict with this code, which the refusal names",
    )


def add_override_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--override", action="store_true", help="waive a conflict about short or older data, if there is only one"
    )


def conflict_lines(conflict: Conflict) -> Iterator[str]:
    yield conflict.message
    for remedy in conflict.remedies:
        yield f"  {remedy.when}, {conflict.verb_for(remedy)}: {words_for(conflict, remedy)}"


def words_for(conflict: Conflict, remedy: Remedy) -> str:
    if remedy.execution:
        return f"job {remedy.action} {remedy.execution.pk}"
    flags = {Action.NEW: "--new", Action.RERUN_LATER: "--rerun-later", Action.WAIVE: f"--waive {conflict.code}"}
    return f"add {flags[remedy.action]}"
