"""Brings a launch's files into storage, so that its input cannot change under it."""

import glob
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from django.core.files import File
from django.db import InterfaceError, OperationalError

from jobs import conf
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.files import storage
from jobs.models import JobExecution, StoredFile
from jobs.models.text import storable
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.folders import Stamp, stamp_of
from jobs.operations.refusals import Refusal
from jobs.parameters import arguments
from jobs.records.text import listing

MOST_FILES = 10_000
SAMPLE = "sample"
UPLOAD = "upload"
EXECUTION = "execution"
NOT_IN_A_PATH = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # The other surrogates stand for a name's odd bytes.


class BadParameterValue(Exception):
    """What is wrong with the value given for one parameter."""


@dataclass(frozen=True, slots=True)
class Incoming:
    """A file that is not in storage yet."""

    name: str
    open: Callable[[], Any]
    path: Path | None = None

    def sha256(self) -> str:
        with self.open() as content:
            content.seek(0)
            return hashlib.file_digest(content, "sha256").hexdigest()


def upload(actor: Actor, file: "File[bytes]") -> str:
    """Store a file ahead of its launch. Return the text that stands for it as a parameter's value."""
    actor.require(Permission.OPERATE)
    stored = _store(_name_of(file), file)
    stored.uploaded_by = actor.name
    stored.save()
    return f"{UPLOAD}:{stored.pk}"


class Staging:
    """The files of one request. Copies that no execution has kept are deleted when the request ends.

    A request that launches nothing reads the server's files `in_place`, since copying a large one takes long.
    """

    def __init__(self, actor: Actor, *, in_place: bool = False) -> None:
        self._actor = actor
        self._in_place = in_place
        self._copies: dict[str, StoredFile] = {}
        self._is_attached = False
        self.referred_to: dict[str, Any] = {}
        """The stored values of the executions that parameters were given as."""

    def find(
        self, parameter: Parameter, given: Any, *, is_correction: bool = False
    ) -> tuple[str, list[Incoming | StoredFile]]:
        """The name and the files of what was given: uploaded files, paths, or references such as `upload:7`.

        A corrected file goes by the name of the one that it replaces, whatever the parameter's pattern.
        """
        several = list(given) if isinstance(given, list | tuple) else [given]
        found = [(each, file) for each in several for file in self._find(parameter, each)]
        if parameter.kind == ParameterKind.FOLDER and not is_correction:
            _refuse_strays(parameter, [file.name for each, file in found if _is_upload(each)])
        files = [file for _, file in found]
        names = [file.name for file in files]
        if parameter.kind == ParameterKind.FILE and len(files) != 1:
            raise BadParameterValue(f"{parameter.name} takes one file, but {len(files)} were given.")
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise BadParameterValue(f"{parameter.name} has two files named {twice}. Rename one of them.")
        is_path = len(several) == 1 and isinstance(several[0], str | Path) and not _is_reference(str(several[0]))
        name = storable(str(several[0])) if is_path else f"{len(files):,} file{'s' * (len(files) != 1)}"
        return name, sorted(map(_in_place, files) if self._in_place else files, key=lambda file: file.name)

    def store(self, file: Incoming | StoredFile) -> StoredFile:
        if isinstance(file, StoredFile):
            return file
        with file.open() as content:
            stored = _store(file.name, content)
        self._copies[stored.path] = stored
        return stored

    def attach(self, execution: JobExecution) -> None:
        """Make the files that the execution's parameters name its inputs. Call it in the launch's transaction."""
        if paths := [file["path"] for file in arguments.all_files(execution.parameters)]:
            StoredFile.objects.bulk_create(self._copies[path] for path in paths if path in self._copies)
            # The lock keeps pruning from taking a file that was unused until now.
            files = list(StoredFile.objects.filter(path__in=paths).order_by("id").select_for_update(no_key=True))
            if len(files) < len(set(paths)):
                raise Refusal("A file has just been pruned. Upload it again.", code="bad_file")
            execution.inputs.add(*files)
            self._is_attached = True

    def clean_up(self, *, after_database_error: bool) -> None:
        """A commit whose answer was lost may still go through, and then its files are needed."""
        if not self._is_attached:
            storage.delete(self._copies)
        elif self._copies and not after_database_error:
            kept = StoredFile.objects.filter(path__in=list(self._copies)).values_list("path", flat=True)
            storage.delete(self._copies.keys() - set(kept))

    def _find(self, parameter: Parameter, given: Any) -> Collection[Incoming | StoredFile]:
        if isinstance(given, File):
            return [Incoming(_name_of(given), partial(nullcontext, given))]
        if not isinstance(given, str | Path) or NOT_IN_A_PATH.search(str(given)):
            raise BadParameterValue(f"{parameter.name} takes a {parameter.kind.value}. Give its path, or upload it.")
        if isinstance(given, Path) or not _is_reference(given) or (self._actor.is_trusted and os.path.lexists(given)):
            return _on_server(parameter, Path(given), None if self._actor.is_trusted else conf.input_dirs())
        kind, _, key = given.partition(":")
        if kind == SAMPLE:
            return _on_server(parameter, _sample(parameter, key), None)
        stored = self._stored(parameter, kind, int(key))
        if not stored:
            raise BadParameterValue(f"The file for {parameter.name} is no longer stored. Upload it again.")
        return stored

    def _stored(self, parameter: Parameter, kind: str, number: int) -> list[StoredFile]:
        if kind == UPLOAD:
            return list(StoredFile.objects.filter(pk=number, uploaded_by=self._actor.name))
        self._actor.require(Permission.VIEW_RECORDS)
        value = self.referred_to[parameter.name] = self._actor.execution(number).parameters.get(parameter.name)
        files = arguments.files_in(value)
        return list(StoredFile.objects.filter(path__in=[file["path"] for file in files]))


@contextmanager
def staging(actor: Actor, *, in_place: bool = False) -> Iterator[Staging]:
    files = Staging(actor, in_place=in_place)
    try:
        yield files
    except BaseException as error:
        files.clean_up(after_database_error=isinstance(error, OperationalError | InterfaceError))
        raise
    files.clean_up(after_database_error=False)


def _in_place(file: Incoming | StoredFile) -> Incoming | StoredFile:
    """Describe a file where it lies. Its path stays a `Path`, which JSON refuses, so no execution can keep it."""
    if isinstance(file, StoredFile) or not file.path or not (stamp := stamp_of(file.path)):
        return file
    path: Any = file.path
    return StoredFile(name=file.name, size=stamp.size, sha256=_remembered_sha256(file.path, stamp), path=path)


@lru_cache(maxsize=2 * MOST_FILES)
def _remembered_sha256(path: Path, _: Stamp) -> str:
    """The launch form asks again at each of its changes."""
    return Incoming(path.name, partial(path.open, "rb")).sha256()


def _is_reference(text: str) -> bool:
    kind, _, key = text.partition(":")
    return kind == SAMPLE or (kind in (UPLOAD, EXECUTION) and key.isdecimal() and len(key) < 19)


def _is_upload(given: Any) -> bool:
    return isinstance(given, File) or (isinstance(given, str) and given.startswith(f"{UPLOAD}:"))


def _is_data(name: str, pattern: str = "*") -> bool:
    """Neither a hidden file nor the lock that a spreadsheet leaves beside an open one is data."""
    return fnmatchcase(name.lower(), pattern.lower()) and not name.startswith((".", "~$"))


def _refuse_strays(parameter: Parameter, names: list[str]) -> None:
    """What would be left in a folder is refused in an upload, since someone has chosen it."""
    if strays := [name for name in names if not _is_data(name, parameter.pattern)]:
        raise BadParameterValue(
            f"{parameter.name} takes files that match {parameter.pattern} and are not hidden, "
            f"so not {listing(strays)}. Upload only such files."
        )


def _sample(parameter: Parameter, label: str) -> Path:
    samples: Mapping[str, Path] = parameter.samples
    wanted = label or next(iter(samples), "")
    path = next((path for name, path in samples.items() if wanted in (name, path.name)), None)
    if path is None:
        known = ", ".join(f"sample:{path.name}" for path in samples.values())
        raise BadParameterValue(
            f"{parameter.name} has no such sample. " + (f"It has {known}." if known else "Give a file.")
        )
    return path


def _on_server(parameter: Parameter, path: Path, allowed: list[Path] | None) -> list[Incoming]:
    """`allowed` holds the folders that the files must lie in, or is None if they may lie anywhere."""
    given = storable(str(path))
    if allowed is None:
        path = Path(os.path.expanduser(path))  # noqa: PTH111 - this one leaves an unknown ~name as it is
    elif not path.is_absolute():
        path = next((folder / path for folder in allowed if glob.glob(str(folder / path))), Path(*allowed[:1], path))  # noqa: PTH207
    try:
        _confine(parameter, path, allowed)
        paths = _matching(parameter, path, given) if parameter.kind == ParameterKind.FOLDER else [path]
        real = [_readable(parameter, _confine(parameter, each, allowed), given) for each in paths]
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or "it leads to itself"
        raise BadParameterValue(
            f'{parameter.name} is "{given}", which cannot be read: {reason}. Check the path.'
        ) from None
    base = os.path.commonpath([each.parent for each in paths])
    names = [storable(each.relative_to(base).as_posix()) for each in paths]
    return [Incoming(name, partial(each.open, "rb"), each) for name, each in zip(names, real, strict=True)]


def _matching(parameter: Parameter, path: Path, given: str) -> list[Path]:
    if path.is_dir():
        found = [each for each in path.iterdir() if _is_data(each.name, parameter.pattern)]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = [each for each in found if each.is_file() and _is_data(each.name)]
    if not files:
        wanted = f"no file that matches {parameter.pattern}" if path.is_dir() else "nothing there"
        raise BadParameterValue(f'{parameter.name} is "{given}", and there is {wanted}. Check the path.')
    if len(files) > MOST_FILES:
        raise BadParameterValue(f"{parameter.name} has more than {MOST_FILES:,} files. Launch them in several parts.")
    return files


def _confine(parameter: Parameter, path: Path, allowed: list[Path] | None) -> Path:
    real = path.resolve()
    if allowed is not None and not any(real.is_relative_to(folder) for folder in allowed):
        raise BadParameterValue(
            f"{parameter.name} must lie in one of the server's input folders. Upload the file, or have its folder "
            "added to BATCHADMIN_INPUT_DIRS."
        )
    return real


def _readable(parameter: Parameter, path: Path, given: str) -> Path:
    if path.exists() and not path.is_file():
        raise BadParameterValue(f'{parameter.name} is "{given}", which is not a file. Give the path of one file.')
    path.open("rb").close()
    return path


def _name_of(file: "File[bytes]") -> str:
    return storable(Path(file.name or "upload").name)


def _store(name: str, content: IO[bytes]) -> StoredFile:
    try:
        return storage.store(f"inputs/{uuid.uuid4().hex[:2]}", name, content)
    except storage.StorageFull as error:
        raise Refusal(str(error), code="storage_full") from None
