"""Files, through Django's storage API, saved so that they survive a power cut."""

import hashlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path
from typing import IO, Any, BinaryIO, NotRequired, TypedDict, cast

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from jobs.definition.errors import JobError
from jobs.files.ranges import RangeReader
from jobs.models import StoredFile

ROOT = "batchadmin"


class FileEntry(TypedDict):
    """A stored file, as a parameter or a step's spec holds it."""

    name: str
    size: int
    sha256: str
    path: str
    options: NotRequired[dict[str, Any]]


class MissingFile(JobError, FileNotFoundError):
    cause = "A stored file is missing"


class DamagedFile(JobError):
    cause = "A stored file is damaged"


class StorageFull(JobError):
    cause = "The disk is full"


def backend() -> Storage:
    return storages["batchadmin" if "batchadmin" in settings.STORAGES else "default"]


def open_file(path: str, name: str = "") -> BinaryIO:
    try:
        file = backend().open(path, "rb")
    except FileNotFoundError as error:
        cure = "Give every worker and console the same storage, one shared folder or one bucket, and restart."
        raise MissingFile(f"The stored file {_named(path, name)} is not in this machine's storage. {cure}") from error
    remote = getattr(file, "obj", None)  # django-storages' name for an S3 object
    # Only the storage itself can unpack an object that it compressed, or has the key to one that it encrypted.
    if remote is None or remote.content_encoding or remote.sse_customer_algorithm:
        return cast("BinaryIO", file.file)
    return io.BufferedReader(RangeReader(remote))


class Opener:
    """Opens a stored file. With `verify`, the first opening checks its size and its hash.

    A bucket keeps checksums of its own, so there only the size is checked, which needs no second download.
    """

    def __init__(self, entry: FileEntry, *, verify: bool) -> None:
        self._entry = entry
        self._verify = verify

    def __call__(self) -> BinaryIO:
        path, name = self._entry["path"], self._entry["name"]
        with ExitStack() as closing:
            file = closing.enter_context(open_file(path, name))
            if self._verify:
                size = file.seek(0, io.SEEK_END)
                trusts_hash = size == self._entry["size"] and not isinstance(backend(), FileSystemStorage)
                if not trusts_hash:
                    _check(self._entry, _describe(name, path, file))
                file.seek(0)
                self._verify = False
            closing.pop_all()
        return file


def is_intact(entry: FileEntry) -> bool:
    try:
        Opener(entry, verify=True)().close()
    except (MissingFile, DamagedFile):
        return False
    return True


def read_verified(entry: FileEntry) -> bytes:
    content = read_file(entry["path"], entry["name"])
    _check(entry, _describe(entry["name"], entry["path"], io.BytesIO(content)))
    return content


@contextmanager
def explaining_full_disk(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A library may wrap the error that it met.
        if not any(getattr(each, "errno", None) in (ENOSPC, EDQUOT) for each in (error, error.__context__)):
            raise
        raise StorageFull(f"There is no room on the disk for {name}. Free some space, and try again.") from None


def scratch_file() -> BinaryIO:
    """Beside the uploads, since /tmp is often small, or memory."""
    return cast("BinaryIO", tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))


def read_file(path: str, name: str = "") -> bytes:
    with open_file(path, name) as file:
        return file.read()


def save(folder: str, content: IO[bytes]) -> str:
    """Save under a name that nobody else has, so that a stale worker cannot overwrite anything. Return the path."""
    storage = backend()
    file = content if isinstance(content, File) else File(content)
    path = f"{ROOT}/{folder}/{uuid.uuid4().hex}"
    try:
        path = storage.save(path, file)
        if isinstance(storage, FileSystemStorage):
            # The folders may be new as well, and a file is only as durable as the entries that lead to it.
            for entry in (Path(path), *Path(path).parents):
                _sync(storage.path(str(entry)))
    except OSError:
        with suppress(OSError):
            storage.delete(path)
        raise
    return path


def store(folder: str, name: str, content: IO[bytes]) -> StoredFile:
    """Save a file, and describe the saved copy, which cannot change. The caller saves the row."""
    with explaining_full_disk(name):
        return _store(folder, name, content)


def _store(folder: str, name: str, content: IO[bytes]) -> StoredFile:
    if isinstance(backend(), FileSystemStorage):
        path = save(folder, content)
        with open_file(path) as copy:
            return _describe(name, path, copy)
    with scratch_file() as copy:  # What is sent and what is hashed are the same, with no download.
        content.seek(0)
        shutil.copyfileobj(content, copy)
        stored = _describe(name, "", copy)
        copy.seek(0)
        stored.path = save(folder, copy)
        return stored


def delete(paths: Iterable[str]) -> None:
    for path in paths:
        backend().delete(path)


def delete_folder(folder: str) -> int:
    """Return how many files it held."""
    storage, count = backend(), 0
    with suppress(FileNotFoundError):
        folders, files = storage.listdir(f"{ROOT}/{folder}")
        delete(f"{ROOT}/{folder}/{name}" for name in files)
        count = len(files) + sum(delete_folder(f"{folder}/{name}") for name in folders)
        storage.delete(f"{ROOT}/{folder}")
    return count


def _check(entry: FileEntry, found: StoredFile) -> None:
    """Version 1 kept no hash of an output's parts, but none of them is empty."""
    if found.sha256 == entry["sha256"] or (not entry["sha256"] and found.size):
        return
    is_same_size = entry["size"] in (found.size, None)
    how = "is not what was stored" if is_same_size else f"has {found.size:,} bytes, but {entry['size']:,} were stored"
    raise DamagedFile(
        f"The stored file {_named(found.path, found.name)} {how}. Restore it from a backup and restart or, if it is "
        "an input, restart with the same file."
    )


def _named(path: str, name: str) -> str:
    return f"{name} ({path})" if name else path


def _describe(name: str, path: str, copy: BinaryIO) -> StoredFile:
    copy.seek(0)
    digest = hashlib.file_digest(cast("Any", copy), "sha256").hexdigest()
    return StoredFile(name=name, size=copy.seek(0, io.SEEK_END), sha256=digest, path=path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
