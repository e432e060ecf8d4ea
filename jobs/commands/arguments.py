"""A management command's argparse arguments as a job's parameters, and the parameters' values as its options.

argparse has no public way to list a parser's arguments, or to tell a `FileType`'s mode. Only this file looks inside it.
"""

import argparse
import datetime
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any, Literal

from django.core.management.base import CommandError

from jobs.definition import parameters
from jobs.definition.errors import DefinitionError
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.parameters import NO_DEFAULT, Parameter

TYPES: dict[Any, type] = {
    int: int,
    float: float,
    Decimal: Decimal,
    datetime.date.fromisoformat: datetime.date,
    datetime.time.fromisoformat: datetime.time,
}
"""Any other `type=` gets text, and converts that itself."""

SECRET_NAME = re.compile(r"(^|_)(pass(word|wd|phrase)|secret|token|dsn|(api|secret|access)_?key)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Argument:
    action: argparse.Action

    @property
    def flag(self) -> str:
        """Its first long spelling. A positional has none."""
        spellings = self.action.option_strings
        return next((each for each in spellings if each.startswith("--")), spellings[0] if spellings else "")

    @property
    def name(self) -> str:
        action = self.action
        if self.flag.startswith("--") or (self.flag and action.nargs == 0):
            spelled = self.flag
        else:
            spelled = action.metavar if action.dest == "args" and isinstance(action.metavar, str) else action.dest
        return re.sub(r"\W+", "_", spelled).strip("_")

    @property
    def repeats(self) -> bool:
        """It is given once for each value."""
        return _is_action(self.action, "append") and not _is_action(self.action, "extend")

    @property
    def takes_several(self) -> bool:
        return self.action.nargs not in (None, "?", 0)

    @property
    def many(self) -> bool:
        return self.takes_several or self.repeats

    def parameter(self, default: Callable[[], Any], *, is_file: bool, is_secret: bool) -> Parameter:
        """`default` is asked anew at each launch, since a command may work it out from today's date."""
        action = self.action
        if (obstacle := self._obstacle(is_file=is_file)) is not None:
            raise DefinitionError(f"The argument {self.flag or self.name} cannot be put in a form: {obstacle}")
        annotation: Any
        if is_file or isinstance(action.type, argparse.FileType):
            annotation = InputFolder if self.many else InputFile
            assigned = Parameter(default=NO_DEFAULT if self._required else None, identifying=False, help=self._help)
        else:
            one = self._type
            annotation = list[one] if self.many else one  # type: ignore[valid-type]
            secret = is_secret or (annotation is str and bool(SECRET_NAME.search(self.name)))
            assigned = Parameter(
                default=self._default(default, secret=secret),
                help="" if secret and "%(default)" in (action.help or "") else self._help,
                identifying=False,
                secret=secret,
                own_secret=action.default if secret and isinstance(action.default, str) else "",
                clean=self._check,
            )
        is_switch = assigned.default is False
        return parameters.declare(self.name, annotation if self._required or is_switch else annotation | None, assigned)

    def words(self, value: Any, stand_in: Callable[[str], str]) -> Iterator[str]:
        """What a person would type to give this value, with a stand-in for each piece of the operator's text."""
        action = self.action
        if isinstance(action, argparse.BooleanOptionalAction):
            yield self.flag if value else f"--no-{self.flag[2:]}"
        elif action.nargs == 0:
            yield from [self.flag] * int(value)
        elif self.repeats:
            for each in value:
                yield from (self.flag, stand_in(str(each)))
        elif not self.flag or action.required or value != action.default:
            yield from filter(None, [self.flag])
            yield from (stand_in(str(each)) for each in (value if self.many else [value]))

    @property
    def _required(self) -> bool:
        # Before Python 3.12, argparse calls a positional with nargs="*" required, though it is not.
        return self.action.required and bool(self.flag or self.action.nargs != "*")

    @property
    def _type(self) -> Any:
        action = self.action
        if action.nargs == 0:
            return int if _is_action(action, "count") else bool
        if action.choices and action.type in (None, str, int) and not isinstance(action.choices, range):
            return Literal[tuple(action.choices)]
        return TYPES.get(action.type, str)

    @property
    def _help(self) -> str:
        text = self.action.help or ""
        try:
            return "" if text == argparse.SUPPRESS else " ".join((text % {**vars(self.action), "prog": ""}).split())
        except (KeyError, TypeError, ValueError):
            return str(text)

    def _default(self, current: Callable[[], Any], *, secret: bool) -> Any:
        """None leaves it to argparse, on the worker. That is for a default which would not survive being typed."""
        action = self.action
        if self._required:
            return NO_DEFAULT
        if action.nargs == 0 and not isinstance(action, argparse.BooleanOptionalAction):
            return False if self._type is bool else None
        default = action.default
        is_plain = type(default) is self._type or (self._type is not str and default in list(action.choices or ()))
        if secret or self.many or not is_plain or default in (None, argparse.SUPPRESS):
            return None
        return current if str(default) == str(default).strip() else None

    def _check(self, value: Any) -> None:
        """Refuse at launch what the command's own parser would refuse on the worker."""
        action = self.action
        if action.nargs == 0:
            if not 0 <= value <= 100:
                raise ValueError("Give a count from 0 to 100.")
            return
        if isinstance(action.nargs, int) and len(value) != action.nargs:
            raise ValueError(f"Give {action.nargs} values, not {len(value)}.")
        for each in value if self.many else [value]:
            converted = _convert(action.type, str(each))
            if action.choices is not None and converted not in action.choices:
                raise ValueError(f'"{each}" is not one of its choices.')

    def _obstacle(self, *, is_file: bool) -> str | None:
        action, kind = self.action, self.action.type
        fix = f"Give it a value with fixed={{{action.dest!r}: ...}}."
        if action.nargs in (argparse.PARSER, argparse.REMAINDER):
            return "it takes further arguments. Write a job whose tasklet calls call_command()."
        if self.repeats and self.takes_several:
            return f"it is a list of lists. {fix}"
        if isinstance(kind, argparse.FileType) and set(kind._mode) - set("rbt"):
            return f"it would let an operator write to any file on the worker. {fix}"
        if not is_file and (kind is open or (isinstance(kind, type) and issubclass(kind, PurePath))):
            return f"it is a path on the worker. If the command reads it, name it in files=[...]. Otherwise: {fix}"
        return None


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions


def leave_out(parser: argparse.ArgumentParser, dests: Collection[str]) -> None:
    """Have the parser do without these arguments, whose values come from elsewhere."""
    for action in [action for action in actions_of(parser) if action.dest in dests]:
        action.required = False
        if not action.option_strings:
            actions_of(parser).remove(action)
    if dests:
        parser.missing_args_message = None  # type: ignore[attr-defined]


def parse(parser: argparse.ArgumentParser, arguments: list[Argument], values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the command's own parser makes of these values.

    The parser sees only stand-ins until it has decided which word is what, so no value can become an option.
    """
    texts: dict[str, tuple[Argument, str]] = {}

    def stand_in(owner: Argument, text: str) -> str:
        texts[word := uuid.uuid4().hex] = owner, text
        return word

    def convert(taker: Argument, kind: Any, word: str) -> Any:
        owner, text = texts.get(word, (taker, word))
        if owner is not taker:
            raise CommandError(f"{owner.name} would be taken for {taker.name}. Give {taker.name} too.")
        try:
            return _convert(kind, text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    words: list[str] = []
    for argument in sorted(arguments, key=lambda each: bool(each.flag)):
        if (value := values.get(argument.name)) not in (None, "", []):
            words += argument.words(value, partial(stand_in, argument))
        argument.action.type = partial(convert, argument, argument.action.type)
    return vars(parser.parse_args(words))


def _is_action(action: argparse.Action, kind: str) -> bool:
    """Whether it is what `add_argument(action=kind)` makes."""
    return isinstance(action, type(argparse.ArgumentParser(add_help=False).add_argument("--any", action=kind)))


def _convert(kind: Any, text: str) -> Any:
    try:
        return kind(text) if kind else text
    except (argparse.ArgumentTypeError, CommandError) as error:
        raise ValueError(str(error)) from None
    except (TypeError, ValueError, ArithmeticError, LookupError) as error:
        raise ValueError(f'The command does not take "{text}" ({error}).') from None
