"""Names the settings that the console needs and a host project lacks."""

from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch
from django.utils.module_loading import import_string

APPS = (
    "django.contrib.auth",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "crispy_bootstrap5",
    "crispy_forms",
    "django_htmx",
)
MIDDLEWARE = (
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
)
CONTEXT_PROCESSORS = (
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
)


def check_console(**_: Any) -> list[CheckMessage]:
    cures = [f'Add "{app}" to INSTALLED_APPS.' for app in APPS if not apps.is_installed(app)]
    installed = [each for each in map(import_string, settings.MIDDLEWARE) if isinstance(each, type)]
    cures += [
        f'Add "{path}" to MIDDLEWARE.'
        for path in MIDDLEWARE
        if not any(issubclass(each, import_string(path)) for each in installed)
    ]
    templates: list[dict[str, Any]] = settings.TEMPLATES
    engines = [each for each in templates if each["BACKEND"].endswith(".DjangoTemplates")]
    processors = engines[0].get("OPTIONS", {}).get("context_processors", ()) if engines else ()
    cures += [
        f'Add "{path}" to the context_processors of a DjangoTemplates entry in TEMPLATES.'
        for path in CONTEXT_PROCESSORS
        if path not in processors
    ]
    try:
        resolve_url(settings.LOGIN_URL)
    except NoReverseMatch:
        cures.append("Set LOGIN_URL to the project's login page.")
    return [Error("The console lacks a setting.", cure, id="batch.E005") for cure in cures]
