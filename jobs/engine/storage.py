"""Files, through Django's storage API, saved so that they survive a power cut."""

import hashlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from jobs.definition.errors import JobError
from jobs.engine.ranges import RangeReader
from jobs.models import StoredFile

ROOT = "batchadmin"


class MissingFile(JobError, FileNotFoundError):
    cause = "A stored file is missing"


def backend() -> Storage:
    return storages["batchadmin" if "batchadmin" in settings.STORAGES else "default"]


def open_file(path: str) -> BinaryIO:
    try:
        file = backend().open(path, "rb")
    except FileNotFoundError as error:
        cure = "Give every worker and console the same storage, one shared folder or one bucket, and restart."
        raise MissingFile(f"The stored file {path} is not in this machine's storage. {cure}") from error
    remote = getattr(file, "obj", None)  # django-storages' name for an S3 object
    # Only the storage itself can unpack an object that it compressed, or has the key to one that it encrypted.
    if remote is None or remote.content_encoding or remote.sse_customer_algorithm:
        return cast("BinaryIO", file.file)
    return io.BufferedReader(RangeReader(remote))


def scratch_file() -> BinaryIO:
    """Beside the uploads, since /tmp is often small, or memory."""
    return cast("BinaryIO", tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))


def read_file(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def save(folder: str, content: IO[bytes]) -> str:
    """Save under a name that nobody else has, so that a stale worker cannot overwrite anything. Return the path."""
    storage = backend()
    file = content if isinstance(content, File) else File(content)
    path = storage.save(f"{ROOT}/{folder}/{uuid.uuid4().hex}", file)
    if isinstance(storage, FileSystemStorage):
        # The folders may be new as well, and a file is only as durable as the entries that lead to it.
        for entry in (Path(path), *Path(path).parents):
            _sync(storage.path(str(entry)))
    return path


def store(folder: str, name: str, content: IO[bytes]) -> StoredFile:
    """Save a file, and describe the saved copy, which cannot change. The caller saves the row."""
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


def _describe(name: str, path: str, copy: BinaryIO) -> StoredFile:
    copy.seek(0)
    digest = hashlib.file_digest(cast("Any", copy), "sha256").hexdigest()
    return StoredFile(name=name, size=copy.tell(), sha256=digest, path=path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
