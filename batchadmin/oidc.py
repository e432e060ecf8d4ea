"""Sign-in by OpenID Connect, through django-allauth. None of its sign-up or password pages is routed."""

import hashlib
import json
import logging
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount
from allauth.socialaccount.providers.openid_connect import views
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import path
from requests import RequestException

from jobs.accounts.auditing import audit_new_user
from jobs.console.pages import problem
from jobs.operations.access import Actor

PROVIDER = "oidc"

logger = logging.getLogger(__name__)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def respond_user_inactive(self, request: HttpRequest, user: Any) -> HttpResponse:
        return problem(request, 403, "Your account is switched off", "Ask an administrator to make it active again.")


class ProviderAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def on_authentication_error(
        self, request: HttpRequest, provider: Any, error: Any = None, exception: Any = None, extra_context: Any = None
    ) -> None:
        raise ImmediateHttpResponse(_failed(request, exception or request.GET.get("error", error)))

    def populate_user(self, request: HttpRequest, sociallogin: Any, data: dict[str, Any]) -> Any:
        """allauth calls this before it looks the person up, which it would do by their subject alone."""
        account, issuer = sociallogin.account, _issuer_of(sociallogin.account)
        subject = account.uid
        account.uid = hashlib.sha256(json.dumps([issuer or settings.OIDC_ISSUER, subject]).encode()).hexdigest()
        # Version 1 stored the subject as the uid, and beside it the claims of the last sign-in.
        for old in SocialAccount.objects.filter(provider=PROVIDER, uid=subject):
            if _issuer_of(old) == issuer and old.get_provider().extract_uid(old.extra_data) == subject:
                old.uid = account.uid
                old.save(update_fields=["uid"])
        return super().populate_user(request, sociallogin, data)

    def save_user(self, request: HttpRequest, sociallogin: Any, form: Any = None) -> Any:
        with transaction.atomic():
            user = super().save_user(request, sociallogin, form)
            audit_new_user(Actor("single sign-on"), user)
        return user

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        """An identity is never joined to an existing user, whatever the address that began the sign-in asked for."""
        sociallogin.state["process"] = "login"


def _issuer_of(account: Any) -> str | None:
    issuer: str | None = account.extra_data.get("id_token", {}).get("iss")
    return issuer


def begin(request: HttpRequest) -> HttpResponse:
    try:
        response: HttpResponse = views.login(request, PROVIDER)
    except RequestException as error:
        return _failed(request, error)
    return response


def _failed(request: HttpRequest, reason: object) -> HttpResponse:
    logger.warning("A sign-in by OIDC failed: %r", reason)
    message = "The identity provider refused, or could not be reached. Try again; the server's log has the reason."
    return problem(request, 401, "You are not signed in", message)


urlpatterns = [
    path("accounts/oidc/login/", begin, name="oidc_login"),
    path("accounts/oidc/callback/", views.callback, {"provider_id": PROVIDER}, name="openid_connect_callback"),
]
