"""The three kinds of step, and the decorators that make them."""

import enum
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from jobs.definition.flow import Node
from jobs.definition.partitions import Partitioner
from jobs.definition.policies import Retry, Skip
from jobs.definition.scheduling import Expect


class StepKind(enum.StrEnum):
    CHUNKED = "chunked"
    TASKLET = "tasklet"
    DECIDER = "decider"
    HOOK = "hook"
    REPLAY = "replay"


@dataclass(frozen=True, slots=True, kw_only=True)
class Pipeline:
    """A reader or any iterable; a function of one record; a writer or a function of a list of records."""

    reader: Any
    processor: Callable[[Any], Any] | None = None
    writer: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(Node):
    method: Callable[[Any], Any]
    kind: StepKind
    size: int | None = None
    skip: Skip | None = None
    retry: Retry | None = None
    expect: Expect | None = None
    threads: int = 1
    partitions: Partitioner[Any] | None = None
    max_parallel: int | None = None
    rate: float | None = None
    atomic: bool = False
    exactly_once: bool = False
    side_effects: bool = False
    updates: bool | None = None
    """Whether it changes existing rows. None leaves that to the writer."""
    always: bool = False
    repeatable: bool = False
    start_limit: int | None = None
    timeout: float | None = None
    queue: str = ""

    @property
    def name(self) -> str:
        return self.method.__name__

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.method.__doc__ or "")

    @property
    def has_costly_calls(self) -> bool:
        """Whether it says that a call of its processor costs more than time, so that none may be made as a trial."""
        return self.side_effects or bool(self.rate) or self.threads > 1


def chunked(
    *,
    size: int | None = None,
    skip: Skip | None = None,
    retry: Retry | None = None,
    expect: Expect | None = None,
    threads: int = 1,
    partitions: Partitioner[Any] | Callable[[Any], Iterable[Any]] | None = None,
    max_parallel: int | None = None,
    rate: float | None = None,
    atomic: bool = False,
    exactly_once: bool = False,
    side_effects: bool = False,
    updates: bool | None = None,
    always: bool = False,
    repeatable: bool = False,
    start_limit: int | None = None,
    timeout: float | timedelta | None = None,
    queue: str = "",
) -> Callable[[Callable[[Any], Pipeline]], Step]:
    """Mark a method that returns a `Pipeline`, to be run a chunk at a time.

    The method only builds the pipeline. It is called for each attempt, and also to check or preview a file.
    """
    partitioner = Partitioner(partitions) if callable(partitions) else partitions
    return lambda method: Step(
        method=method,
        kind=StepKind.CHUNKED,
        size=size,
        skip=skip,
        retry=retry,
        expect=expect,
        threads=threads,
        partitions=partitioner,
        max_parallel=max_parallel,
        rate=rate,
        updates=updates,
        atomic=atomic,
        exactly_once=exactly_once,
        side_effects=side_effects,
        always=always,
        repeatable=repeatable,
        start_limit=start_limit,
        timeout=_seconds(timeout),
        queue=queue,
    )


def tasklet(
    *,
    retry: Retry | None = None,
    atomic: bool = False,
    exactly_once: bool = False,
    side_effects: bool = False,
    updates: bool = False,
    always: bool = False,
    repeatable: bool = False,
    start_limit: int | None = None,
    timeout: float | timedelta | None = None,
    queue: str = "",
) -> Callable[[Callable[[Any], object]], Step]:
    """Mark a method that is a step by itself. It runs outside a transaction, unless `atomic`."""
    return lambda method: Step(
        method=method,
        kind=StepKind.TASKLET,
        updates=updates,
        retry=retry,
        atomic=atomic,
        exactly_once=exactly_once,
        side_effects=side_effects,
        always=always,
        repeatable=repeatable,
        start_limit=start_limit,
        timeout=_seconds(timeout),
        queue=queue,
    )


def decider() -> Callable[[Callable[[Any], str]], Step]:
    """Mark a method that returns an exit code for the flow to branch on. Its answer is kept across restarts."""
    return lambda method: Step(method=method, kind=StepKind.DECIDER, atomic=True)


def _seconds(timeout: float | timedelta | None) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
