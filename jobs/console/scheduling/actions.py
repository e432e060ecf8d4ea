"""The buttons of schedules, triggers and firings. A form names its button in `action`."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.urls import reverse

from jobs.console import paging
from jobs.console.formats import counted
from jobs.console.pages import Request, go, go_back, page
from jobs.models.schedules import Launcher
from jobs.operations.access import Actor, Permission
from jobs.scheduling import schedules


@page(Permission.OPERATE, methods=["POST"])
def change_schedule(request: Request, actor: Actor, number: int) -> HttpResponse:
    schedule = schedules.find_schedule(actor, number)
    match request.POST.get("action"):
        case "run":
            return go(request, reverse("batch:execution", args=[schedules.run_now(actor, schedule).pk]))
        case "delete":
            schedules.delete(actor, schedule, version=_version(request))
            messages.success(request, f"The schedule of {schedule} is deleted.")
            return go(request, reverse("batch:schedules"))
        case "cancel":
            count = schedules.cancel_waiting(actor, schedule)
            messages.success(request, f"{counted(count, 'firing')} will not run." if count else "None was waiting.")
            return go_back(request, reverse("batch:schedules"))
    return _change(request, actor, schedule)


@page(Permission.OPERATE, methods=["POST"])
def change_trigger(request: Request, actor: Actor, number: int) -> HttpResponse:
    return _change(request, actor, schedules.find_trigger(actor, number))


@page(Permission.OPERATE, methods=["POST"])
def retry(request: Request, actor: Actor, number: int) -> HttpResponse:
    if execution := schedules.retry(actor, number, all_earlier=True):
        return go(request, reverse("batch:execution", args=[execution.pk]))
    if schedule := schedules.find_firing(actor, number).schedule_id:
        return go(request, reverse("batch:schedule", args=[schedule]))
    messages.success(request, "The trigger will look at the file again, if it is still there.")
    return go_back(request, reverse("batch:schedules"))


def _change(request: Request, actor: Actor, launcher: Launcher) -> HttpResponse:
    match request.POST.get("action"):
        case "pause":
            schedules.pause(actor, launcher, version=_version(request))
        case "resume":
            schedules.resume(actor, launcher, version=_version(request))
        case "acknowledge":
            schedules.acknowledge(actor, launcher, up_to=paging.number(request, "up_to"))
        case _:
            raise Http404
    return go_back(request, reverse("batch:schedules"))


def _version(request: Request) -> int | None:
    return paging.whole_number(request.POST.get("version", ""))
