"""Refuses a request that is too large before any of it is written to disk."""

import shutil
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

LARGEST = 20 * 2**30
LARGEST_WITHOUT_LOGIN = 2**20

View = Callable[[HttpRequest], HttpResponse]


def middleware(get_response: View) -> View:
    def check(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length", "")
        size = int(length[:30]) if length.isdecimal() else 0
        if size > LARGEST:
            return _refuse(f"An upload holds up to {LARGEST // 2**30} GB. Compress it, or use an input folder.")
        # The API checks its token before it reads the body.
        if size > LARGEST_WITHOUT_LOGIN and not request.path_info.startswith("/api/") and request.user.is_anonymous:
            return _refuse("You are not logged in. Log in, and send the file again.")
        if size > settings.FILE_UPLOAD_MAX_MEMORY_SIZE and size > shutil.disk_usage(settings.FILE_UPLOAD_TEMP_DIR).free:
            return _refuse(
                "There is no room on the server's disk for this upload. Free some space, and try again.", 507
            )
        return get_response(request)

    return check


def _refuse(message: str, status: int = 413) -> HttpResponse:
    return HttpResponse(message, status=status, content_type="text/plain; charset=utf-8")
