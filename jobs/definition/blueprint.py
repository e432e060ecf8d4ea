"""Reads a job class into the plain data that everything else works from, refusing one with a mistake."""

import inspect
import re
import typing
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import ClassVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings

from jobs.definition import flow, parameters, scheduling
from jobs.definition.errors import DefinitionError
from jobs.definition.graph import AFTER_JOB, BEFORE_JOB, Graph
from jobs.definition.job import Job
from jobs.definition.mistakes import mistakes_in
from jobs.definition.parameters import Parameter
from jobs.definition.steps import Step, StepKind

NAME = re.compile(r"[A-Za-z_][\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Blueprint:
    name: str
    job_class: type[Job]
    description: str
    parameters: dict[str, Parameter]
    steps: dict[str, Step]
    graph: Graph
    restartable: bool
    groups: tuple[str, ...]
    time_zone: tzinfo
    ordered_by: str
    independent: bool

    @property
    def summary(self) -> str:
        """The first paragraph of the description."""
        return " ".join(self.description.partition("\n\n")[0].split())

    @property
    def first_chunked_step(self) -> Step | None:
        steps = (self.steps[vertex.name] for vertex in self.graph.steps)
        return next((step for step in steps if step.kind == StepKind.CHUNKED), None)


def read_job(job_class: type[Job]) -> Blueprint:
    options = job_class._options
    if not NAME.fullmatch(options.name):
        raise DefinitionError("Its name must start with a letter, and hold up to 100 letters, digits, _, - or dots.")
    steps = _steps_of(job_class)
    declared = _parameters_of(job_class)
    for mistake in mistakes_in(job_class, steps, declared):
        raise DefinitionError(mistake)
    description, declared = job_class._describe(declared)
    for mistake in scheduling.mistakes(job_class.schedules, job_class.triggers, declared):
        raise DefinitionError(mistake)
    return Blueprint(
        name=options.name,
        job_class=job_class,
        description=inspect.cleandoc(description),
        parameters=declared,
        steps=steps,
        graph=_graph_of(job_class, steps),
        restartable=options.restartable,
        groups=options.groups,
        time_zone=_zone(options.time_zone or settings.TIME_ZONE),
        ordered_by=options.ordered_by,
        independent=options.independent,
    )


def _steps_of(job_class: type[Job]) -> dict[str, Step]:
    members = {name: member for base in reversed(job_class.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, Step)}


def _parameters_of(job_class: type[Job]) -> dict[str, Parameter]:
    try:
        annotations = typing.get_type_hints(job_class)
    except NameError as error:
        raise DefinitionError(f"A parameter's type is unknown ({error}). Import it at the top of the module.") from None
    for name, member in vars(job_class).items():
        if isinstance(member, Parameter) and name not in annotations:
            raise DefinitionError(f"The parameter {name} has no type. Annotate it, as in `{name}: str = param(...)`.")
    return {
        name: parameters.declare(name, annotation, getattr(job_class, name, parameters.NO_DEFAULT))
        for name, annotation in annotations.items()
        if not name.startswith("_") and ClassVar not in (annotation, typing.get_origin(annotation))
        if not isinstance(getattr(job_class, name, None), Step)
    }


def _graph_of(job_class: type[Job], steps: dict[str, Step]) -> Graph:
    graph = flow.draw(job_class.flow or list(steps.values()))
    for name in steps.keys() - graph.vertices.keys():
        raise DefinitionError(f"The step {name} is unreachable. Add it to the flow, or remove it.")
    for vertex in graph.steps:
        if (step := steps.get(vertex.name)) is None:
            raise DefinitionError(f"The flow names {vertex.name}, which is another job's step. Define it in this job.")
        graph.vertices[step.name] = replace(
            vertex,
            kind=step.kind.value,
            description=step.description,
            partitioned=step.partitions is not None,
            max_parallel=step.max_parallel,
            atomic=step.atomic,
            always=step.always,
            repeatable=step.repeatable,
            start_limit=step.start_limit,
            skip_limit=step.skip.limit if step.skip else None,
            queue=step.queue,
        )
    hooks = [hook for hook in (BEFORE_JOB, AFTER_JOB) if getattr(job_class, hook) is not getattr(Job, hook)]
    return replace(graph, hooks=hooks)


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        raise DefinitionError(f'Its time zone "{name}" is unknown. Use a name such as "Europe/Paris".') from None
