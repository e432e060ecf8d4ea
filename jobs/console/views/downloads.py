"""An execution's files. They are always attachments, so that a browser never takes one for a page."""

import re
from collections.abc import Iterable

from django.http import FileResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header

from jobs.console.pages import Request, page
from jobs.console.streaming import StreamedFile, StreamedResponse
from jobs.engine import arguments, storage
from jobs.models import Output
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import NotFound


@page(Permission.VIEW_RECORDS)
def output(request: Request, actor: Actor, number: int, output_id: int) -> FileResponse:
    outputs = Output.objects.filter(instance=actor.execution(number).instance_id).select_related("file")
    found = get_object_or_404(outputs, pk=output_id)
    return stored_file(found.file.path, found.name)


@page(Permission.VIEW_RECORDS)
def input_file(request: Request, actor: Actor, number: int, name: str, index: int) -> FileResponse:
    files = arguments.files_in(actor.execution(number).parameters.get(name))
    if index >= len(files):
        raise NotFound(f"Execution #{number} has no such file.")
    return stored_file(files[index]["path"], files[index]["name"])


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
