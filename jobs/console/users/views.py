"""Who may do what?"""

from typing import Any

from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import Window
from django.db.models.functions import Lower, RowNumber
from django.http import HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters

from jobs.accounts import editing
from jobs.accounts.editing import Profile
from jobs.accounts.lookup import all_users, changes_to, dependents_of, find_user
from jobs.accounts.rights import Rights, require_administrator
from jobs.console.pages import Request, go, page
from jobs.console.paging import paginate
from jobs.console.users.forms import AddForm, EditForm, PasswordForm, UserFilter
from jobs.operations.access import Actor, Permission
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import BadParameters

FORM = ["GET", "HEAD", "POST"]
CHANGES_SHOWN = 8


@page(Permission.ADMINISTER)
def list_users(request: Request, actor: Actor) -> HttpResponse:
    search = UserFilter(request.GET, all_users(actor))
    by_name = search.rows.annotate(place=Window(RowNumber(), order_by=[Lower("username"), "pk"]))
    shown = paginate(request, by_name.prefetch_related("groups"), newest_first=False, key="place")
    return render(request, "batch/users/list.html", {"search": search, "page": shown, "count": search.rows.count()})


@page(Permission.ADMINISTER, methods=FORM)
@sensitive_post_parameters()
def add_user(request: Request, actor: Actor) -> HttpResponse:
    require_administrator(actor)
    form = AddForm(_posted(request), Rights(actor.user).groups_to_give())
    if form.is_valid():
        try:
            user = editing.add_user(actor, form.cleaned_data["username"], form.cleaned_data["password"], form.profile)
            return _done(request, user, f"{user.username} is added.")
        except BadParameters as refusal:
            form.blame(refusal.errors)
    return render(request, "batch/users/add.html", {"form": form})


@page(Permission.ADMINISTER, methods=FORM)
def edit_user(request: Request, actor: Actor, number: int) -> HttpResponse:
    user, rights = find_user(actor, number), Rights(actor.user)
    offered = rights.groups_to_give()
    form = EditForm(_posted(request), offered, Profile.of(user))
    context: dict[str, Any] = {}
    if form.is_valid():
        seen = form.cleaned_data["seen"]
        try:
            editing.change_user(actor, number, seen, form.profile)
            return _done(request, user, f"{user.username} is saved.")
        except BadParameters as refusal:
            form.blame(refusal.errors)
        except Colliding as refusal:
            user = find_user(actor, number)
            stored = Profile.of(user)
            form = EditForm(None, offered, stored, draft=stored.with_changes(seen, form.profile))
            context["collisions"] = refusal.collisions
    groups = sorted(Profile.of(user).groups)
    context |= {
        "account": user,
        "form": form,
        "groups": groups,
        "other_groups": [name for name in groups if name not in offered],
        "obstacle": rights.obstacle(user),
        "dependents": dependents_of(actor, user),
        "changes": changes_to(user)[:CHANGES_SHOWN],
    }
    return render(request, "batch/users/user.html", context)


@page(Permission.ADMINISTER, methods=["POST"])
def set_active(request: Request, actor: Actor, number: int) -> HttpResponse:
    user = editing.set_active(actor, number, active=request.POST.get("active") == "yes")
    return _done(request, user, f"{user.username} is {'active' if user.is_active else 'deactivated'}.")


@page(Permission.ADMINISTER, methods=FORM)
@sensitive_post_parameters()
def set_password(request: Request, actor: Actor, number: int) -> HttpResponse:
    user = _changeable(actor, number)
    editing.require_password_user(user)
    form = PasswordForm(_posted(request))
    if form.is_valid():
        try:
            editing.set_password(actor, number, form.cleaned_data["password"], request.POST.get("version", ""))
            return _done(request, user, f"The password of {user.username} is set.")
        except BadParameters as refusal:
            form.blame(refusal.errors)
    version = request.POST.get("version") or editing.password_version(user)
    return render(request, "batch/users/password.html", {"account": user, "form": form, "version": version})


@page(Permission.ADMINISTER, methods=FORM)
def delete_user(request: Request, actor: Actor, number: int) -> HttpResponse:
    if request.method == "POST":
        messages.success(request, f"{editing.delete_user(actor, number, request.POST.get('version', ''))} is deleted.")
        return go(request, reverse("batch:users"))
    user = _changeable(actor, number)
    return render(request, "batch/users/delete.html", {"account": user, "dependents": dependents_of(actor, user)})


def _posted(request: Request) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def _changeable(actor: Actor, number: int) -> User:
    user = find_user(actor, number)
    Rights(actor.user).require_user(user)
    return user


def _done(request: Request, user: User, message: str) -> HttpResponse:
    messages.success(request, message)
    return go(request, reverse("batch:user", args=[user.pk]))
