"""Files, through Django's storage API, saved so that they survive a power cut."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from jobs.models import StoredFile

ROOT = "batchadmin"


def backend() -> Storage:
    return storages["batchadmin" if "batchadmin" in settings.STORAGES else "default"]


def open_file(path: str) -> BinaryIO:
    return cast("BinaryIO", backend().open(path, "rb").file)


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
    path = save(folder, content)
    with open_file(path) as copy:
        digest = hashlib.file_digest(cast("Any", copy), "sha256").hexdigest()
    return StoredFile(name=name, size=backend().size(path), sha256=digest, path=path)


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


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
