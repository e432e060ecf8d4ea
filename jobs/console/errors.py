"""The project's error pages, in the console's look."""

from django.conf import settings
from django.core.exceptions import TooManyFilesSent
from django.http import HttpRequest, HttpResponse, HttpResponseServerError
from django.template.loader import render_to_string

from jobs.console.pages import problem


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "It is malformed or too large, or it names a host that this server does not answer to."
    if isinstance(exception, TooManyFilesSent):
        most = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        message = f"One upload may hold up to {most:,} files. Put more than that in one of the server's input folders."
    return problem(request, 400, "This request cannot be read", message)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, 403, "You may not do this", "Ask an administrator for the permission.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, 404, "Not found", "There is nothing at this address.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return problem(request, 403, "This form has expired", "Nothing was changed. Reload the page and try again.")


def server_error(request: HttpRequest) -> HttpResponse:
    """Drawn without the request, since reading its user needs the database, which may be what failed."""
    message = "The console met an error, and has logged it. Running jobs do not depend on the console."
    return HttpResponseServerError(
        render_to_string("batch/problem_outside.html", {"title": "Something went wrong", "message": message})
    )
