"""Is this safe? What a restart will do, and what may be changed for it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from jobs.conflicts import Code
from jobs.console import remedies
from jobs.console.forms import ParameterForm, default_texts
from jobs.console.pages import Request, go, page
from jobs.console.views.launching import parameter_form, texts_of
from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.models import JobExecution, Status
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import BadParameters, Forbidden, Refusal
from jobs.operations.reports import report
from jobs.operations.restart import StepPlan, plan_restart, preview_restart
from jobs.operations.restart import restart as restart_execution
from jobs.parameters import arguments
from jobs.web.previews import preview_table


class LimitForm(forms.Form):
    prefix = "_"  # No parameter's name starts like this.
    skip_limit = forms.IntegerField(required=False, min_value=0, max_value=2**62)


@page(Permission.OPERATE, methods=["GET", "HEAD", "POST"])
def restart(request: Request, actor: Actor, number: int) -> HttpResponse:
    execution = actor.execution(number)
    job = actor.job(execution.job_name)
    context: dict[str, Any] = {"execution": execution, "job": job, "is_held": report(actor, execution).is_held}
    is_check = request.POST.get("_action") == "check"
    try:
        plans = plan_restart(actor, execution)
        form = _form(request, job, execution)
        limit = _limit_form(request, execution, plans)
        failure = execution.failures.order_by("id").first()
        context |= {
            "plans": plans,
            "resumed": next((plan for plan in plans if plan.action == "resume"), None),
            "repeating": [plan.vertex.name for plan in plans if _may_repeat(plan)],
            "form": form,
            "limit": limit,
            "failure": failure,
            "unclear": failure is not None and (bool(failure.read_option) or failure.conflict == Code.ALL_BAD),
            "encodings": _encodings(execution),
        }
        if request.method == "POST" and not is_check and (restarted := _restart(request, execution, form, limit)):
            return go(request, reverse("batch:execution", args=[restarted.pk]))
        context |= _preview(request, execution, form)
    except Forbidden:
        raise
    except Refusal as refusal:
        latest = execution.instance.executions.filter(replay_number=execution.replay_number).latest("attempt")
        if request.method == "POST" and latest != execution:
            messages.warning(request, f"{execution} was already restarted, as #{latest.pk}.")
            return go(request, reverse("batch:execution", args=[latest.pk]))
        conflicts = remedies.with_buttons(refusal.conflicts, restarting=execution)
        context |= {"refusal": refusal, "conflicts": conflicts, "chosen": remedies.chosen(request)}
    return render(request, "batch/parts/restart_check.html" if is_check else "batch/restart.html", context)


def _preview(request: Request, execution: JobExecution, form: ParameterForm) -> dict[str, Any]:
    try:
        preview = preview_restart(request.actor, execution, form.values())
    except BadParameters as refusal:
        return {} if form.errors else {"mistakes": refusal.errors}
    context: dict[str, Any] = {
        "conflicts": remedies.with_buttons([*preview.conflicts, *preview.holds], restarting=execution)
    }
    if preview.file_previews and request.actor.may(Permission.VIEW_RECORDS):
        context["preview"] = preview_table(preview.file_previews[0])
    return context


def _encodings(execution: JobExecution) -> dict[str, str]:
    files = {name: value for name, value in execution.parameters.items() if arguments.files_in(value)}
    return {name: value["options"]["encoding"] for name, value in files.items() if "encoding" in value["options"]}


def _may_repeat(plan: StepPlan) -> bool:
    last = plan.last
    if last is None or plan.action == "pass over" or last.status == Status.COMPLETED:
        return False
    steps = last.partitions.exclude(status=Status.COMPLETED) if last.partition_count else [last]
    return any(not step.exactly_once for step in steps)


def _form(request: Request, job: Blueprint, execution: JobExecution) -> ParameterForm:
    """Only what a restart may change. A replay reads no file."""
    names = [
        name
        for name, each in job.parameters.items()
        if (not execution.is_replay if each.takes_files else not each.identifying or name not in execution.parameters)
    ]
    files = {name: "" for name, parameter in job.parameters.items() if parameter.takes_files}
    return parameter_form(request, job, default_texts(job) | texts_of(execution) | files, names, execution.parameters)


def _limit_form(request: Request, execution: JobExecution, plans: list[StepPlan]) -> LimitForm | None:
    plan = next((each for each in plans if each.action != "pass over" and each.last), None)
    if plan is None or plan.last is None or plan.last.kind != StepKind.CHUNKED:
        return None
    form = LimitForm(request.POST if request.method == "POST" else None)
    now = execution.skip_limits.get(plan.vertex.name, plan.vertex.skip_limit) or 0
    used = plan.last.skipped_chunks or plan.last.skipped
    standing = (
        f"It is {now:,} now, and the committed chunks have used {used:,}."
        if now or used
        else "No skips are allowed now."
    )
    form.fields["skip_limit"].help_text = f"{standing} Leave this empty to keep the limit."
    return form


def _restart(
    request: Request, execution: JobExecution, form: ParameterForm, limit: LimitForm | None
) -> JobExecution | None:
    """None if the forms have mistakes, which are then marked in them."""
    if limit and not limit.is_valid():
        return None
    skip_limit = limit.cleaned_data["skip_limit"] if limit else None
    try:
        return restart_execution(
            request.actor, execution, form.values(), skip_limit=skip_limit, **remedies.options(request)
        )
    except BadParameters as refusal:
        errors = dict(refusal.errors)
        if limit and "skip_limit" in errors and "skip_limit" not in form.fields:
            limit.add_error("skip_limit", errors.pop("skip_limit"))
        form.blame(errors, refusal.read_options)
        return None
