"""Puts the endpoints together, and turns whatever is refused into a `Refusal`'s document."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.exceptions import BadRequest, RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI, Swagger
from ninja.errors import AuthenticationError, HttpError, ValidationError

from jobs.api import changes, details, executions, failures, launching, schedules, skips, system
from jobs.api.auth import Session, Token
from jobs.operations.access import Permission
from jobs.operations.refusals import BadParameters, NotFound, Refusal

STATUSES = {
    "bad_request": 400,
    "storage_full": 507,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "bad_file": 422,
    "no_reason": 422,
    "no_such_field": 422,
}
"""Any other refusal is a conflict with the present state of things."""

CALLERS = [Token(Permission.VIEW_RUNS), Session(Permission.VIEW_RUNS)]


def _closed(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """The OpenAPI document and its page. A person is sent to log in, and a program may bring a token."""

    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            if any(caller(request) for caller in CALLERS):
                return view(request, **arguments)
        except Refusal as refusal:
            return refuse(request, refusal)
        if "text/html" in request.headers.get("Accept", "") and not request.user.is_authenticated:
            return login_required(view)(request, **arguments)
        return ask_for_token(request)

    return guarded


api = NinjaAPI(
    title="batchadmin",
    version="1",
    description="Send `Authorization: Bearer TOKEN`. On this page, your session stands in for a token.",
    urls_namespace="batch-api",
    auth=CALLERS,
    docs=Swagger({"validatorUrl": None, "defaultModelsExpandDepth": 0}),
    docs_decorator=_closed,
)
for module in (launching, executions, details, skips, changes, failures, schedules, system):
    api.add_router("", module.routes.router)


def refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    status = 422 if isinstance(refusal, BadParameters) else STATUSES.get(refusal.code, 409)
    return JsonResponse(refusal.document(), status=status)


def ask_for_token(request: HttpRequest, _: object = None) -> HttpResponse:
    message = (
        "Send a token that is in force, as `Authorization: Bearer TOKEN`. The console's API tokens page makes one."
    )
    response = refuse(request, Refusal(message, code="unauthenticated"))
    response["WWW-Authenticate"] = "Bearer"
    return response


def no_such_endpoint(request: HttpRequest) -> HttpResponse:
    return refuse(request, NotFound("There is no such endpoint. Addresses end with no slash; `docs` lists them."))


def _invalid(request: HttpRequest, error: Any) -> HttpResponse:
    """The first part of a place says whether it is in the path, the query or the body. A body's has its name next."""
    places = [(each["loc"][2 if each["loc"][0] == "body" else 1 :], each["msg"]) for each in error.errors]
    named = {".".join(map(str, place)) or "body": message for place, message in places}
    return refuse(request, BadParameters({name: f"{name}: {message}." for name, message in named.items()}))


def _unreadable(request: HttpRequest, error: Any) -> HttpResponse:
    if isinstance(error, RequestDataTooBig) or isinstance(error.__cause__, RequestDataTooBig):
        return refuse(request, Refusal("The body is too large. Send that much as a file, in a form.", code="too_large"))
    return refuse(request, Refusal(f"The request cannot be read: {error.__cause__ or error}", code="bad_request"))


api.add_exception_handler(Refusal, refuse)  # type: ignore[arg-type]
api.add_exception_handler(AuthenticationError, ask_for_token)
api.add_exception_handler(ValidationError, _invalid)
for kind in (HttpError, BadRequest, SuspiciousOperation, MultiPartParserError):
    api.add_exception_handler(kind, _unreadable)
