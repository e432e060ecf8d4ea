"""Recognises a file whose first records a job has already loaded, such as a corrected copy."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from django.db import connection

from jobs.definition.errors import BadFile, BadRecord
from jobs.models import JobExecution, LoadedFile, StepExecution
from jobs.readers.base import Batch
from jobs.records import fields_of

FIRST_RECORDS = 100
RECORDS_LOCKED = 10


class AlreadyLoaded(BadFile):
    def __init__(self, file: str, execution: JobExecution | None, earlier_name: str) -> None:
        if execution is None:
            cure = "That run has since been pruned."
        elif execution.is_unfinished:
            cure = f"To go on with a corrected file, restart {execution} with it."
        else:
            cure = f"To load only what {execution} skipped, correct and replay those records."
        problem = (
            f"Its first records were already loaded by {execution or 'an earlier run'}, from {earlier_name}, and "
            f"would be stored twice. {cure} To load it all again, launch it as a new instance (--new)."
        )
        super().__init__(file, problem, cause="The file was already loaded")
        self.execution = execution


def hashes_of(records: Iterable[Any]) -> list[int | None]:
    """Of the converted values, so that a file which a spreadsheet saved in another style is still recognised."""
    return [None if isinstance(record, BadRecord) else _hash(record) for record in records]


def refuse_if_loaded(
    job_name: str, family: str, step: str, file: str, hashes: Collection[int | None], instance_id: int | None
) -> None:
    new = {each for each in hashes if each is not None}
    candidates = LoadedFile.objects.filter(
        record_hashes__overlap=list(new), step=step, instance__job_name=job_name, instance__family=family
    ).exclude(instance=instance_id)
    for earlier in candidates.order_by("-id")[:100]:
        old = set(earlier.record_hashes)
        if 2 * len(old & new) > min(len(old), len(new)):
            executions = JobExecution.objects.filter(instance=earlier.instance_id, series=0)
            wrote = StepExecution.objects.filter(execution__in=executions, name=step, written__gt=0).exists()
            last = executions.order_by("attempt").last()
            if wrote or last is None:  # Pruning keeps only the files of steps that wrote.
                raise AlreadyLoaded(file, last, earlier.name)


class DoubleGuard:
    """Checks each file's first records before they are written, and remembers those that are then committed."""

    def __init__(self, step: StepExecution) -> None:
        self._step = step
        self._source = step.source
        self._wanted = 0
        self._hashes: Sequence[int | None] = ()
        self._loaded = LoadedFile()

    def before_chunk(self, batch: Batch) -> None:
        """Call this before the processor can change the records."""
        begins_file = batch.source != self._source
        if begins_file:
            self._source, self._wanted = batch.source, FIRST_RECORDS
            instance = self._step.execution.instance
            self._loaded = LoadedFile(instance=instance, step=self._step.name, name=batch.source, record_hashes=[])
        self._hashes = hashes_of(batch.records[: self._wanted])
        self._wanted -= len(self._hashes)
        if begins_file and not instance.forced:
            self._wait_for_twins()
            refuse_if_loaded(
                instance.job_name, instance.family, self._step.name, batch.source, self._hashes, instance.pk
            )

    def _wait_for_twins(self) -> None:
        """Of two copies that start at once, the second checks only when the first has committed."""
        keys = sorted([each for each in self._hashes if each is not None][:RECORDS_LOCKED])
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(key) FROM unnest(%s::bigint[]) key", [keys])

    def after_chunk(self, at_fault: Collection[int]) -> None:
        if self._hashes:
            sound = (each for index, each in enumerate(self._hashes) if each is not None and index not in at_fault)
            self._loaded.record_hashes.extend(sound)
            self._loaded.save()


def _hash(record: Any) -> int:
    digest = hashlib.blake2b(ascii(sorted(fields_of(record).items())).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
