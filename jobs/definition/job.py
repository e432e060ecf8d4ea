"""The class that users derive their jobs from."""

import logging
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from jobs.definition.flow import Flow
from jobs.definition.parameters import Parameter
from jobs.definition.runtime import Counts, OutputFile, Runtime, Skipped, StepResult
from jobs.definition.scheduling import Schedule, Trigger
from jobs.definition.steps import Step


@dataclass(frozen=True, slots=True)
class Options:
    """The keywords of a job's `class` line. All but the name are inherited."""

    name: str
    restartable: bool
    groups: tuple[str, ...]
    time_zone: str | None
    ordered_by: str = ""
    independent: bool = False


class _Body(dict[str, Any]):
    """A class body that notices a step being overwritten, which Python would otherwise hide."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self and (isinstance(value, Step) or isinstance(self[name], Step)):
            self.setdefault("_overwritten", []).append(name)
        super().__setitem__(name, value)


class _JobType(type):
    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **keywords: Any) -> _Body:
        return _Body()


declared: list[type["Job"]] = []


class Job(metaclass=_JobType):
    """Annotated fields are the parameters, and decorated methods the steps.

    A subclass without `name=` is a base for other jobs, and cannot be launched itself.
    """

    flow: ClassVar[Flow | None] = None
    schedules: ClassVar[Sequence[Schedule]] = ()
    triggers: ClassVar[Sequence[Trigger]] = ()
    overdue_after: ClassVar[timedelta | None] = None
    log: ClassVar[logging.Logger] = logging.getLogger("jobs.run")
    _options: ClassVar[Options] = Options("", restartable=True, groups=(), time_zone=None)

    def __init_subclass__(
        cls,
        *,
        name: str | None = None,
        restartable: bool | None = None,
        groups: Sequence[str] | None = None,
        time_zone: str | None = None,
        ordered_by: str | None = None,
        independent: bool | None = None,
    ) -> None:
        super().__init_subclass__()
        bases = [base._options for base in cls.__bases__ if issubclass(base, Job)]
        if groups is None:
            groups = next((base.groups for base in bases if base.groups), ())
        if ordered_by is None and independent is None:
            ordered_by = next((base.ordered_by for base in bases if base.ordered_by), "")
            independent = not ordered_by and any(base.independent for base in bases)
        cls._options = Options(
            name=name or "",
            restartable=all(base.restartable for base in bases) if restartable is None else restartable,
            groups=(groups,) if isinstance(groups, str) else tuple(groups),
            time_zone=time_zone or next((base.time_zone for base in bases if base.time_zone), None),
            ordered_by=ordered_by or "",
            independent=bool(independent),
        )
        if name is not None:
            declared.append(cls)

    @classmethod
    def _describe(cls, declared: dict[str, Parameter]) -> tuple[str, dict[str, Parameter]]:
        """Its description and its parameters, given those that its annotations declare."""
        return cls.__doc__ or "", declared

    def __init__(self, runtime: Runtime, parameters: Mapping[str, Any]) -> None:
        self._runtime = runtime
        vars(self).update(parameters)

    @property
    def context(self) -> MutableMapping[str, Any]:
        """JSON values for later steps and later attempts, saved with the chunk or the tasklet."""
        return self._runtime.context

    @property
    def partition(self) -> Any:
        """This partition's entry in the step's plan."""
        return self._runtime.partition

    @property
    def exit_code(self) -> str:
        """Set this to steer the flow. Left alone, a step's exit code is its status."""
        return self._runtime.exit_code

    @exit_code.setter
    def exit_code(self, code: str) -> None:
        self._runtime.exit_code = code

    def output(self, name: str) -> OutputFile:
        """A file that this step produces, for operators to download."""
        return self._runtime.output(name)

    def result(self, step: Step | str) -> StepResult:
        """The counts and skips of a step that has run."""
        return self._runtime.result(step if isinstance(step, str) else step.name)

    def stop_if_asked(self) -> None:
        """For a long tasklet: end here if an operator asked to stop, or if the worker is shutting down."""
        self._runtime.stop_if_asked()

    def before_job(self) -> None:
        """Called before the first step of each execution."""

    def after_job(self, status: str) -> None:
        """Called after the last step of each execution, with the status that it is about to get."""

    def before_step(self, step: str) -> None:
        """Called when a step starts or restarts. For a partitioned step, once for all partitions."""

    def after_step(self, result: StepResult) -> None:
        """Called when a step is about to complete or fail. It may set `self.exit_code`."""

    def before_chunk(self, step: str) -> None:
        """Called in each chunk's transaction, before its records are processed."""

    def after_write(self, step: str, records: Sequence[Any]) -> None:
        """Called in each chunk's transaction, with the processed records that the writer took."""

    def after_chunk(self, step: str, counts: Counts) -> None:
        """Called in each chunk's transaction, after its records are written."""

    def on_skip(self, step: str, record: Skipped) -> None:
        """Called in the chunk's transaction, for each record that it skips."""
