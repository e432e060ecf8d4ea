"""Making and editing a schedule."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from jobs.console.forms import ParameterForm, text_of
from jobs.console.pages import Request, go, page
from jobs.definition.blueprint import Blueprint
from jobs.definition.cron import BadCron, Cron
from jobs.definition.parameters import Parameter
from jobs.definition.placeholders import PLACEHOLDERS, fill
from jobs.engine import arguments
from jobs.models import StoredSchedule
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import BadParameters
from jobs.operations.unattended import schedules

METHODS = ("GET", "HEAD", "POST")
VALUE = "values."


class ScheduleForm(forms.Form):
    cron = forms.CharField(
        label="Cron line",
        help_text="Minute, hour, day, month and weekday, as in 30 2 * * MON-FRI. Spring's six fields and @daily work.",
        widget=forms.TextInput({"class": "font-monospace", "autocomplete": "off"}),
    )
    time_zone = forms.CharField(help_text="Such as Europe/Paris.")
    name = forms.CharField(
        label="Name of the schedule (optional)", required=False, help_text="It tells this one from the job's others."
    )
    catch_up = forms.BooleanField(required=False, label="After an outage, run the missed times, one after another")
    overlap = forms.BooleanField(required=False, label="Launch even while the previous run is going on")


class ValuesForm(ParameterForm):
    """Any value may hold a placeholder, so each is typed, and one that is left empty follows the job's default."""

    how_it_is_kept = "If one is stored, it stays when this is left empty."

    def add_prefix(self, field_name: str) -> str:
        return VALUE + field_name

    def hint(self, parameter: Parameter) -> str:
        takes = "A path in the server's input folders." if parameter.takes_files else f"Takes: {parameter.expects}."
        return f"{super().hint(parameter) or takes} {_when_empty(parameter)}"

    def picker(self, parameter: Parameter, text: str) -> None:
        return None


@page(Permission.OPERATE, methods=METHODS)
def new(request: Request, actor: Actor) -> HttpResponse:
    if not request.GET.get("job"):
        return render(request, "batch/unattended/choose_job.html", {"jobs": actor.jobs()})
    job = actor.job(request.GET["job"])
    blank = StoredSchedule(job_name=job.name, cron="0 2 * * *", time_zone=str(job.time_zone))
    return _form(request, job, blank, lambda **given: schedules.create(actor, job.name, **given))


@page(Permission.OPERATE, methods=METHODS)
def edit(request: Request, actor: Actor, number: int) -> HttpResponse:
    schedule = schedules.find_schedule(actor, number)
    schedules.refuse_if_declared(schedule)
    return _form(
        request, actor.job(schedule.job_name), schedule, lambda **given: schedules.edit(actor, schedule, **given)
    )


@page(Permission.OPERATE)
def preview(request: Request, actor: Actor) -> HttpResponse:
    context = _preview(request.GET.get("cron", ""), request.GET.get("time_zone", ""))
    return render(request, "batch/unattended/preview.html", context)


def _form(
    request: Request, job: Blueprint, schedule: StoredSchedule, save: Callable[..., StoredSchedule]
) -> HttpResponse:
    posted = request.POST if request.method == "POST" else None
    form = ScheduleForm(posted, initial={name: getattr(schedule, name) for name in schedules.EDITABLE})
    texts = _unprefixed(posted.dict()) if posted else {name: text_of(each) for name, each in schedule.values.items()}
    values = ValuesForm(job, texts, {}, job.parameters)
    if form.is_valid():
        try:
            saved = save(values=values.values(), **form.cleaned_data)
        except BadParameters as refusal:
            values.blame(_unprefixed(refusal.errors))
            for name, message in refusal.errors.items():
                if not name.startswith(VALUE):
                    form.add_error(name if name in form.fields else None, message)
        else:
            messages.success(request, "The schedule is saved.")
            return go(request, reverse("batch:schedule", args=[saved.pk]))
    context = _preview(form["cron"].value() or "", form["time_zone"].value() or "")
    context |= {"form": form, "values": values, "job": job, "schedule": schedule}
    return render(request, "batch/unattended/form.html", context)


def _when_empty(parameter: Parameter) -> str:
    if parameter.required or parameter.default is None:
        return ""
    if parameter.secret or callable(parameter.default) or parameter.default in ("", [], ()):
        return "Left empty, it has the job's default."
    return f"Left empty, it is {arguments.as_text(arguments.encode(parameter, parameter.default))}."


def _unprefixed(named: Mapping[str, Any]) -> dict[str, str]:
    return {name.removeprefix(VALUE): text for name, text in named.items() if name.startswith(VALUE)}


def _preview(line: str, time_zone: str) -> dict[str, Any]:
    try:
        cron = Cron(line, time_zone.strip())
    except BadCron as error:
        return {"problem": str(error)}
    upcoming = list(islice(cron.after(timezone.now()), 5))
    first = upcoming[0].astimezone(cron.zone)
    placeholders = {f"{{{name}}}": fill(f"{{{name}}}", first) for name in PLACEHOLDERS}
    return {"words": cron.words, "zone": cron.zone, "upcoming": upcoming, "placeholders": placeholders}
