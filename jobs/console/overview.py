from django.http import HttpResponse
from django.shortcuts import render

from jobs.console.pages import Request, page
from jobs.operations.access import Actor, Permission


@page(Permission.VIEW_RUNS)
def overview(request: Request, actor: Actor, **_: object) -> HttpResponse:
    return render(request, "batch/base.html")
