"""Answers "may this start?" for a launch, a restart and a replay. Every conflict comes back, as data."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from jobs.conflicts import Conflict
from jobs.definition.blueprint import Blueprint
from jobs.engine.columns import UsualColumns
from jobs.engine.flow import order
from jobs.models import JobExecution
from jobs.models.skips import SkipQuerySet
from jobs.models.steps import last_attempts
from jobs.operations import identity
from jobs.operations.admission import changes, doubling, staleness, state
from jobs.operations.admission.choices import Choices
from jobs.operations.preflight import FilePreview

__all__ = ["Choices", "for_launch", "for_replay", "for_restart"]


def for_launch(
    job: Blueprint, stored: Mapping[str, Any], file_previews: list[FilePreview], *, is_new_data: bool
) -> Iterator[Conflict]:
    """For a new instance. One that is declared as new data is not compared with others' data."""
    if not is_new_data:
        yield from doubling.with_unfinished(job, stored)
        yield from doubling.with_loaded(job, stored, file_previews)
    yield from staleness.of_launch(job, stored)
    yield from _of_columns(job, stored, file_previews)


def for_restart(
    job: Blueprint, last: JobExecution, stored: Mapping[str, Any], file_previews: list[FilePreview]
) -> Iterator[Conflict]:
    """`file_previews` are those of the files that the restart brings."""
    yield from state.of_restart(job, last)
    steps = last_attempts(last)
    yield from staleness.of_steps(job, order.Place.of(job, last), staleness.still_to_run(job, last, steps), last)
    if not last.is_replay:
        yield from doubling.with_replacement(job, last)
        if not last.instance.may_reload:
            yield from doubling.with_same_launch(job, last, stored)
            yield from doubling.with_loaded(job, stored, file_previews, last.instance)
        yield from changes.of_restart(job, last, steps, stored)


def for_replay(
    job: Blueprint, original: JobExecution, replayed: set[str], steps: list[str], chosen: SkipQuerySet
) -> Iterator[Conflict]:
    """`replayed` are the steps that have chosen records, and `steps` all that would run."""
    yield from changes.of_replay(job, original, replayed)
    yield from staleness.of_overtaken(chosen)
    yield from staleness.of_steps(job, order.Place.of(job, original), steps, original, replaying=True)


def _of_columns(job: Blueprint, stored: Mapping[str, Any], file_previews: list[FilePreview]) -> Iterator[Conflict]:
    """Only some of a folder's files are looked at here. The step checks them all before it writes."""
    reports = [report for each in file_previews for report in each.reports if report.columns is not None]
    if reports and (
        usual := UsualColumns.find(job.name, identity.non_file_identity_of(job, stored), file_previews[0].step)
    ):
        yield from map(usual.conflict, islice(filter(usual.lacking_in, reports), doubling.MOST_LISTED))
