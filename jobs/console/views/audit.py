"""Who did that?"""

from django.http import HttpResponse
from django.shortcuts import render

from jobs.console.pages import Request, page
from jobs.console.paging import paginate
from jobs.models import AuditEntry
from jobs.operations.access import Actor, Permission
from jobs.web.filters import AuditFilter


@page(Permission.ADMINISTER)
def audit(request: Request, actor: Actor) -> HttpResponse:
    search = AuditFilter(request.GET, AuditEntry.objects.visible_to(actor), actor=actor)
    return render(request, "batch/audit.html", {"search": search, "page": paginate(request, search.rows)})
