"""Deletes the files that nothing needs. Rows go first, so a crash can leave a stray file but never a missing one."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet

from jobs.files import storage
from jobs.models import JobInstance, StoredFile

GRACE = timedelta(days=1)
"""How long a file may wait for its launch, and a request for its retry."""

FILES_AT_ONCE = 20
ROWS_LOOKED_AT = 2_000


def sweep(now: datetime, period: timedelta | None) -> Iterator[int]:
    """Yields, after each small batch, how many files it held."""
    yield from _folders_of_pruned_instances()
    if period is None:
        yield from _unused(~Q(uploaded_by="") & Q(created_at__lt=now - GRACE))
    else:
        yield from _unused(Q(created_at__lt=now - GRACE) | Q(uploaded_by=""))
        yield from _strays(now - max(period, GRACE))


def _folders_of_pruned_instances() -> Iterator[int]:
    """Outputs, unfinished parts, and whatever a lost worker left beside them."""
    marked = JobInstance.objects.filter(has_leftovers=True).order_by("id")
    while instances := dict(marked.values_list("id", "key")[:ROWS_LOOKED_AT]):
        yield from (storage.delete_folder(f"instances/{key}") for key in instances.values())
        marked.filter(pk__in=instances).update(has_leftovers=False)


def _unused(wanted: Q) -> Iterator[int]:
    """Inputs that no execution has, and uploads that were never launched."""
    files, last = StoredFile.objects.filter(wanted).order_by("id"), 0
    while window := list(files.filter(pk__gt=last).values_list("id", flat=True)[:ROWS_LOOKED_AT]):
        unused = files.filter(pk__gt=last, pk__lte=window[-1], executions=None, output=None)
        while paths := _forget(unused):
            storage.delete(paths)
            yield len(paths)
        last = window[-1]
        yield 0


@transaction.atomic
def _forget(unused: QuerySet[StoredFile]) -> list[str]:
    """A launch locks the files that it takes. One that committed just before this lock shows in the second look."""
    locked = list(unused.select_for_update(skip_locked=True, of=["self"]).values_list("id", flat=True)[:FILES_AT_ONCE])
    paths = dict(unused.filter(pk__in=locked).values_list("id", "path"))
    StoredFile.objects.filter(pk__in=paths).delete()
    return list(paths.values())


def _strays(cutoff: datetime) -> Iterator[int]:
    """Inputs that a launch copied just before it crashed."""
    backend = storage.backend()
    for folder in _listing(f"{storage.ROOT}/inputs")[0]:
        paths = _listing(folder)[1]
        for start in range(0, len(paths), ROWS_LOOKED_AT):
            some = paths[start : start + ROWS_LOOKED_AT]
            known = StoredFile.objects.filter(path__in=some).values_list("path", flat=True)
            for path in set(some).difference(known):
                with suppress(FileNotFoundError):
                    if backend.get_modified_time(path) < cutoff:
                        backend.delete(path)
                        yield 1
            yield 0


def _listing(folder: str) -> tuple[list[str], list[str]]:
    try:
        folders, files = storage.backend().listdir(folder)
    except FileNotFoundError:
        return [], []
    return [f"{folder}/{name}" for name in folders], [f"{folder}/{name}" for name in files]
