"""A trigger's round: notice files, load the one that has waited longest, archive it, and mind the deadline."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from django.db.models import QuerySet

from jobs import conf
from jobs.models import StoredTrigger, WatchedFile
from jobs.models.schedules import database_time
from jobs.operations.inputs import folders
from jobs.operations.inputs.folders import Stamp
from jobs.scheduling import arrivals, deadlines
from jobs.scheduling.firing import by_itself, holding

State = WatchedFile.State
IN_TURN = ("arrived_at", "modified_ns", "path")


def watch(keeper: str) -> None:
    triggers = StoredTrigger.objects.filter(keeper=keeper, retired_at=None)
    for number in triggers.values_list("id", flat=True):
        with by_itself(f"Trigger {number}"):
            _round(triggers.filter(pk=number))


def path_of(file: WatchedFile) -> Path:
    return Path(os.fsdecode(bytes(file.path)))


def _round(row: QuerySet[StoredTrigger]) -> None:
    """A paused trigger only notices files.

    A file is moved only once its launch has committed. After a crash in between, the next round moves it.
    """
    with holding(row) as trigger:
        if trigger:
            now = database_time()
            _notice(trigger, now)
            if trigger.paused:
                return
            file = trigger.files.filter(state=State.WAITING).order_by(*IN_TURN).first()
            if file and file.unchanged_since <= now - timedelta(seconds=trigger.settle):
                arrivals.take(trigger, file, path_of(file))
            deadlines.mind(trigger, now)
            trigger.save(update_fields=["file_arrived", "next_at", "last_sha256"])
    with holding(row.filter(files__state=State.TAKEN)) as trigger:
        if trigger:
            for file in trigger.files.filter(state=State.TAKEN):
                _archive(trigger, file)


def _notice(trigger: StoredTrigger, now: datetime) -> None:
    known = {path_of(file): file for file in trigger.files.all()}
    for path, stamp in folders.matching(trigger).items():
        file = known.pop(path, None) or WatchedFile(trigger=trigger, path=os.fsencode(path))
        was = Stamp(file.size, file.modified_ns, file.changed_ns)
        # Whoever drops files must not reach others by a link that leads out of the input folders.
        if stamp == was or not conf.is_input(path):
            continue
        if stamp[:2] != was[:2]:  # Otherwise it may only have had its owner or its mode changed.
            file.sha256, file.arrived_at = "", now
        vars(file).update(stamp._asdict(), unchanged_since=now, state=State.WAITING)
        file.save()
    trigger.files.filter(pk__in=[file.pk for file in known.values() if file.state == State.WAITING]).delete()
    trigger.files.filter(pk__in=[file.pk for file in known.values() if file.sha256]).update(sha256="")


def _archive(trigger: StoredTrigger, file: WatchedFile) -> None:
    path, stamp = path_of(file), folders.stamp_of(path_of(file))
    if stamp not in (None, (file.size, file.modified_ns, file.changed_ns)):
        return  # A newer file has taken its place.
    try:
        if stamp and trigger.archive:
            folders.archive(trigger, path, database_time().astimezone(trigger.zone))
            file.delete()
            return
    except OSError as error:
        if firing := file.firings.order_by("-id").first():
            firing.reason = f"{firing.reason} It could not be moved to {trigger.archive}: {error.strerror}.".strip()
            firing.needs_attention, firing.reviewed = True, False
            firing.save()
    file.state = State.DONE
    file.save()
