"""Making and editing a schedule."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from jobs.console import paging
from jobs.console.forms import ParameterForm
from jobs.console.pages import Request, go, page
from jobs.definition.blueprint import Blueprint
from jobs.definition.cron import BadCron, Cron
from jobs.definition.parameters import Parameter
from jobs.definition.placeholders import PLACEHOLDERS, fill
from jobs.models import StoredSchedule
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding
from jobs.operations.inputs.parameters import text_of
from jobs.operations.refusals import BadParameters
from jobs.parameters import arguments
from jobs.scheduling import schedules
from jobs.scheduling.versions import VALUE

METHODS = ("GET", "HEAD", "POST")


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
        return render(request, "batch/scheduling/choose_job.html", {"jobs": actor.jobs()})
    job = actor.job(request.GET["job"])
    blank = StoredSchedule(job_name=job.name, cron="0 2 * * *", time_zone=str(job.time_zone))
    editor = Editor(request, job, blank)
    return editor.save(partial(schedules.create, actor, job.name)) or editor.draw()


@page(Permission.OPERATE, methods=METHODS)
def edit(request: Request, actor: Actor, number: int) -> HttpResponse:
    schedule = schedules.find_schedule(actor, number)
    schedules.refuse_if_declared(schedule)
    editor = Editor(request, actor.job(schedule.job_name), schedule)
    version = paging.whole_number(request.POST.get("version", "")) if request.method == "POST" else schedule.version
    try:
        return editor.save(partial(schedules.edit, actor, schedule, version=version)) or editor.draw(version=version)
    except Colliding:
        # The form now stands on the other's version, so that saving it again replaces only what the editor has seen.
        latest = schedules.find_schedule(actor, number)
        merged = schedules.merge(actor, latest, version=version, **editor.given())
        editor.fill(merged.settings, merged.values)
        collisions = [(editor.label_of(collision.field), collision) for collision in merged.collisions]
        return editor.draw(status=409, version=latest.version, collisions=collisions, lost_secrets=merged.secrets)


@page(Permission.OPERATE)
def preview(request: Request, actor: Actor) -> HttpResponse:
    context = _preview(request.GET.get("cron", ""), request.GET.get("time_zone", ""))
    return render(request, "batch/scheduling/preview.html", context)


class Editor:
    """The two forms of the page: the schedule's settings, and the job's values."""

    def __init__(self, request: Request, job: Blueprint, schedule: StoredSchedule) -> None:
        self._request, self._job, self._schedule = request, job, schedule
        if request.method == "POST":
            self._settings = ScheduleForm(request.POST)
            self._values = ValuesForm(job, _unprefixed(request.POST.dict()), {}, job.parameters)
        else:
            self.fill({name: getattr(schedule, name) for name in schedules.EDITABLE}, schedule.values)

    def fill(self, settings: dict[str, Any], values: Mapping[str, Any]) -> None:
        texts = {name: text_of(value) for name, value in values.items()}
        self._settings = ScheduleForm(initial=settings)
        self._values = ValuesForm(self._job, texts, {}, self._job.parameters)

    def given(self) -> dict[str, Any]:
        return {"values": self._values.values(), **self._settings.cleaned_data}

    def label_of(self, field: str) -> str:
        return str(self._settings[field].label) if field in self._settings.fields else field.removeprefix(VALUE)

    def save(self, operation: Callable[..., StoredSchedule]) -> HttpResponse | None:
        """None if nothing was sent, or if it has mistakes, which are then marked."""
        if not self._settings.is_valid():
            return None
        try:
            saved = operation(**self.given())
        except BadParameters as refusal:
            self._values.blame(_unprefixed(refusal.errors))
            for name, message in refusal.errors.items():
                if not name.startswith(VALUE):
                    self._settings.add_error(name if name in self._settings.fields else None, message)
            return None
        messages.success(self._request, "The schedule is saved.")
        return go(self._request, reverse("batch:schedule", args=[saved.pk]))

    def draw(self, *, status: int = 200, **context: Any) -> HttpResponse:
        context |= _preview(self._settings["cron"].value() or "", self._settings["time_zone"].value() or "")
        context |= {"form": self._settings, "values": self._values, "job": self._job, "schedule": self._schedule}
        return render(self._request, "batch/scheduling/form.html", context, status=status)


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
