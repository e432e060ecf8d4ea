"""The mistakes that a job's class may hold, each with its cure. Only the first is asked for."""

import inspect
import typing
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain
from typing import Any

from jobs.definition import scheduling
from jobs.definition.job import Job
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.definition.partitions import ByFile, Partitioner
from jobs.definition.policies import Retry, Skip
from jobs.definition.steps import Step

RESERVED = frozenset(name for name in vars(Job) if not name.startswith("_"))
KEYWORDS = frozenset({"restartable", "groups", "time_zone", "ordered_by", "independent"})
SORTABLE = (
    ParameterKind.DATE,
    ParameterKind.DATETIME,
    ParameterKind.TIME,
    ParameterKind.WHOLE_NUMBER,
    ParameterKind.DECIMAL,
    ParameterKind.TEXT,
)
NUMBERS: dict[str, Any] = {
    **dict.fromkeys(("size", "threads", "max_parallel", "start_limit"), int),
    **dict.fromkeys(("rate", "timeout"), int | float),
}
POLICIES: dict[str, tuple[Any, str]] = {
    "skip": (Skip, "Skip(limit=100)"),
    "retry": (Retry, "Retry(on=TimeoutError, attempts=3)"),
    "expect": (scheduling.Expect, "Expect(at_least=10)"),
    "partitions": (Partitioner, "by_range(Model, parts=8)"),
}


def mistakes_in(job_class: type[Job], steps: dict[str, Step], declared: dict[str, Parameter]) -> Iterator[str]:
    for name in steps.keys() & typing.get_type_hints(job_class).keys():
        yield f"The step {name} is named like a parameter. Rename one of them."
    for name in getattr(job_class, "_overwritten", ()):
        yield f"The step {name} is defined twice. Rename or remove one of them."
    for name in RESERVED & {*steps, *declared}:
        yield f"{name} is a name that every job already has. Give the step or parameter another."
    yield from _class_mistakes(job_class, steps, declared)
    yield from _order_mistakes(job_class, declared)
    if not steps:
        yield "It has no steps. Mark a method with @chunked() or @tasklet()."
    for name, step in steps.items():
        if name != step.name:
            yield f"The step {step.name} is assigned to {name}. A step is named by its method: use one name."
        yield from (
            f"The step {name} {mistake}" for mistake in chain(_option_mistakes(step), _step_mistakes(step, declared))
        )
    if not isinstance(job_class.overdue_after, timedelta | None):
        yield "Its overdue_after must be a timedelta, as in `overdue_after = timedelta(hours=2)`."


def _class_mistakes(job_class: type[Job], steps: dict[str, Step], declared: dict[str, Parameter]) -> Iterator[str]:
    """What Python accepts in a class body, and would then do nothing with."""
    for name in KEYWORDS - {*steps, *declared}:
        if hasattr(job_class, name) and not callable(getattr(job_class, name)):
            yield f"{name} is set in the class's body, where it has no effect. Move it to the class line, beside name=."
    inherited = {name for base in job_class.__mro__ for name, each in vars(base).items() if isinstance(each, Step)}
    for name in inherited - steps.keys():
        if getattr(job_class, name) is not None:
            yield f"{name} overrides a step, but is not marked as one. Decorate it, or set it to None to drop the step."
    for name in RESERVED:
        if inspect.iscoroutinefunction(getattr(job_class, name)):
            yield f"The listener {name} is async, so nothing would run it. Make it a plain function."


def _order_mistakes(job_class: type[Job], declared: dict[str, Parameter]) -> Iterator[str]:
    name = job_class._options.ordered_by
    if not name:
        return
    parameter = declared.get(name) if isinstance(name, str) else None
    if job_class._options.independent:
        yield "It has both ordered_by and independent. Remove the one that is not true."
    elif parameter is None:
        yield f"It is ordered by {name}, which is not a parameter. It takes {', '.join(declared) or 'none'}."
    elif parameter.kind not in SORTABLE or parameter.many or parameter.optional or not parameter.identifying:
        yield f"It is ordered by {name}, so that has to be one date, time, number or text that identifies every run."


def _option_mistakes(step: Step) -> Iterator[str]:
    for option, kind in NUMBERS.items():
        if (value := getattr(step, option)) is not None and not (isinstance(value, kind) and value > 0):
            number = "a whole number" if kind is int else "a number"
            yield f"has {option}={value!r}. Make it {number} above 0, or leave it out."
    for option, (kind, example) in POLICIES.items():
        if not isinstance(value := getattr(step, option), kind | None):
            yield f"has {option}={value!r}. Write it like {option}={example}."
    for policy in (each for each in (step.skip, step.retry) if each):
        classes = policy.on if isinstance(policy.on, tuple) else (policy.on,)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
            yield f"has on={policy.on!r}. Give an error's class, or a tuple of them."
    if step.skip and not (isinstance(step.skip.limit, int) and step.skip.limit >= 0):
        yield f"has the skip limit {step.skip.limit!r}. Make it a whole number, 0 or more."


def _step_mistakes(step: Step, declared: dict[str, Parameter]) -> Iterator[str]:
    if step.skip and step.skip.whole_chunk and step.size is None:
        yield "skips whole chunks, so it has to say how large they are. Give it a size."
    if step.expect and not (step.expect.at_least >= 0 and 0 <= step.expect.share <= 1):
        yield "expects what cannot be. Give a number of records, or a share from 0 to 1: Expect(share=0.5)."
    if step.atomic and step.partitions:
        yield "is atomic, but partitions commit separately. Remove one of the two options."
    if step.exactly_once and step.side_effects:
        yield "has both exactly_once and side_effects. Remove the one that is not true."
    if isinstance(step.partitions, ByFile):
        folder = declared.get(step.partitions.parameter)
        if folder is None or folder.kind != ParameterKind.FOLDER:
            yield f"is split by the files of {step.partitions.parameter}. Declare that as an InputFolder parameter."
