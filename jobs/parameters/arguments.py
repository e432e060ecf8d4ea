"""The values of a job's parameters, as JSON in the repository and as typed values in the job."""

import datetime
import enum
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import JobError
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.definition.read_options import ReadOptions
from jobs.files import storage
from jobs.files.storage import FileEntry
from jobs.models import StoredFile
from jobs.parameters import secrets


def encode(parameter: Parameter, value: Any) -> Any:
    """Any value but a file's."""
    if value is None:
        return None
    if parameter.secret:
        return secrets.seal(value)
    return [_encode_one(each) for each in value] if parameter.many else _encode_one(value)


def encode_file(file: StoredFile) -> FileEntry:
    return {"name": file.name, "size": file.size, "sha256": file.sha256, "path": file.path}


def entry_of(file: InputFile) -> FileEntry:
    stored: FileEntry = {"name": file.name, "size": file.size, "sha256": file.sha256, "path": file.stored_at}
    return {**stored, "options": file.options.given()}


def input_file(entry: FileEntry, *, verify: bool = False) -> InputFile:
    """The reverse of `entry_of`. A path that is a `Path` is a file that a preview reads where it lies."""
    path: str | Path = entry["path"]
    opener: Any = partial(path.open, "rb") if isinstance(path, Path) else storage.Opener(entry, verify=verify)
    options = ReadOptions(**entry.get("options", {}))
    return InputFile(entry["name"], entry["size"], opener, entry["sha256"], options, str(path))


def files_in(stored: Any) -> list[FileEntry]:
    """The files in one stored value: a file's one, a folder's many, and otherwise none."""
    if not isinstance(stored, dict) or secrets.is_sealed(stored):
        return []
    return list(stored.get("files", [stored]))


def all_files(stored: Mapping[str, Any]) -> Iterator[FileEntry]:
    for value in stored.values():
        yield from files_in(value)


def decode(blueprint: Blueprint, stored: Mapping[str, Any], *, verify: bool = False) -> dict[str, Any]:
    """With `verify`, a file is checked against its hash when it is first opened."""
    values = {}
    for name, parameter in blueprint.parameters.items():
        if name in stored:
            values[name] = decode_one(parameter, stored[name], verify=verify)
        elif parameter.required:
            raise JobError(f"The job has gained the parameter {name} since this launch. Restart it, giving {name}.")
        else:
            values[name] = parameter.default_value()
    return values


def redactor(stored: Mapping[str, Any], job: Blueprint | None = None) -> secrets.Redactor:
    return secrets.Redactor(secrets_in(stored, job))


def secrets_in(stored: Mapping[str, Any], job: Blueprint | None) -> list[str]:
    known = [each.own_secret for each in job.parameters.values()] if job else []
    for name, value in stored.items():
        if secrets.is_sealed(value):
            with suppress(JobError):  # What cannot be decrypted cannot leak. `decode` reports it.
                known.append(secrets.unseal(name, value))
    return known


def as_text(stored: Any) -> str:
    """A stored value as an operator reads it, and would type it."""
    if secrets.is_sealed(stored):
        return secrets.MASK
    if isinstance(stored, dict):
        return str(stored["name"])
    if isinstance(stored, list):
        return ", ".join(map(as_text, stored))
    if isinstance(stored, bool):
        return "yes" if stored else "no"
    return "" if stored is None else str(stored)


def _encode_one(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return str(value.value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | float):
        return format(Decimal(str(value)), "f")
    return value


def decode_one(parameter: Parameter, stored: Any, *, verify: bool = False) -> Any:
    if stored is None:
        return None
    if secrets.is_sealed(stored):
        return secrets.unseal(parameter.name, stored)
    try:
        if parameter.takes_files:
            files = _InputFiles(files_in(stored), stored.get("options", {}), verify)
            return files[0] if parameter.kind == ParameterKind.FILE else InputFolder(stored["name"], files)
        return [_typed(parameter, each) for each in stored] if parameter.many else _typed(parameter, stored)
    except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError):
        raise JobError(
            f"The parameter {parameter.name} has changed since this launch, and is now {parameter.expects}. "
            "Abandon this execution and launch a new one."
        ) from None


def _typed(parameter: Parameter, stored: Any) -> Any:
    if parameter.kind == ParameterKind.CHOICE:
        members = typing.get_args(parameter.type) or list(parameter.type)
        return members[parameter.choices.index(str(stored))]
    if parameter.kind in (ParameterKind.DATE, ParameterKind.TIME, ParameterKind.DATETIME):
        return parameter.type.fromisoformat(stored)
    return parameter.type(stored)


@dataclass(frozen=True)
class _InputFiles(Sequence[InputFile]):
    """Made as they are asked for, since each partition of a large folder needs only one."""

    stored: Sequence[FileEntry]
    options: Mapping[str, Any]
    verify: bool

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _InputFiles(self.stored[index], self.options, self.verify)
        file: FileEntry = self.stored[index]
        # A folder's corrected file has an encoding of its own.
        return input_file({**file, "options": {**self.options, **file.get("options", {})}}, verify=self.verify)
