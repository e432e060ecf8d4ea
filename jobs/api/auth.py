"""Who is calling: the bearer of a token, or someone who is signed in to the console."""

from django.conf import settings
from django.http import HttpRequest
from ninja.errors import HttpError
from ninja.security import APIKeyCookie, HttpBearer

from jobs.operations import tokens
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Forbidden


class Request(HttpRequest):
    auth: Actor


class Token(HttpBearer):
    def __init__(self, *permissions: Permission) -> None:
        super().__init__()
        self._permissions = permissions

    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        actor = tokens.bearer_of(token)
        return actor and _holding(actor, self._permissions)


class Session(APIKeyCookie):
    param_name = settings.SESSION_COOKIE_NAME

    def __init__(self, *permissions: Permission) -> None:
        super().__init__()
        self._permissions = permissions

    def __call__(self, request: HttpRequest) -> Actor | None:
        # A bad token must fail, even from a browser that is signed in.
        has_token = request.headers.get("Authorization", "").lower().startswith("bearer")
        if has_token or not request.user.is_authenticated:
            return None
        try:
            return super().__call__(request)
        except HttpError:  # That is how django-ninja's CSRF check fails.
            message = "A change made with a session needs the X-CSRFToken header. A script should use a token."
            raise Forbidden(message) from None

    def authenticate(self, request: HttpRequest, key: str | None) -> Actor:
        return _holding(Actor.of(request.user), self._permissions)


def _holding(actor: Actor, permissions: tuple[Permission, ...]) -> Actor:
    """Checked here as well as by each operation, so that a caller is refused before their upload is read."""
    for permission in permissions:
        actor.require(permission)
    return actor
