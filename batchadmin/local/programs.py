"""Finds PostgreSQL's programs on this machine, or installs conda-forge's build of them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchadmin.local import locks

OLDEST_VERSION = 14  # Django's limit
INSTALLED_VERSION = 17
# Where Debian, Red Hat and Homebrew put the server's programs, off PATH.
USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)
# Root's server runs as another user, who cannot run programs from inside root's home.
ROOT_DOWNLOADS = Path("/var/cache/batchadmin")


class PostgresError(Exception):
    """The private PostgreSQL cannot be set up or started. The message says why, and what to do."""


def find(version: int | None, downloads: Path, account: dict[str, Any]) -> Path:
    """The folder of programs of this major version, or of any supported one, that `account` is able to run."""
    if account:
        downloads = ROOT_DOWNLOADS
    for folder in _on_this_machine():
        found = _version(folder, account)
        if found == version or (version is None and found >= OLDEST_VERSION):
            return folder
    version = version or INSTALLED_VERSION
    prefix = downloads / f"postgresql-{version}"
    try:
        if not _is_installed(prefix):
            _install(version, prefix)
    except Exception as error:  # py-rattler's errors share no base class
        raise PostgresError(
            f"PostgreSQL {version} is not on this machine, and fetching it from conda-forge failed: {error}\n"
            f"Check the network, or install PostgreSQL {version} yourself, or set DATABASE_URL."
        ) from error
    return prefix / "bin"


def _on_this_machine() -> Iterator[Path]:
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    for pattern in USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _version(folder: Path, account: dict[str, Any]) -> int:
    """0 where there is no usable server: a client-only package has the same folder."""
    try:
        output = subprocess.check_output([folder / "postgres", "--version"], cwd="/", text=True, **account)
    except (OSError, subprocess.CalledProcessError):
        return 0
    number = re.search(r"\d+", output)
    return int(number[0]) if number else 0


def _is_installed(prefix: Path) -> bool:
    """The programs have their own location built in, so those in a home that was moved do not count."""
    marker = prefix / "installed-at"
    return marker.exists() and marker.read_bytes() == bytes(prefix)


def _install(version: int, prefix: Path) -> None:
    import asyncio

    import rattler

    async def fetch(cache: Path) -> None:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {version}.*"],
            gateway=rattler.Gateway(cache_dir=cache),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, cache_dir=cache, show_progress=False)

    umask = os.umask(0o022)  # The server's user has to be able to read them.
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(prefix.parent / "download.lock"):
            if _is_installed(prefix):
                return
            sys.stderr.write(f"Fetching PostgreSQL {version} from conda-forge into {prefix}. This happens once.\n")
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(fetch(prefix / "cache"))
            shutil.rmtree(prefix / "cache")
            (prefix / "installed-at").write_bytes(bytes(prefix))
    finally:
        os.umask(umask)
