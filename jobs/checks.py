"""System checks: mistakes in jobs' definitions, and settings that a host project lacks."""

import re
from typing import Any

from django.apps import apps
from django.conf import global_settings, settings
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error, Tags, register
from django.core.checks import Warning as CheckWarning
from django.db import DEFAULT_DB_ALIAS, connection, router
from django.urls import NoReverseMatch, reverse

from jobs import conf
from jobs.definition import registry


@register("batch")
def check_definitions(**_: Any) -> list[CheckMessage]:
    return [Error(str(mistake), id="batch.E001") for mistake in registry.survey()[1]]


@register("batch_schedules")  # Not "batch": each worker and command would wait for it.
def check_declared_values(**_: Any) -> list[CheckMessage]:
    """Only a warning, since the job's other launches are sound."""
    from jobs.scheduling import schedule_checks

    mistakes = (text for job in registry.all_jobs() for text in schedule_checks.declared_mistakes(job))
    return [CheckWarning(text, id="batch.W001") for text in mistakes]


@register("batch")
def check_settings(**_: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = []
    if connection.vendor not in ("postgresql", "unknown"):  # The second is Django's stand-in for no database.
        hint = "Other databases can be read and written through their aliases, with using=."
        errors.append(
            Error("The default database holds the job repository, so it must be PostgreSQL.", hint, id="batch.E002")
        )
    if connection.settings_dict["OPTIONS"].get("server_side_binding"):
        hint = 'Remove "server_side_binding" from the OPTIONS of the default database.'
        errors.append(Error("The job repository's queries need Django's usual binding.", hint, id="batch.E006"))
    if not settings.USE_TZ:
        errors.append(
            Error("Leases are compared across machines, so times need zones.", "Set USE_TZ = True.", id="batch.E003")
        )
    lease = getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30)
    if not isinstance(lease, int | float) or lease <= 0:
        errors.append(Error("BATCHADMIN_LEASE_SECONDS must be a number above 0.", "30 suits most.", id="batch.E004"))
    days = getattr(settings, "BATCHADMIN_RETENTION_DAYS", None)
    if days is not None and not (type(days) is int and 1 <= days <= conf.MOST_DAYS):
        message = f"BATCHADMIN_RETENTION_DAYS must be a whole number from 1 to {conf.MOST_DAYS:,}."
        errors.append(Error(message, "None keeps all history.", id="batch.E021"))
    for name, url in (("BATCHADMIN_URL", conf.console_url()), ("BATCHADMIN_HEARTBEAT_URL", conf.heartbeat_url())):
        if url and not re.fullmatch(r"https?://[!-~]+", url):
            errors.append(Error(f"{name} is not a web address.", "Write it like https://host/.", id="batch.E010"))
    if not all(re.match(r"\w+://", url) for url in conf.alert_urls()):
        hint = "Separate its URLs with spaces, and write a space inside one as %20."
        errors.append(Error("BATCHADMIN_ALERT_URLS holds something that is not a URL.", hint, id="batch.E011"))
    return errors


@register("batch", "batch_routers")
def check_routers(**_: Any) -> list[CheckMessage]:
    aliases = {router.db_for_write(model) for model in apps.get_app_config("batch").get_models()}
    hint = 'Have db_for_write return "default" for the app label "batch".'
    return [
        Error(f'A database router sends the job repository\'s writes to "{alias}".', hint, id="batch.E024")
        for alias in sorted(aliases - {DEFAULT_DB_ALIAS})
    ]


@register("batch")
def check_host(**_: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = []
    is_served = settings.MEDIA_URL.strip("/") != ""
    is_nowhere = not settings.MEDIA_ROOT and settings.STORAGES.get("default") == global_settings.STORAGES["default"]
    if "batchadmin" not in settings.STORAGES and (is_served or is_nowhere):
        where = "be served at MEDIA_URL, to anyone" if is_served else "land in whichever folder a process starts in"
        hint = 'Add a private storage named "batchadmin" to STORAGES.'
        errors.append(Error(f"Jobs' files would {where}.", hint, id="batch.E022"))
    if not all(hasattr(get_user_model(), name) for name in ("has_perm", "groups", "is_superuser")):
        errors.append(Error("The user model has no permissions.", "Derive it from PermissionsMixin.", id="batch.E023"))
    return errors


@register(Tags.urls)  # Not "batch": a worker runs those, and should not have to import the pages.
def check_pages(**_: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = []
    if _is_routed("batch:overview"):
        from jobs.console.checks import check_console

        errors += check_console()
    if _is_routed("batch-api:openapi-view") and not apps.is_installed("ninja"):
        message = "The API's reference page would load its script from another site."
        errors.append(Error(message, 'Add "ninja" to INSTALLED_APPS.', id="batch.E020"))
    return errors


def _is_routed(name: str) -> bool:
    try:
        return bool(getattr(settings, "ROOT_URLCONF", None) and reverse(name))
    except NoReverseMatch:
        return False
