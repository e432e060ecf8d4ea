"""What a job has written to its outputs since the last commit, and can still be taken back."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from django.conf import settings

from jobs.files import storage
from jobs.models import StoredFile

MOST_IN_MEMORY = 2**20


class Unsaved:
    def __init__(self) -> None:
        self.finished: dict[str, StoredFile] = {}
        self._pieces: dict[str, IO[bytes]] = {}
        self._lock = threading.Lock()  # A processor may run in several threads.

    def append(self, name: str, content: bytes) -> None:
        with self._lock, storage.explaining_full_disk(name):
            if name not in self._pieces:
                folder = str(settings.FILE_UPLOAD_TEMP_DIR or "") or None
                self._pieces[name] = tempfile.SpooledTemporaryFile(MOST_IN_MEMORY, dir=folder)  # noqa: SIM115
            self._pieces[name].seek(0, 2)
            self._pieces[name].write(content)

    def appended(self) -> list[tuple[str, IO[bytes]]]:
        return list(self._pieces.items())

    def clear(self) -> None:
        self._go_back_to({}, {})

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """If the block raises, forget what it wrote."""
        sizes = {name: piece.seek(0, 2) for name, piece in self._pieces.items()}
        finished = dict(self.finished)
        try:
            yield
        except Exception:
            self._go_back_to(sizes, finished)
            raise

    def _go_back_to(self, sizes: dict[str, int], finished: dict[str, StoredFile]) -> None:
        self.finished = finished
        for name in list(self._pieces):
            if name in sizes:
                self._pieces[name].truncate(sizes[name])
            else:
                self._pieces.pop(name).close()
