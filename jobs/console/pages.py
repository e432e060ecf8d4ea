"""What every page has in common: the login, the permission, the viewer's time zone, and how a refusal is shown."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_http_methods
from django_htmx.http import HTMX_STOP_POLLING, HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from jobs.db.isolation import read_committed
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Forbidden, NotFound, Refusal

ZONE_COOKIE = "batchadmin_zone"

View = Callable[..., HttpResponseBase]


class Request(HttpRequest):
    htmx: HtmxDetails
    actor: Actor


def page(permission: Permission, methods: Sequence[str] = ("GET", "HEAD")) -> Callable[[View], View]:
    """Open a view to those who have this permission. The view keeps it as its `permission`."""

    def decorate(view: View) -> View:
        allowed = require_http_methods(list(methods))(view)

        @wraps(view)
        def guarded(request: Request, **arguments: Any) -> HttpResponseBase:
            request.htmx = HtmxDetails(request)
            if not request.user.is_authenticated:
                return _ask_to_log_in(request)
            request.actor = Actor.of(request.user)
            with timezone.override(_viewers_zone(request)), read_committed():
                try:
                    request.actor.require(permission)
                    _refuse_nul(request, arguments)
                    return allowed(request, request.actor, **arguments)
                except (Refusal, Http404) as error:
                    return _refuse(request, error)

        guarded.permission = permission  # type: ignore[attr-defined]
        # Operations make their own transactions, and send messages when those commit.
        return transaction.non_atomic_requests(never_cache(csrf_protect(guarded)))

    return decorate


def render_live(request: Request, template: str, context: dict[str, Any], *, every: int | None) -> HttpResponse:
    """Draw a template that polls itself `every` so many seconds. With None, it is final, and polling stops."""
    is_poll = bool(request.htmx)
    status = HTMX_STOP_POLLING if is_poll and not every else 200
    return render(request, template, {**context, "every": every, "is_poll": is_poll}, status=status)


def go(request: Request, url: str) -> HttpResponse:
    """Send the whole window to another page, also when htmx made the request."""
    return HttpResponseClientRedirect(url) if request.htmx else HttpResponseRedirect(url)


def go_back(request: Request, otherwise: str = "") -> HttpResponse:
    """Return to the page that the request came from."""
    return go(request, _origin(request) or otherwise or reverse("batch:overview"))


def problem(request: HttpRequest, status: int, title: str, message: str) -> HttpResponse:
    if request.headers.get("HX-Request"):
        return HttpResponse(message, status=status, content_type="text/plain; charset=utf-8")
    template = "batch/problem.html" if hasattr(request, "actor") else "batch/problem_outside.html"
    return render(request, template, {"title": title, "message": message}, status=status)


def _refuse(request: Request, error: Refusal | Http404) -> HttpResponse:
    if isinstance(error, Forbidden):
        return problem(request, 403, "You may not do this", str(error))
    if isinstance(error, NotFound):
        return problem(request, 404, "Not found", str(error))
    if isinstance(error, Http404):
        return problem(request, 404, "Not found", "There is nothing at this address. It may have been pruned.")
    if request.method == "POST" and not request.htmx and _origin(request):
        messages.error(request, str(error))
        return go_back(request)
    return problem(request, 409, "That cannot be done", str(error))


def _refuse_nul(request: Request, arguments: dict[str, Any]) -> None:
    """PostgreSQL cannot even search for this character."""
    values = [*arguments.values(), *(value for _, given in request.GET.lists() for value in given)]
    if any("\0" in str(value) for value in values):
        raise NotFound("The address holds a NUL character, which no name or value does.")


def _ask_to_log_in(request: Request) -> HttpResponse:
    """Afterwards the user comes back to the page that they were on, not to its fragment or its action."""
    is_page = request.method in ("GET", "HEAD") and not request.htmx
    here = request.get_full_path() if is_page else _origin(request) or reverse("batch:overview")
    return go(request, redirect_to_login(here).url)


def _origin(request: Request) -> str:
    url = request.htmx.current_url or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(url, {request.get_host()}):
        return ""
    path = urlsplit(url)._replace(scheme="", netloc="").geturl()
    return path if url_has_allowed_host_and_scheme(path, None) else ""


def _viewers_zone(request: Request) -> ZoneInfo:
    try:
        return ZoneInfo(request.COOKIES[ZONE_COOKIE])
    except (KeyError, ValueError, OSError):
        return timezone.get_default_timezone()
