"""The app's own settings, with their defaults."""

from datetime import timedelta
from pathlib import Path

from django.conf import settings


def lease() -> timedelta:
    """A worker that is silent for this long has lost its step."""
    return timedelta(seconds=getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30))


def input_dirs() -> list[Path]:
    """The server's folders from which operators may take files."""
    return [Path(folder).resolve() for folder in getattr(settings, "BATCHADMIN_INPUT_DIRS", ())]
