"""An execution's files. They are always attachments, so that a browser never takes one for a page."""

from django.http import FileResponse
from django.shortcuts import get_object_or_404

from jobs.console.pages import Request, page
from jobs.models import Output
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import NotFound
from jobs.parameters import arguments
from jobs.web.streaming import stored_file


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
