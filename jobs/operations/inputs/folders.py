"""The files that a trigger's pattern matches, and their archive."""

import glob
import os
import shutil
import stat
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from jobs import conf
from jobs.models import StoredTrigger

UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


class Stamp(NamedTuple):
    """Differs once a file has been written to or replaced, even by one with the same size and date."""

    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(path: Path) -> Stamp | None:
    """None for what is gone, or is no plain file."""
    with suppress(OSError):
        if stat.S_ISREG((facts := path.stat()).st_mode):
            return Stamp(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return None


def matching(trigger: StoredTrigger) -> dict[Path, Stamp]:
    found = {}
    for folder in conf.input_dirs():
        for name in glob.iglob(trigger.pattern, root_dir=folder, recursive=True):  # noqa: PTH207 - no hidden files
            path = folder / name
            if _is_data(path) and not _is_archived(trigger, folder, path) and (stamp := stamp_of(path)):
                found[path] = stamp
    return found


def archive(trigger: StoredTrigger, path: Path, at: datetime) -> None:
    """Move the file under a name that has the time in it, and that no other file has."""
    folder = path.parent / trigger.archive
    folder.mkdir(parents=True, exist_ok=True)
    if not (Path(trigger.archive).is_absolute() or conf.is_input(folder)):
        raise PermissionError(0, "It is a link that leads out of the input folders")
    names = (f"{at:%Y%m%d-%H%M%S}{f'-{number}' if number else ''}-{path.name}" for number in count())
    shutil.move(path, next(folder / name for name in names if not os.path.lexists(folder / name)))


def _is_data(path: Path) -> bool:
    return not (path.name.startswith("~$") or path.name.lower().endswith(UNFINISHED_SUFFIXES))


def _is_archived(trigger: StoredTrigger, folder: Path, path: Path) -> bool:
    """A pattern with a wildcard for a folder may match the archive too."""
    if not trigger.archive:
        return False
    beside = (parent for parent in path.parent.parents if parent.is_relative_to(folder))
    return any(path.parent == Path(os.path.normpath(parent / trigger.archive)) for parent in (*beside, path.parent))
