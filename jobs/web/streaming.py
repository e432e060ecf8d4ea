"""Responses that hold one piece of a download at a time, under WSGI and ASGI alike."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import IO

from asgiref.sync import sync_to_async
from django.db import connections
from django.http import FileResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from jobs.db.unpooled import is_pooled
from jobs.files import storage
from jobs.operations.refusals import NotFound


class StreamedResponse(StreamingHttpResponse):
    def __iter__(self) -> Iterator[bytes]:
        for piece in super().__iter__():
            _return_pooled_connections()
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Django would first gather all the pieces in a list."""
        if self.is_async:  # A middleware has put content of its own here.
            async for piece in super().__aiter__():
                yield piece
            return
        pieces = iter(self)
        take = sync_to_async(lambda: next(pieces, None))
        while (taken := await take()) is not None:
            yield taken


class StreamedFile(StreamedResponse, FileResponse):
    block_size = 2**18

    def __init__(self, file: IO[bytes], name: str, media_type: str) -> None:
        super().__init__(file, as_attachment=True, filename=name, content_type=media_type)
        _return_pooled_connections()  # A WSGI server may send the file by itself.


def attachment(text: Iterable[str | bytes], name: str, media_type: str) -> StreamingHttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=name) or ""
    headers = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Disposition": disposition}
    return StreamedResponse(text, headers=headers)


def stored_file(path: str, name: str) -> FileResponse:
    try:
        file = storage.open_file(path)
    except FileNotFoundError:
        raise NotFound(f"{name} is no longer in storage.") from None
    return StreamedFile(file, re.sub(r"[\x00-\x1f/\\]", "_", name), "application/octet-stream")


def _return_pooled_connections() -> None:
    """A slow client must not keep one from the project's other requests."""
    for database in connections.all(initialized_only=True):
        if is_pooled(database) and not database.in_atomic_block:
            database.close()
