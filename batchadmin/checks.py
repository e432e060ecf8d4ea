from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import storages

from batchadmin import environment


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
