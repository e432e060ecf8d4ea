"""Making and editing a schedule."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape

from jobs.console.pages import Request, go, page
from jobs.definition.blueprint import Blueprint
from jobs.definition.cron import BadCron, Cron
from jobs.definition.parameters import Parameter
from jobs.definition.placeholders import PLACEHOLDERS, fill
from jobs.engine import arguments
from jobs.models import StoredSchedule
from jobs.operations.access import Actor, Permission
from jobs.operations.inputs.parameters import READ_OPTIONS
from jobs.operations.refusals import BadParameters
from jobs.operations.unattended import schedules

METHODS = ("GET", "HEAD", "POST")
VALUE = "values."


class ScheduleForm(forms.Form):
    """Every value is text, since any may hold a placeholder. The operation checks them."""

    cron = forms.CharField(
        label="Cron line",
        help_text="Minute, hour, day, month and weekday, as in 30 2 * * MON-FRI. Spring's six fields and @daily work.",
        widget=forms.TextInput({"class": "font-monospace", "autocomplete": "off"}),
    )
    time_zone = forms.CharField(help_text="Such as Europe/Paris.")
    name = forms.CharField(required=False, help_text="Optional. It tells this schedule from the job's others.")
    catch_up = forms.BooleanField(required=False, label="After an outage, run the missed times, one after another")
    overlap = forms.BooleanField(required=False, label="Launch even while the previous run is going on")

    def __init__(self, job: Blueprint, schedule: StoredSchedule, data: Any) -> None:
        initial = {name: getattr(schedule, name) for name in schedules.EDITABLE}
        super().__init__(data, initial=initial | {VALUE + name: _typed(each) for name, each in schedule.values.items()})
        self.settings = [self[name] for name in ("name", "catch_up", "overlap")]
        self.parameters, self.read_options = [], []
        for name, parameter in job.parameters.items():
            self.parameters.append(self._add(name, _field(parameter, is_stored=name in schedule.values)))
            for option in READ_OPTIONS if parameter.takes_files else ():
                field = forms.CharField(label=f"{name}.{option}", required=False, strip=False)
                self.read_options.append(self._add(f"{name}.{option}", field))

    @property
    def has_read_options(self) -> bool:
        return any(field.value() for field in self.read_options)

    def arguments(self) -> dict[str, Any]:
        values = {name.removeprefix(VALUE): text for name, text in self.cleaned_data.items() if name.startswith(VALUE)}
        return {"values": values, **{name: self.cleaned_data[name] for name in schedules.EDITABLE}}

    def _add(self, name: str, field: forms.Field) -> forms.BoundField:
        self.fields[VALUE + name] = field
        return self[VALUE + name]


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
    form = ScheduleForm(job, schedule, request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            saved = save(**form.arguments())
        except BadParameters as refusal:
            for name, message in refusal.errors.items():
                form.add_error(name if name in form.fields else None, message)
        else:
            messages.success(request, "The schedule is saved.")
            return go(request, reverse("batch:schedule", args=[saved.pk]))
    context = _preview(form["cron"].value() or "", form["time_zone"].value() or "")
    return render(request, "batch/unattended/form.html", {**context, "form": form, "job": job, "schedule": schedule})


def _preview(line: str, time_zone: str) -> dict[str, Any]:
    try:
        cron = Cron(line, time_zone.strip())
    except BadCron as error:
        return {"problem": str(error)}
    upcoming = list(islice(cron.after(timezone.now()), 5))
    first = upcoming[0].astimezone(cron.zone)
    placeholders = {f"{{{name}}}": fill(f"{{{name}}}", first) for name in PLACEHOLDERS}
    return {"words": cron.words, "zone": cron.zone, "upcoming": upcoming, "placeholders": placeholders}


def _field(parameter: Parameter, *, is_stored: bool) -> forms.Field:
    takes = "A path in the server's input folders." if parameter.takes_files else f"Takes: {parameter.expects}."
    hints = [parameter.help, takes]
    if parameter.secret and is_stored:
        hints.append("Leave it empty to keep the one that is stored.")
    elif not parameter.required:
        hints.append("Optional.")
    widget = forms.PasswordInput({"autocomplete": "new-password"}) if parameter.secret else None
    return forms.CharField(
        label=parameter.name, required=False, strip=False, help_text=escape(" ".join(hints)), widget=widget
    )


def _typed(stored: Any) -> str:
    """A list as the form would take it back."""
    if not isinstance(stored, list):
        return arguments.as_text(stored)
    texts = map(arguments.as_text, stored)
    return ", ".join('"{}"'.format(text.replace('"', '""')) if {",", '"'} & set(text) else text for text in texts)
