"""Checks the corrected files that a restart brings."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import BadFile, CannotBeTried, JobError
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.steps import StepKind
from jobs.engine.checkpoints import correction
from jobs.engine.checkpoints.spec import Spec
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.errors import StepError, describe
from jobs.engine.rolled_back import open_rolled_back
from jobs.files import storage
from jobs.files.storage import FileEntry
from jobs.models import JobExecution, Status, StepExecution
from jobs.operations import preflight
from jobs.operations.refusals import BadParameters
from jobs.parameters import arguments


def keeping_same_files(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A file that has only been copied again, or renamed, keeps its name and, if that is whole, its first copy."""
    kept = dict(new)
    for name, value in new.items():
        before, after = arguments.files_in(old.get(name)), arguments.files_in(value)
        if before and sorted(file["sha256"] for file in before) == sorted(file["sha256"] for file in after):
            copies = {file["sha256"]: file for file in after}
            files = [_whole(file, copies[file["sha256"]]) for file in before]
            same = {**old[name], "files": files} if "files" in value else files[0]
            kept[name] = {**same, "options": value["options"]}
    return kept


def _whole(old: FileEntry, copy: FileEntry) -> FileEntry:
    is_kept = old["path"] == copy["path"] or storage.is_intact(old)
    return {**copy, "name": old["name"], "path": old["path"] if is_kept else copy["path"]}


def preview_changed_files(job: Blueprint, last: JobExecution, stored: Mapping[str, Any]) -> list[preflight.FilePreview]:
    changed = _changed(last.parameters, stored)
    if changed and last.is_replay:
        raise BadParameters(dict.fromkeys(changed, "A replay reads no file. Correct its records instead."))
    return preflight.preview_files(job, stored) if changed else []


def compare_files(
    job: Blueprint, last: JobExecution, steps: Mapping[str, StepExecution], stored: Mapping[str, Any]
) -> list[correction.Rebase]:
    """Compare the old and the new files for every step that has read from one that changed."""
    changed = [name for name in _changed(last.parameters, stored) if arguments.files_in(last.parameters.get(name))]
    try:
        with preflight.blaming_files(stored):
            return list(_rebases(job, steps, {name: last.parameters[name] for name in changed}, stored))
    except (StepError, JobError) as raised:
        reason = describe(raised.error if isinstance(raised, StepError) else raised).message
        message = f"The file could not be compared with the earlier one. {arguments.redactor(stored)(reason)}"
        raise BadParameters({changed[0]: message}, code="bad_file") from None


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name, value in new.items() if _contents(value) and _contents(value) != _contents(old.get(name))]


def _contents(value: Any) -> list[Any]:
    return [(file["sha256"], {**value["options"], **file.get("options", {})}) for file in arguments.files_in(value)]


def _rebases(
    job: Blueprint, steps: Mapping[str, StepExecution], replaced: Mapping[str, Any], stored: Mapping[str, Any]
) -> Iterator[correction.Rebase]:
    if not replaced:
        return
    after = arguments.decode(job, stored, verify=True)
    before = after | {
        name: arguments.decode_one(job.parameters[name], old, verify=True) for name, old in replaced.items()
    }
    old_hashes = {file["sha256"] for file in arguments.all_files(replaced)}
    context: dict[str, Any] = {}
    for step in sorted(steps.values(), key=lambda step: step.pk):
        context.update(step.context)
        definition = job.steps.get(step.name)
        begins_anew = step.superseded or (definition and definition.always and step.status == Status.COMPLETED)
        if not definition or step.kind != StepKind.CHUNKED or begins_anew:
            continue
        for row in step.partitions.select_related("execution") if definition.partitions else [step]:
            files = Spec.stored_in(row).files
            may_read_them = not files or any(file["sha256"] in old_hashes for file in files)
            if may_read_them and (row.read or row.status == Status.COMPLETED or not row.exactly_once):
                yield from StepFiles(job, row, {**context, **row.context}).compare(before, after)


def _hashes(value: Any) -> list[str]:
    files = value if isinstance(value, InputFolder) else [value]
    return [file.sha256 for file in files if isinstance(file, InputFile)]


class StepFiles:
    """Only running a step's own code shows which of a job's files it reads."""

    def __init__(self, job: Blueprint, step: StepExecution, context: Mapping[str, Any]) -> None:
        self._job = job
        self._step = step
        self._context = context
        self._opened_changed_file = False

    def compare(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[correction.Rebase]:
        watched = {name: self._watch(value, after[name]) for name, value in before.items()}
        with self._until_a_changed_file(), self._open_rolled_back(watched) as pipeline:
            # One record more than was read, which opens the file that comes next.
            for _ in correction.batches(pipeline.reader, self._step.read + 1 if pipeline.reader.may_open_files else 0):
                if self._opened_changed_file:
                    break
        if not self._opened_changed_file:
            return []
        has_same_bytes = all(_hashes(value) == _hashes(after[name]) for name, value in before.items())
        if has_same_bytes and self._step.read and not self._can_begin(before):
            before = after
        with self._open_rolled_back(before) as old, self._open_rolled_back(after) as new:
            rebase = correction.Comparison(self._step, self._job.steps[self._step.name]).run(old.reader, new.reader)
        # A reader that also has a file of this machine is compared again by its worker, from the stored copy.
        return [rebase] if all(file.stored_at for file in rebase.files) else []

    def _can_begin(self, values: Mapping[str, Any]) -> bool:
        """An older version may have begun a file by a guess, where this one needs a read option."""
        try:
            with self._open_rolled_back(values) as pipeline:
                next(correction.batches(pipeline.reader, 1), None)
        except StepError as problem:
            return not isinstance(problem.error, BadFile)
        return True

    @contextmanager
    def _until_a_changed_file(self) -> Iterator[None]:
        """The fault that the step failed on may lie just beyond what it read."""
        try:
            yield
        except StepError as problem:
            if not isinstance(problem.error, BadFile | CannotBeTried) and not self._opened_changed_file:
                raise

    def _open_rolled_back(self, values: Mapping[str, Any]) -> AbstractContextManager[OpenPipeline]:
        step = self._job.steps[self._step.name]
        return open_rolled_back(self._job, step, values, context=self._context, partition=self._step.partition)

    def _watch(self, old: Any, new: Any) -> Any:
        if isinstance(old, InputFolder):
            files = {file.name: file for file in new or ()}
            return replace(old, files=[self._watch(file, files.get(file.name)) for file in old])
        if not isinstance(old, InputFile) or old == new:
            return old

        def open_watched() -> BinaryIO:
            self._opened_changed_file = True
            return old.open()

        return replace(old, open=open_watched)
