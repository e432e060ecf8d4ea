"""What every subcommand shares: its parser, its exit codes, and output for a person or for a program."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.core.management.base import OutputWrapper

from jobs.management.subcommands.remedies import conflict_lines
from jobs.operations.access import Actor
from jobs.operations.refusals import BadParameters, Refusal

DONE = 0
UNFINISHED = 1
REFUSED = 2
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Terminal:
    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, *, as_json: bool) -> None:
        self.stdout = stdout
        self.stderr = stderr
        self.as_json = as_json
        self.actor = Actor.command_line()

    def show(self, document: Any, lines: Iterable[str]) -> None:
        """Print the document if JSON was asked for, and otherwise the lines."""
        self.stdout.write(json.dumps(document, indent=2) if self.as_json else _harmless("\n".join(lines)))

    def note(self, text: str) -> None:
        self.stderr.write(_harmless(text), style_func=str)

    def refuse(self, refusal: Refusal) -> None:
        self.note("\n".join(line for each in refusal.conflicts for line in conflict_lines(each)) or str(refusal))
        if self.as_json:
            self.show(refusal.document(), ())


Handler = Callable[[Terminal, Namespace], int]


class Subcommands:
    def __init__(self, parser: ArgumentParser) -> None:
        self._parsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_IntermixedParser)

    def add(self, name: str, handler: Handler, *, takes_id: bool = False, has_json: bool = True) -> ArgumentParser:
        """The handler's docstring is the subcommand's help."""
        parser = self._parsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        parser.set_defaults(handler=handler)
        if takes_id:
            parser.add_argument("id", type=_execution_number, help="the execution's number")
        if has_json:
            parser.add_argument("--json", action="store_true", help="print one JSON document, and nothing else")
        return parser


class _IntermixedParser(ArgumentParser):
    """Lets options stand between key=value pairs, which argparse does not allow in a subcommand by itself."""

    _parsing = False

    def __init__(self, *, called_from_command_line: bool | None = None, **options: Any) -> None:
        super().__init__(**options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._parsing:
            return super().parse_known_args(args, namespace)
        self._parsing = True
        try:
            options, unknown = self.parse_known_intermixed_args(args, namespace)
        finally:
            self._parsing = False
        if unknown and hasattr(options, "pairs"):
            self.error(f"{unknown[0].partition('=')[0]} is not an option. Give a job's parameters as name=value.")
        return options, unknown


def values_from(pairs: Sequence[str]) -> dict[str, Any]:
    """A name that is given several times gets a list."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            hint = "Give each parameter as name=value, in quotes if it holds spaces or a *."
            raise BadParameters({"": f"Argument {pairs.index(pair) + 1} after the job has no name. {hint}"})
        values.setdefault(name, []).append(value)
    return {name: given[0] if len(given) == 1 else given for name, given in values.items()}


def table(rows: Sequence[Sequence[str | int]]) -> list[str]:
    """Columns of text to the left, and of numbers to the right. The first row is the heading."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(cell, int) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]


def _execution_number(text: str) -> int:
    if not text.removeprefix("#").isdecimal():
        raise ArgumentTypeError(f'"{text}" is not the number of an execution. `job history` lists them.')
    return int(text.removeprefix("#"))


def _harmless(text: str) -> str:
    """A record's text must not be able to steer the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
