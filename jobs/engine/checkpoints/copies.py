"""Gives a reader stored copies of its files, so that every attempt on every worker reads the same bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from jobs.conflicts import Code, Conflict, Held, remedies_of_hold
from jobs.definition.errors import BadFile, JobError
from jobs.definition.files import InputFile
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import correction
from jobs.engine.checkpoints.spec import Spec
from jobs.engine.errors import StepError
from jobs.files import storage
from jobs.files.storage import FileEntry
from jobs.models import FileCopy, JobExecution, StepExecution
from jobs.parameters import arguments, values
from jobs.records.reader import Reader

Entries = Sequence[FileEntry]
MOST_NAMED = 3


class NoSuchFile(JobError):
    cause = "The step's file cannot be read"


def use_stored(reader: Reader, entries: Entries) -> None:
    """A file that was uploaded again, because its first copy was lost, stands in for that copy."""
    if entries:
        paths = {file.sha256: file.stored_at for file in reader.input_files if file.stored_at}
        reader.input_files = [
            arguments.input_file({**entry, "path": paths.get(entry["sha256"], entry["path"])}, verify=True)
            for entry in entries
        ]


def settle(attempt: Attempt, reader: Reader, was: Spec) -> list[FileEntry]:
    """Choose the files that the reader gets, and return their entries for the spec.

    Within an execution they never change. A restart takes them as they are now, if they agree with what is committed.
    """
    row = attempt.row
    has_begun = bool(was.files) and (row.read > 0 or correction.may_have_sent_more(row))
    if has_begun and (was.execution == row.execution_id or Code.FILE_CHANGED in row.execution.waived):
        use_stored(reader, was.files)
        return list(map(arguments.entry_of, reader.input_files))
    if has_begun:
        _hold_if_list_differs(attempt, was.files, reader.input_files)
    if reader.input_files:
        reader.input_files = [file if file.stored_at else _copy_of(attempt, file) for file in reader.input_files]
    entries = list(map(arguments.entry_of, reader.input_files))
    if has_begun and list(map(_content, was.files)) != list(map(_content, entries)):
        _rebase(attempt, was.files, reader.input_files)
    return entries


def _copy_of(attempt: Attempt, file: InputFile) -> InputFile:
    """Each execution looks at a path once, however many partitions or workers read it."""
    row = attempt.row
    key = {
        "instance_id": row.execution.instance_id,
        "step": row.name,
        "origin": values.digest(file.origin or file.name),
    }
    known = FileCopy.objects.filter(**key).first()
    if known and _is_settled(known, row.execution):
        entry = known.entry
    else:
        fresh = _store(attempt, file, known)
        with attempt.claim.transaction():
            copy, _ = FileCopy.objects.select_for_update(no_key=True).get_or_create(**key, defaults={"entry": fresh})
            if copy.taken_in != row.execution_id:
                copy.entry, copy.taken_in = _successor(attempt, copy, fresh), row.execution_id
                copy.save()
        entry = copy.entry
        if fresh not in (entry, known and known.entry):
            storage.delete([fresh["path"]])
    return replace(arguments.input_file(entry, verify=True), options=file.options)


def _is_settled(copy: FileCopy, execution: JobExecution) -> bool:
    follows_older_run = copy.is_repeated and execution.starts_after is not None
    return follows_older_run or copy.taken_in == execution.pk or Code.FILE_CHANGED in execution.waived


def _store(attempt: Attempt, file: InputFile, known: FileCopy | None) -> FileEntry:
    try:
        content = file.open()
    except OSError as error:
        if known and isinstance(error, FileNotFoundError):
            return cast("FileEntry", known.entry)
        raise NoSuchFile(
            f"{file.origin or file.name} cannot be read on {attempt.row.worker}: {error.strerror}. If an earlier step "
            "makes it, have it write an output, which every worker can read."
        ) from None
    with content:
        folder = f"instances/{attempt.row.execution.instance.key}/copies"
        return arguments.encode_file(storage.store(folder, file.name, content))


def _successor(attempt: Attempt, copy: FileCopy, fresh: FileEntry) -> FileEntry:
    """A changed file is only taken if it can be compared with all that was written from the old one."""
    row, old = attempt.row, cast("FileEntry", copy.entry)
    if old["sha256"] == fresh["sha256"]:
        return old if old == fresh or storage.is_intact(old) else fresh
    siblings = StepExecution.objects.filter(parent=row.parent_id or 0, read__gt=0).exclude(pk=row.pk)
    if copy.is_repeated and not row.read:
        since = f"{row.name} read it, and what that wrote has to be written again"
    elif siblings.filter(spec__files__contains=[{"sha256": old["sha256"]}]).exists():
        since = f"other partitions of {row.name} read it"
    else:
        return fresh
    storage.delete([fresh["path"]])
    raise _held(attempt, f"{old['name']} has changed since {since}. Put it back.", {"file": old["name"]})


def _content(entry: FileEntry) -> tuple[Any, ...]:
    return entry["sha256"], entry["options"]


def _hold_if_list_differs(attempt: Attempt, entries: Entries, files: Sequence[InputFile]) -> None:
    """One file may come back under another name. In a list, a name is a file's place."""
    old, new = [entry["name"] for entry in entries], [file.name for file in files]
    if old != new and not len(old) == len(new) == 1:
        gone, added = sorted(set(old) - set(new)), sorted(set(new) - set(old))
        changes = [f"{_some(names)} {verb}" for names, verb in ((gone, "left out"), (added, "added")) if names]
        message = (
            f"The step {attempt.row.name} began with {len(old):,} files, and now has {len(new):,}, with "
            f"{' and '.join(changes) or 'one of them repeated'}. Put the list back until this run has completed."
        )
        raise _held(attempt, message, {"left_out": gone[:100], "added": added[:100]})


def _rebase(attempt: Attempt, entries: Entries, files: Sequence[InputFile]) -> None:
    row, old, new = attempt.row, attempt.another(), attempt.another()
    partition = row if row.partition_number else None
    context = replace(attempt.open_context, dry_run=True)
    try:
        with old.built(partition) as before, new.built(partition) as after:
            after.reader.input_files = before.reader.input_files = files
            use_stored(before.reader, entries)
            before.reader.open(None, context)
            after.reader.open(None, context)
            rebase = correction.Comparison(row, attempt.step).run(before.reader, after.reader)
    except (StepError, BadFile) as raised:
        error = raised.error if isinstance(raised, StepError) else raised
        if not isinstance(error, BadFile):
            raise
        raise _held(attempt, f"The file has changed since the step began. {error}", {"file": error.file}) from None
    with attempt.claim.transaction():
        attempt.claim.save(checkpoint=row.checkpoint)  # Only the claim's holder may move it.
        rebase.save(attempt.row.execution.launched_by)


def _held(attempt: Attempt, message: str, facts: Mapping[str, Any]) -> Held:
    remedies = remedies_of_hold(Code.FILE_CHANGED, attempt.row.execution)
    return Held(Conflict(Code.FILE_CHANGED, message, remedies, facts={"step": attempt.row.name, **facts}))


def _some(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
