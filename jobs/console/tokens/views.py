import uuid
from datetime import timedelta

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from jobs.console.pages import Request, go, page
from jobs.console.paging import paginate
from jobs.operations import tokens
from jobs.operations.access import Actor, Permission


class TokenForm(forms.Form):
    name = forms.CharField(label="What it is for", max_length=tokens.LONGEST_NAME)
    lifetime = forms.TypedChoiceField(
        label="Expires",
        choices=[("30", "In 30 days"), ("365", "In a year"), ("", "Never")],
        initial="365",
        required=False,
        coerce=lambda days: timedelta(days=int(days)),
        empty_value=None,
    )
    request_key = forms.CharField(widget=forms.HiddenInput, required=False, initial=uuid.uuid4)


@page(Permission.VIEW_RUNS, methods=["GET", "HEAD", "POST"])
def list_tokens(request: Request, actor: Actor) -> HttpResponse:
    """A new token is shown in the answer to its form. A redirect would need it stored in the session or a cookie."""
    form, text = TokenForm(request.POST if request.method == "POST" else None), ""
    if form.is_valid():
        _, text = tokens.create_token(actor, actor.user, **form.cleaned_data)
        form = TokenForm()
    context = {"form": form, "new_token": text, "page": paginate(request, tokens.visible_tokens(actor))}
    return render(request, "batch/tokens.html", context)


@page(Permission.VIEW_RUNS, methods=["POST"])
def revoke(request: Request, actor: Actor, number: int) -> HttpResponse:
    messages.success(request, f"{tokens.revoke_token(actor, number)} is revoked.")
    return go(request, reverse("batch:tokens"))
