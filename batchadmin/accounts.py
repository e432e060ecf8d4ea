"""The project's pages around a user's own account."""

from typing import Any

from django.contrib.auth import views
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from jobs.accounts.auditing import auditing_user
from jobs.console.pages import problem
from jobs.operations.access import Actor


class PasswordChangeView(views.PasswordChangeView):
    def form_valid(self, form: Any) -> HttpResponse:
        with auditing_user(Actor.of(form.user), form.user.pk):
            # The form saves the whole user, which an administrator may have changed since the request began.
            form.user.refresh_from_db()
            return super().form_valid(form)


@login_required
def admin_login(request: HttpRequest) -> HttpResponse:
    """There is one login page, so Django's admin never asks for a second login."""
    if request.user.is_staff:
        return redirect("admin:index")
    message = "It is for staff users. A member of Admin manages users in the console, under Users."
    return problem(request, 403, "You may not use Django's admin", message)
