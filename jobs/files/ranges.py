"""Reads an S3 object a range at a time. django-storages downloads all of it at every opening, even for one line.

fsspec's files have one size of range, which either makes a preview fetch megabytes or a load send many more requests.
"""

import io
from contextlib import suppress
from typing import Any

FIRST_RANGE = 2**18
LARGEST_RANGE = 2**23
ATTEMPTS = 3


class RangeReader(io.RawIOBase):
    """Over boto3's `Object`. Ranges grow while reading goes on, and no connection is held open between them."""

    def __init__(self, remote: Any) -> None:
        self._remote = remote
        self._size: int = remote.content_length
        self._position = self._start = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("Cannot seek to before the start of a file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        end = self._start + len(self._held)
        if not self._start <= self._position < end:
            length = min(max(2 * len(self._held), FIRST_RANGE), LARGEST_RANGE) if self._position == end else FIRST_RANGE
            self._start, self._held = self._position, self._fetch(length)
        data = memoryview(self._held)[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._held = b""
        super().close()

    def _fetch(self, length: int) -> bytes:
        """boto3 repeats a request that fails, but not one whose answer breaks off."""
        from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError

        def get() -> bytes:
            last = min(self._position + length, self._size) - 1
            data: bytes = self._remote.get(Range=f"bytes={self._position}-{last}")["Body"].read()
            return data

        for _ in range(ATTEMPTS - 1):
            with suppress(IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                return get()
        return get()
