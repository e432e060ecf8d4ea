"""/healthz: whether this process can reach the database."""

from collections.abc import Callable

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache

View = Callable[[HttpRequest], HttpResponse]


@never_cache
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return HttpResponse("The database does not answer.\n", status=503, content_type="text/plain")
    return HttpResponse("ok\n", content_type="text/plain")


def middleware(get_response: View) -> View:
    """Answer before the host name and HTTPS are checked: load balancers probe a bare address over plain HTTP."""
    return lambda request: healthz(request) if request.path_info == "/healthz" else get_response(request)
