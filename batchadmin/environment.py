"""Turns environment variables into values for the settings. Each fault names its variable and the cure."""

import math
import os
import re
import secrets
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import environ
import platformdirs
from django.core.exceptions import ImproperlyConfigured


def text(name: str, default: str = "") -> str:
    """An empty variable counts as unset, as it does in most deployment tools."""
    return os.environ.get(name, "").strip() or default


def items(name: str, default: str = "") -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text(name, default).split(",") if item.strip()))


def seconds(name: str, default: float) -> float:
    try:
        value = float(text(name, str(default)))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ImproperlyConfigured(f'{name} is "{text(name)}". Give a number of seconds above 0, such as {default:g}.')
    return value


def days(name: str) -> int | None:
    if text(name) and not (text(name).isdecimal() and 1 <= int(text(name)) <= 36_500):
        raise ImproperlyConfigured(f'{name} is "{text(name)}". Give a whole number of days, such as 90, or unset it.')
    return int(text(name)) if text(name) else None


def database(name: str) -> dict[str, Any]:
    # The messages leave the value out: it holds a password.
    try:
        scheme, _ = text(name).split("://", 1)
        config: dict[str, Any] = environ.Env.db_url_config(text(name)) if scheme in environ.Env.DB_SCHEMES else {}
    except ValueError:
        config = {}
    if not config:
        raise ImproperlyConfigured(f"{name} is not a database URL. Write it like postgres://user:password@host/name.")
    config["HOST"] = unquote(config["HOST"])  # A socket's folder is written %2Fvar%2Frun%2Fpostgresql.
    if config["ENGINE"] == "django.db.backends.mysql":
        require_extra(name, module="MySQLdb", extra="mysql")
    return config


def time_zone(name: str) -> str:
    try:
        return ZoneInfo(text(name, "UTC")).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ImproperlyConfigured(f'{name} is "{text(name)}". Give a name such as Europe/Paris or UTC.') from None


def broker(name: str) -> str:
    url = text(name)
    if url and "://" not in url:
        raise ImproperlyConfigured(f"{name} is not a URL. Write it like redis://host:6379/0 or amqp://user:pw@host/.")
    if url.startswith("redis"):
        require_extra(name, module="redis", extra="redis")
    return url


def oidc_provider() -> dict[str, Any]:
    """The identity provider, as django-allauth describes one."""
    require_extra("OIDC_ISSUER", module="allauth", extra="oidc")
    issuer = text("OIDC_ISSUER").rstrip("/")
    # The provider's tokens are trusted because of the connection that they come by.
    if not re.match(r"https://.|http://(127\.0\.0\.1|localhost)(:\d+)?(/|$)", issuer):
        raise ImproperlyConfigured(f'OIDC_ISSUER is "{issuer}". Give the provider\'s address, beginning with https://.')
    for name in ("OIDC_CLIENT_ID", "OIDC_CLIENT_SECRET"):
        if not text(name):
            raise ImproperlyConfigured(f"OIDC_ISSUER is set, but {name} is not. The provider gives it to you.")
    return {
        "provider_id": "oidc",
        "name": "Single sign-on",
        "client_id": text("OIDC_CLIENT_ID"),
        "secret": text("OIDC_CLIENT_SECRET"),
        "settings": {"server_url": issuer, "oauth_pkce_enabled": True},
    }


def home() -> Path:
    """The state directory, with its private folders made."""
    path = Path(text("BATCHADMIN_HOME") or platformdirs.user_data_dir("batchadmin")).expanduser().resolve()
    try:
        for folder in (path, path / "files", path / "uploads"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot keep data in {path}: {error.strerror}. Set BATCHADMIN_HOME to a folder that you can write to."
        ) from error
    return path


def stored_secret(path: Path) -> str:
    """The key in this file, made on first use. Of several commands that start at once, all get the same."""
    try:
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        return path.read_text().strip()
    except FileExistsError:
        return path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot use {path}: {error.strerror}. Run as its owner, or set BATCHADMIN_HOME to a folder of your own."
        ) from error


def job_packages() -> list[str]:
    names = items("BATCHADMIN_APPS")
    if not names:
        return ["batchadmin.examples"]
    # Last, so that a stray file in the current directory cannot stand in for a library.
    sys.path.append(str(Path.cwd()))
    for name in names:
        if name in {"jobs", "batchadmin"}:
            raise ImproperlyConfigured(f'BATCHADMIN_APPS names "{name}", which is part of batchadmin. Rename yours.')
        if not _is_package(name):
            raise ImproperlyConfigured(
                f'BATCHADMIN_APPS names "{name}", which is not a package in {Path.cwd()}, nor an installed one. '
                "Give the name that you would import: for people/batch.py, it is people."
            )
    return names


def _is_package(name: str) -> bool:
    if not all(part.isidentifier() for part in name.split(".")):
        return False
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}.") or error.name == name:
            return False
        raise
    return spec is not None and spec.submodule_search_locations is not None


def require_extra(name: str, *, module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ImproperlyConfigured(f'{name} needs the package "{module}". Install batchadmin with its [{extra}] extra.')
