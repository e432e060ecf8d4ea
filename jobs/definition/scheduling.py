"""What a job declares about running with nobody watching: its schedules, its triggers, and what a step expects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from jobs.definition import placeholders
from jobs.definition.cron import BadCron, Cron
from jobs.definition.parameters import Parameter, ParameterKind

LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Schedule:
    """Launch the job at the times of a cron line. A value may hold placeholders, or be a function of the time."""

    cron: str
    _: KW_ONLY
    values: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    time_zone: str | None = None
    paused: bool = False
    catch_up: bool = False
    overlap: bool = False


@dataclass(frozen=True, slots=True)
class Trigger:
    """Launch the job with each file in the input folders that matches `pattern`, once it has stopped changing.

    `settle` is in seconds. `archive` is a folder, beside the file or absolute. `deadline` is a cron line.
    """

    pattern: str
    _: KW_ONLY
    values: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    time_zone: str | None = None
    paused: bool = False
    parameter: str = ""
    settle: float = 30
    archive: str = ""
    deadline: str = ""

    def file_parameter(self, parameters: Mapping[str, Parameter]) -> str | None:
        """The parameter that gets the file, if that is clear."""
        free = [
            name for name, each in parameters.items() if each.kind == ParameterKind.FILE and name not in self.values
        ]
        if self.parameter:
            return self.parameter if self.parameter in free else None
        return free[0] if len(free) == 1 else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Expect:
    """Hold the step, before it writes anything, unless its input has `at_least` records and `share` of as many as in
    the last good run."""

    at_least: int = 0
    share: float = 0.0


def mistakes(schedules: Any, triggers: Any, parameters: Mapping[str, Parameter]) -> Iterator[str]:
    for kind, declared in ((Schedule, schedules), (Trigger, triggers)):
        noun = kind.__name__.lower()
        if not isinstance(declared, Sequence) or not all(isinstance(each, kind) for each in declared):
            yield f"Its {noun}s must be a list, as in `{noun}s = [{kind.__name__}(...)]`."
            return
        if len({each.name for each in declared}) < len(declared):
            yield f"Two of its {noun}s have one name. Give each a name= of its own."
        for each in declared:
            yield from (f"Its {f'{noun} {each.name}'.strip()}: {text}" for text in _mistakes_in(each, parameters))


def _mistakes_in(declared: Schedule | Trigger, parameters: Mapping[str, Parameter]) -> Iterator[str]:
    given = set(declared.values)
    if len(declared.name) > LONGEST_NAME:
        yield f"The name is longer than {LONGEST_NAME} characters. Shorten it."
    try:
        line = declared.cron if isinstance(declared, Schedule) else declared.deadline or "@daily"
        Cron(line, declared.time_zone or "UTC")
    except BadCron as error:
        yield str(error)
    if isinstance(declared, Trigger):
        yield from _trigger_mistakes(declared, parameters)
        given.add(declared.file_parameter(parameters) or "")
    for name, value in declared.values.items():
        parameter = parameters.get(name.partition(".")[0])
        if parameter is None:
            yield f"The job has no parameter {name}. It takes {', '.join(parameters) or 'none'}."
        elif not (parameter.secret or callable(value)):
            try:
                placeholders.fill(value, datetime.now(UTC))
            except ValueError as error:
                yield str(error)
    for name, parameter in parameters.items():
        if parameter.required and name not in given:
            yield f"{name} is required. Add it to values=."


def _trigger_mistakes(trigger: Trigger, parameters: Mapping[str, Parameter]) -> Iterator[str]:
    pattern = PurePath(trigger.pattern)
    if pattern.is_absolute() or ".." in pattern.parts or not pattern.parts:
        yield 'The pattern must lie within the input folders, as in "prices/*.csv".'
    if trigger.file_parameter(parameters) is None:
        yield "It is not clear which parameter gets the file. Name one InputFile with parameter=."
    if trigger.settle < 0:
        yield "settle is negative. Give the seconds for which a file must stay unchanged."
    if trigger.archive and not PurePath(trigger.archive).parts:
        yield 'The archive is the watched folder itself. Name another, as in archive="loaded".'
