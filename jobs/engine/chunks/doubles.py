"""Recognises a file whose first records a job has already loaded, such as a corrected copy."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db import connection
from django.db.models import Q

from jobs.conflicts import Action, Code, Conflict, Held, Remedy, waiver
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import BadRecord
from jobs.models import ExecutionKind, JobExecution, JobInstance, LoadedFile, RecordLayout, StepExecution
from jobs.models.text import storable
from jobs.parameters import arguments, values
from jobs.records import fields_of
from jobs.records.reader import Batch

FIRST_RECORDS = 100
RECORDS_LOCKED = 10
MOST_LAYOUTS = 20
FIELDS_GAINED = 3
"""Version 1 did not note which fields it hashed, so a record is also tried without its last few."""
WAIVE = waiver(Code.ALREADY_LOADED)


class FirstRecords:
    """By their converted values, so that a file which a spreadsheet saved in another style is still recognised."""

    def __init__(self, name: str, records: Sequence[Any]) -> None:
        self.name = name
        self._fields = [None if isinstance(record, BadRecord) else fields_of(record) for record in records]
        self.layout = list(next(filter(None, self._fields), ()))
        self.hashes = [None if fields is None else _hash(fields) for fields in self._fields]

    def sound_hashes(self, layout: Collection[str] | None = None) -> set[int]:
        if layout is None:
            return {each for each in self.hashes if each is not None}
        return {_hash({name: each[name] for name in layout if name in each}) for each in filter(None, self._fields)}

    def is_copy_of(self, other: "FirstRecords") -> bool:
        return _mostly_shared(self.sound_hashes(), other.sound_hashes())


@dataclass(frozen=True)
class Loads:
    """The files that a step has loaded, in the instances that differ from these values only in their files."""

    job: Blueprint
    step: str
    stored: Mapping[str, Any]
    non_file_identity: str
    instance_id: int | None = None

    def conflict_with(self, first: FirstRecords) -> Conflict | None:
        for hashes in self._hashes_to_try(first):
            for earlier in self._candidates(first.name, hashes):
                if _mostly_shared(set(earlier.record_hashes), hashes) and (conflict := self._conflict(first, earlier)):
                    return conflict
        return None

    def _hashes_to_try(self, first: FirstRecords) -> Iterator[set[int]]:
        """The record may have gained fields since the earlier file was loaded."""
        yield first.sound_hashes()
        known = RecordLayout.objects.filter(job_name=self.job.name).order_by("-id").values_list("fields", flat=True)
        for layout in known[:MOST_LAYOUTS]:
            if not layout:
                yield from (first.sound_hashes(first.layout[: -1 - gained]) for gained in range(FIELDS_GAINED))
            elif set(layout) < set(first.layout):
                yield first.sound_hashes(layout)

    def _candidates(self, name: str, hashes: set[int]) -> Iterator[LoadedFile]:
        """A step that the job no longer has may be this one, renamed."""
        alike = JobInstance.objects.filter(values.alike(self.job, self.stored, self.non_file_identity))
        files = LoadedFile.objects.filter(record_hashes__overlap=list(hashes), instance__in=alike)
        files = files.filter(Q(step=self.step) | ~Q(step__in=list(self.job.steps)))
        for file in files.order_by("-id")[:100]:
            if file.instance_id != self.instance_id or (file.name != name and file.name in self._own_files):
                yield file

    @cached_property
    def _own_files(self) -> set[str]:
        return {file["name"] for file in arguments.all_files(self.stored)}

    def _conflict(self, first: FirstRecords, earlier: LoadedFile) -> Conflict | None:
        if earlier.instance_id == self.instance_id:
            return copy_in_folder(first.name, earlier.name)
        executions = JobExecution.objects.filter(instance=earlier.instance_id, kind=ExecutionKind.RUN)
        last = executions.order_by("attempt").last()
        remedies = [WAIVE]
        if (
            last
            and not StepExecution.objects.filter(execution__in=executions, name=earlier.step, written__gt=0).exists()
        ):
            return None  # Pruning keeps only the files of steps that wrote.
        if last and last.is_unfinished:
            remedies.insert(0, Remedy(Action.RESTART, "If this is a corrected copy", last))
        elif last and last.instance.skip_causes.filter(open__gt=0).exists():
            remedies.insert(0, Remedy(Action.REPLAY, "To load only what was skipped", last))
        message = (
            f"The first records of {first.name} were already loaded by {last or 'a run that has since been pruned'}, "
            f"from {earlier.name}, and would be stored twice."
        )
        return Conflict(
            Code.ALREADY_LOADED, message, remedies, last, {"file": first.name, "earlier_file": earlier.name}
        )


def copy_in_folder(name: str, original: str) -> Conflict:
    message = (
        f"{name} is a copy of {original}, wholly or in part, so its records would be stored twice. Remove one of them."
    )
    return Conflict(Code.ALREADY_LOADED, message, [WAIVE], facts={"file": name, "earlier_file": original})


class DoubleGuard:
    """Checks each file's first records before they are written, and remembers those that are then committed."""

    def __init__(self, job: Blueprint, step: StepExecution) -> None:
        execution = step.execution
        self._step = step
        self._loads = Loads(
            job, step.name, execution.parameters, execution.instance.non_file_identity, execution.instance_id
        )
        self._source = step.source
        self._wanted = 0
        self._hashes: Sequence[int | None] = ()
        self._loaded = LoadedFile()

    def before_chunk(self, batch: Batch) -> None:
        """Call this before the processor can change the records."""
        instance, begins_file = self._step.execution.instance, batch.source != self._source
        if begins_file:
            self._source, self._wanted = batch.source, FIRST_RECORDS
            self._loaded = LoadedFile(instance=instance, step=self._step.name, name=batch.source, record_hashes=[])
        first = FirstRecords(batch.source, batch.records[: self._wanted])
        self._hashes = first.hashes
        self._wanted -= len(self._hashes)
        if begins_file:
            _remember_layout(instance.job_name, first.layout)
        if begins_file and not instance.may_reload:
            self._wait_for_copies()
            if conflict := self._loads.conflict_with(first):
                raise Held(conflict)

    def after_chunk(self, at_fault: Collection[int]) -> None:
        if self._hashes:
            sound = (each for index, each in enumerate(self._hashes) if each is not None and index not in at_fault)
            self._loaded.record_hashes.extend(sound)
            self._loaded.save()

    def _wait_for_copies(self) -> None:
        """Of two copies that start at once, the second checks only when the first has committed."""
        keys = sorted([each for each in self._hashes if each is not None][:RECORDS_LOCKED])
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(key) FROM unnest(%s::bigint[]) key", [keys])


def _remember_layout(job_name: str, fields: list[str]) -> None:
    """Two steps may add one layout at once. That does no harm, where a unique key would make one of them wait."""
    known = {"job_name": job_name, "digest": values.digest(sorted(fields))}
    if fields and not RecordLayout.objects.filter(**known).exists():
        RecordLayout.objects.create(**known, fields=list(map(storable, fields)))


def _mostly_shared(old: set[int], new: set[int]) -> bool:
    return 2 * len(old & new) > min(len(old), len(new))


def _hash(fields: Mapping[str, str]) -> int:
    digest = hashlib.blake2b(ascii(sorted(fields.items())).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
