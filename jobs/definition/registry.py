"""The jobs of this project: every named `Job` class in the `batch` modules of its installed apps."""

from functools import cache

from jobs.definition.blueprint import Blueprint, read_job
from jobs.definition.errors import DefinitionError
from jobs.definition.job import Job, declared

_blueprint = cache(read_job)


def find(name: str) -> Blueprint | None:
    """The job of that name. Raises `DefinitionError` if its code has a mistake."""
    classes = [job_class for job_class in declared if job_class._options.name == name]
    if len(classes) > 1:
        first, second = map(_dotted, classes[:2])
        raise DefinitionError(f"Two jobs are named {name}: {first} and {second}. Rename one of them.")
    try:
        return _blueprint(classes[0]) if classes else None
    except DefinitionError as error:
        raise DefinitionError(f"The job {name} ({_dotted(classes[0])}): {error}") from None


def survey() -> tuple[list[Blueprint], list[DefinitionError]]:
    """The sound jobs in name order, and the mistakes in the others."""
    blueprints, mistakes = [], []
    for name in sorted({job_class._options.name for job_class in declared}):
        try:
            blueprints.append(find(name))
        except DefinitionError as error:
            mistakes.append(error)
    return [blueprint for blueprint in blueprints if blueprint], mistakes


def all_jobs() -> list[Blueprint]:
    return survey()[0]


def limited_jobs() -> dict[str, tuple[str, ...]]:
    """The groups of each job that names some. A mistake elsewhere in its code does not open it to everyone."""
    return {job_class._options.name: job_class._options.groups for job_class in declared if job_class._options.groups}


def one_shot_jobs() -> list[str]:
    """The names of the jobs that cannot be restarted."""
    return [job_class._options.name for job_class in declared if not job_class._options.restartable]


def _dotted(job_class: type[Job]) -> str:
    return f"{job_class.__module__}.{job_class.__qualname__}"
