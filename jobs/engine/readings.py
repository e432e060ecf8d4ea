"""Stores how a step has read its files."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from jobs.engine.attempt import Attempt
from jobs.models import FileReading, StepExecution
from jobs.models.text import storable
from jobs.records.reader import Reader
from jobs.records.report import FileReport


def begin(attempt: Attempt, reader: Reader) -> None:
    """For a reader that has just been opened. A step that starts from nothing may have other files than before."""
    row = attempt.row
    if reports := reader.reports():
        with attempt.claim.transaction():
            if not row.read:
                _of_step(row).filter(partition_number=row.partition_number).delete()
            save(attempt, reports)


def save(attempt: Attempt, reports: Iterable[FileReport], step: str = "", partition_number: int = 0) -> None:
    """They are of the attempt's own step or partition, unless another `step` is named."""
    row = attempt.row
    rows = [
        FileReading(
            instance_id=row.execution.instance_id,
            step=step or row.name,
            partition_number=partition_number if step else row.partition_number,
            number=report.number,
            sheet=report.sheet,
            report={name: attempt.redact.within(value) for name, value in _plain(report).items()},
        )
        for report in reports
    ]
    key = ["instance", "step", "partition_number", "number", "sheet"]
    FileReading.objects.bulk_create(rows, 500, update_conflicts=True, update_fields=["report"], unique_fields=key)


def steady_columns(row: StepExecution) -> list[str] | None:
    """For a step that completes: the fields that every one of its files filled. None if no file named its columns."""
    steady: list[str] | None = None
    for report in () if row.partition_number else _of_step(row).values_list("report", flat=True).iterator():
        if report["columns"] is not None:
            filled = {storable(name) for name in report["columns"].keys() - report["sparse"]}
            steady = sorted(filled if steady is None else filled.intersection(steady))
    return steady


def _plain(report: FileReport) -> dict[str, Any]:
    return {**vars(report), "titles": list(map(list, report.titles))}


def _of_step(row: StepExecution) -> QuerySet[FileReading]:
    return FileReading.objects.filter(instance=row.execution.instance_id, step=row.name)
