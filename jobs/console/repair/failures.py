"""Failures: how many problems are there really?"""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from jobs.console.formats import counted
from jobs.console.pages import Request, go_back, page
from jobs.console.paging import number, paginate, whole_number
from jobs.operations import failures as operations
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import NotFound, Refusal

GROUPS_SHOWN = 50
REFUSALS_SHOWN = 3
RECENT = timedelta(days=7)


@page(Permission.VIEW_RUNS)
def failures(request: Request, actor: Actor) -> HttpResponse:
    if fingerprint := request.GET.get("cause"):
        return _one_cause(request, actor, fingerprint)
    visible, is_recent = operations.visible_failures(actor), request.GET.get("show") == "week"
    shown = (
        visible.filter(occurred_at__gt=timezone.now() - RECENT) if is_recent else visible.filter(operations.UNRESOLVED)
    )
    groups, causes = operations.groups_of(shown, GROUPS_SHOWN)
    context = {"groups": groups, "causes": causes, "is_recent": is_recent}
    context["executions"] = sum(group.executions for group in groups)
    return render(request, "batch/repair/failures.html", context)


@page(Permission.OPERATE, methods=["GET", "POST"])
def acknowledge(request: Request, actor: Actor, fingerprint: str) -> HttpResponse:
    context: dict[str, Any] = {}
    if request.method == "POST":
        note, version = request.POST.get("note", ""), whole_number(request.POST.get("version", ""))
        try:
            count = operations.acknowledge(actor, fingerprint, note, up_to=number(request, "up_to"), version=version)
        except Colliding as colliding:
            context["collision"] = colliding.collisions[0]
        else:
            messages.success(request, f"Acknowledged the failure of {counted(count, 'execution')}.")
            return go_back(request)
    context["group"] = operations.waiting_group(actor, fingerprint, number(request, "up_to"))
    return render(request, "batch/repair/acknowledge.html", context)


@page(Permission.OPERATE, methods=["POST"])
def restart(request: Request, actor: Actor, fingerprint: str) -> HttpResponse:
    typed = request.POST.get("skip_limit", "").strip()
    if (limit := whole_number(typed)) is None and typed:
        raise Refusal("The skip limit has to be a whole number, such as 500.")
    outcome = operations.restart_group(actor, fingerprint, up_to=number(request, "up_to"), skip_limit=limit)
    if outcome.done:
        messages.success(request, f"Restarted {counted(outcome.done, 'execution')}.")
    for execution, reason in outcome.refused[:REFUSALS_SHOWN]:
        messages.warning(request, f"{execution} was not restarted. {reason}")
    if more := len(outcome.refused[REFUSALS_SHOWN:]):
        messages.warning(request, f"Nor could {more:,} more be restarted. Each one's Restart page says why.")
    if outcome.left:
        messages.warning(request, f"{outcome.left:,} more are waiting. Restart again to go on with those.")
    return go_back(request)


def _one_cause(request: Request, actor: Actor, fingerprint: str) -> HttpResponse:
    alike = operations.visible_failures(actor).filter(fingerprint=fingerprint)
    in_order = alike.order_by("id")
    first, last = in_order.first(), in_order.select_related("execution", "step").last()
    if last is None:
        raise NotFound("No failure has this cause. Its executions may have been pruned.")
    groups, _ = operations.groups_of(alike.filter(operations.UNRESOLVED), 1)
    rows = alike.select_related("execution", "step").defer("traceback", "fields", "execution__stored_graph")
    context = {"first": first, "last": last, "group": groups[0] if groups else None, "page": paginate(request, rows)}
    return render(request, "batch/repair/cause.html", context)
