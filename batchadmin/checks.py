from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import storages

from batchadmin import environment

WEAK_SECRET_KEY = "security.W009"  # noqa: S105 - the id of Django's check


def require_safe_settings() -> None:
    """Every process holds the key, and reads or stores secrets with it, so each refuses what the console would."""
    found = checks.run_checks(tags=[checks.Tags.security], include_deployment_checks=True)
    if not settings.SECURE_SSL_REDIRECT:  # A console for this machine alone needs no HTTPS.
        found = [fault for fault in found if fault.id == WEAK_SECRET_KEY]
    if faults := [fault for fault in found if fault.is_serious(checks.WARNING) and not fault.is_silenced()]:
        raise ImproperlyConfigured("These settings are unsafe:\n" + "\n".join(f"- {fault.msg}" for fault in faults))


def require_broker() -> None:
    if not (settings.BROKER_URL or settings.BATCHADMIN_PRIVATE_DATABASE):
        raise ImproperlyConfigured("With DATABASE_URL set, workers need BROKER_URL too, such as redis://host:6379/0.")


def require_bucket() -> None:
    """A worker that cannot use the bucket would fail every step that it takes."""
    if environment.text("BATCHADMIN_S3_BUCKET"):
        # Not the shared storage, whose connection the console's forked processes would then all have.
        storages.create_storage(settings.STORAGES["default"]).listdir("batchadmin")


@checks.register(checks.Tags.security, deploy=True)
def shared_secret_key(**_: Any) -> list[checks.CheckMessage]:
    if settings.BATCHADMIN_PRIVATE_DATABASE or environment.text("SECRET_KEY"):
        return []
    message = (
        "SECRET_KEY is not set, so each machine makes its own and cannot read the others' secret parameters. "
        f"Give them all the same one, such as that in {settings.BATCHADMIN_HOME / 'secret_key'}."
    )
    return [checks.Warning(message, id="batchadmin.W001")]
