"""Refuses a request that is too large before any of it is written to disk."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

LARGEST = 20 * 2**30
LARGEST_WITHOUT_LOGIN = 2**20

View = Callable[[HttpRequest], HttpResponse]


def middleware(get_response: View) -> View:
    def check(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length", "")
        size = int(length[:30]) if length.isdecimal() else 0
        if size > LARGEST:
            return _too_large(f"An upload holds up to {LARGEST // 2**30} GB. Compress it, or use an input folder.")
        # The API checks its token before it reads the body.
        if size > LARGEST_WITHOUT_LOGIN and not request.path_info.startswith("/api/") and request.user.is_anonymous:
            return _too_large("You are not logged in. Log in, and send the file again.")
        return get_response(request)

    return check


def _too_large(message: str) -> HttpResponse:
    return HttpResponse(message, status=413, content_type="text/plain; charset=utf-8")
