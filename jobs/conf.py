"""The app's own settings, with their defaults."""

import os
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.core.management import get_commands

MOST_DAYS = 36_500


def lease() -> timedelta:
    """A worker that is silent for this long has lost its step."""
    return timedelta(seconds=getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30))


def retention() -> timedelta | None:
    """How long finished history is kept. None keeps it for good."""
    days = getattr(settings, "BATCHADMIN_RETENTION_DAYS", None)
    return None if days is None else timedelta(days=days)


def input_dirs() -> list[Path]:
    """The server's folders from which operators may take files."""
    return [Path(folder).resolve() for folder in getattr(settings, "BATCHADMIN_INPUT_DIRS", ())]


def is_input(path: str | Path) -> bool:
    """Whether a path, absolute or from an input folder, stays within the input folders once its links are followed."""
    folders = input_dirs()
    return any(Path(os.path.realpath(start / path)).is_relative_to(each) for start in folders for each in folders)


def alert_urls() -> list[str]:
    """The receivers of alerts, as apprise writes them."""
    urls = getattr(settings, "BATCHADMIN_ALERT_URLS", ())
    return list(dict.fromkeys(urls.split() if isinstance(urls, str) else urls))


def console_url() -> str:
    """The scheme and host at which people reach the console, for the links in alerts."""
    return str(getattr(settings, "BATCHADMIN_URL", "")).rstrip("/")


def heartbeat_url() -> str:
    return str(getattr(settings, "BATCHADMIN_HEARTBEAT_URL", ""))


def manages_users() -> bool:
    """A host project's accounts are its own, unless it says otherwise. Those of its own user model always are."""
    return bool(getattr(settings, "BATCHADMIN_MANAGE_USERS", False)) and settings.AUTH_USER_MODEL == "auth.User"


def command_for(process: str) -> str:
    """What starts a "worker" or a "scheduler". Only batchadmin's own project has the `worker` command."""
    if "worker" in get_commands():
        return f"batchadmin {process}"
    return "celery --app YOUR_PROJECT worker" if process == "worker" else f"python manage.py {process}"
