"""What will this do? The launch form, with what it shows before anything is launched."""

import uuid
from collections.abc import Mapping
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import trigger_client_event

from jobs.console import remedies
from jobs.console.choosers import Chooser, posted_text
from jobs.console.forms import ParameterForm, default_texts
from jobs.console.pages import Request, go, page
from jobs.console.paging import number
from jobs.definition.blueprint import Blueprint
from jobs.models import JobExecution
from jobs.operations.access import Actor, Permission
from jobs.operations.dry_run import dry_run
from jobs.operations.inputs.parameters import text_of
from jobs.operations.launch import launch as launch_job
from jobs.operations.launch import plan_launch, values_of
from jobs.operations.refusals import BadParameters, Forbidden, Refusal
from jobs.web.previews import preview_table, skipped_table


@page(Permission.OPERATE, methods=["GET", "HEAD", "POST"])
def launch(request: Request, actor: Actor, name: str) -> HttpResponse:
    job = actor.job(name)
    like = actor.execution(earlier) if (earlier := number(request, "_like")) else None
    form = parameter_form(request, job, default_texts(job) | (texts_of(like) if like else {}), list(job.parameters))
    context: dict[str, Any] = {"job": job, "form": form, "like": like, "key": uuid.uuid4().hex}
    if request.method != "POST":
        return render(request, "batch/launch.html", context)

    action = request.POST.get("_action", "launch")
    try:
        if action == "launch":
            new = "new" in remedies.chosen(request)
            execution = launch_job(
                actor, name, form.values(), new=new, request_key=_key(request), **remedies.options(request)
            )
            return go(request, reverse("batch:execution", args=[execution.pk]))
        context |= _dry_run(actor, job, form) if action == "dry_run" else _plan(actor, job, form)
    except Forbidden:
        raise
    except BadParameters as refusal:
        context |= _mistakes(request, form, refusal)
    except Refusal as refusal:
        context |= {**_ways_out(refusal, form), "chosen": remedies.chosen(request)}
    return render(request, "batch/parts/plan.html" if request.htmx else "batch/launch.html", context)


@page(Permission.OPERATE, methods=["POST"])
def upload(request: Request, actor: Actor, name: str, parameter: str) -> HttpResponse:
    """Store a file as soon as it is chosen, and draw its field's choices again with that one picked."""
    job = actor.job(name)
    if parameter not in job.parameters or not job.parameters[parameter].takes_files:
        raise Http404
    restarted = number(request, "restart")
    kept = actor.execution(restarted).parameters.get(parameter) if restarted else None
    chooser = Chooser(actor, job.parameters[parameter], posted_text(request, parameter), kept)
    response = render(request, "batch/parts/file_choices.html", {"chooser": chooser})
    return trigger_client_event(response, "uploaded", after="settle")


def parameter_form(
    request: Request,
    job: Blueprint,
    initial: Mapping[str, str],
    names: list[str],
    kept: Mapping[str, Any] | None = None,
) -> ParameterForm:
    """What was posted or else, to begin with, `initial` and the values in the address."""
    secrets = {name for name in names if job.parameters[name].secret}
    is_posted = request.method == "POST"
    given = request.POST if is_posted else request.GET
    texts = {name: str(given[name]) for name in given if is_posted or name not in secrets}
    if not is_posted:
        texts = {**initial, **texts}
    choosers = {}
    for name in names:
        if job.parameters[name].takes_files:
            text = posted_text(request, name) if is_posted else texts.get(name, "")
            choosers[name] = Chooser(request.actor, job.parameters[name], text, (kept or {}).get(name))
    return ParameterForm(job, texts, choosers, names)


def texts_of(execution: JobExecution) -> dict[str, str]:
    return {name: text_of(value) for name, value in values_of(execution).items()}


def _key(request: Request) -> str:
    """The same for a double click, but not for the same form sent again with other values."""
    if not request.POST.get("_key"):
        return ""
    uploads = [(name, file.name, file.size) for name in request.FILES for file in request.FILES.getlist(name)]
    return ascii((sorted(request.POST.lists()), uploads))


def _plan(actor: Actor, job: Blueprint, form: ParameterForm) -> dict[str, Any]:
    plan = plan_launch(actor, job.name, form.values())
    context: dict[str, Any] = {"plan": plan, **(_ways_out(plan.refusal, form) if plan.refusal else {})}
    if plan.file_previews and actor.may(Permission.VIEW_RECORDS):
        context["preview"] = preview_table(plan.file_previews[0])
    return context


def _dry_run(actor: Actor, job: Blueprint, form: ParameterForm) -> dict[str, Any]:
    outcome = dry_run(actor, job.name, form.values())
    return {"dry_run": outcome, "preview": skipped_table(outcome.bad)}


def _mistakes(request: Request, form: ParameterForm, refusal: BadParameters) -> dict[str, Any]:
    """While the operator is still filling the form in, an empty field is no mistake."""
    form.blame(refusal.errors, refusal.read_options)
    values = form.values()
    missing = [name for name in refusal.errors if request.htmx and name in values and not values[name]]
    errors = {name: message for name, message in refusal.errors.items() if name not in missing}
    unclear = [name.partition(".")[0] for name in errors if "." in name or name in refusal.read_options]
    return {"missing": missing, "mistakes": errors, "unclear": unclear}


def _ways_out(refusal: Refusal, form: ParameterForm) -> dict[str, Any]:
    takes_files = {each.name for each in form.parameters if each.takes_files}
    files = {
        name: " ".join(value) if isinstance(value, list) else value
        for name, value in form.values().items()
        if value and name.partition(".")[0] in takes_files
    }
    return {"refusal": refusal, "conflicts": remedies.with_buttons(refusal.conflicts, files=files)}
