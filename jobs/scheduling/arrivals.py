"""Decides what becomes of a file that has come to a trigger and stopped changing."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Q

from jobs import conf
from jobs.conflicts import Code
from jobs.definition.blueprint import Blueprint
from jobs.files import storage
from jobs.models import ExecutionKind, Firing, JobExecution, Status, StoredFile, StoredTrigger, WatchedFile
from jobs.models.schedules import database_time
from jobs.models.status import StatusQuerySet
from jobs.operations import identity
from jobs.operations.access import Actor
from jobs.operations.inputs import folders
from jobs.operations.inputs.files import BadParameterValue, Incoming
from jobs.operations.inputs.parameters import bind_value
from jobs.operations.launch import Unattended, launch
from jobs.operations.refusals import Refusal
from jobs.parameters import arguments
from jobs.scheduling import deadlines
from jobs.scheduling.firing import recording_refusal, values_at


def take(trigger: StoredTrigger, file: WatchedFile, path: Path) -> None:
    """Call it in the transaction that holds the trigger. The file goes on waiting if its turn has not come."""
    firing = Firing(trigger=trigger, job_name=trigger.job_name, due_at=database_time(), file=file, file_name=path.name)
    with transaction.atomic():
        with recording_refusal(firing):
            Arrival(trigger, file, path, firing).deal_with()
        if firing.outcome and folders.stamp_of(path) != (file.size, file.modified_ns, file.changed_ns):
            # It was written to while it was being copied, so the copy may be neither the old file nor the new.
            copies = _paths_of(firing.execution)
            transaction.set_rollback(True)
        else:
            _record(trigger, file, firing)
            return
    storage.delete(copies - set(StoredFile.objects.filter(path__in=copies).values_list("path", flat=True)))


class Arrival:
    def __init__(self, trigger: StoredTrigger, file: WatchedFile, path: Path, firing: Firing) -> None:
        self._trigger, self._file, self._path, self._firing = trigger, file, path, firing
        self._actor = Actor(f"trigger {trigger.name or trigger.pattern[:100]}")
        self._job = self._actor.job(trigger.job_name)
        declared = next(each for each in self._job.job_class.triggers if each.name == trigger.name)
        self._parameter = declared.file_parameter(self._job.parameters) or ""
        self._values = values_at(self._job, declared.values, file.unchanged_since.astimezone(trigger.zone))

    def deal_with(self) -> None:
        """Files are loaded one at a time, so that an older one's values cannot land last."""
        runs = self._runs()
        if runs.live().exists() or self._has_older_rival():
            return
        if not conf.is_input(self._path):
            raise Refusal("The file has become a link that leads out of the input folders.")
        if not os.access(self._path, os.R_OK):
            raise Refusal("The scheduler may not read the file. Change its owner or its mode.")
        sha256 = Incoming(self._path.name, partial(self._path.open, "rb")).sha256()
        last = runs.filter(kind=ExecutionKind.RUN).order_by("-instance", "-id").first()
        if sha256 == self._file.sha256:
            self._file.state = WatchedFile.State.TAKEN
        elif self._is_loaded(sha256, last):
            self._firing.outcome = Firing.Outcome.PASSED_OVER
            self._firing.reason = f"It is the same as the last file{f', which {last} had' if last else ''}."
        else:
            self._firing.execution = self._launch()
            self._firing.outcome = Firing.Outcome.LAUNCHED
        self._file.sha256 = sha256

    def _runs(self) -> StatusQuerySet[JobExecution]:
        """Of this feed: the trigger's own, and those that someone launched by hand with the same other values."""
        fired = Firing.objects.filter(job_name=self._job.name, trigger__isnull=False, execution__isnull=False)
        ours = fired.filter(trigger=self._trigger).values("execution__instance")
        by_hand = Q(instance__non_file_identity=_non_file_identity(self._job, self._values)) & ~Q(
            instance__in=fired.values("execution__instance")
        )
        return JobExecution.objects.filter(Q(instance__in=ours) | by_hand, job_name=self._job.name)

    def _is_loaded(self, sha256: str, last: JobExecution | None) -> bool:
        if last is None:
            return sha256 == self._trigger.last_sha256
        files = arguments.files_in(last.parameters.get(self._parameter))
        return last.status != Status.ABANDONED and any(file["sha256"] == sha256 for file in files)

    def _launch(self) -> JobExecution:
        """A file may follow an unfinished run that only updates rows: the order of runs settles which values stay."""
        return launch(
            self._actor,
            self._job.name,
            {**self._values, self._parameter: self._path},
            waive=[Code.UNFINISHED_UPDATE],
            firing=Unattended(self._file.arrived_at, is_delivery=True),
        )

    def _has_older_rival(self) -> bool:
        """Whether another of the job's triggers has a file waiting that came first."""
        if self._job.independent or self._job.ordered_by:
            return False
        others = StoredTrigger.objects.filter(job_name=self._job.name, paused=False, retired_at=None)
        older = WatchedFile.objects.filter(
            trigger__in=others.exclude(pk=self._trigger.pk),
            state=WatchedFile.State.WAITING,
            arrived_at__lt=self._file.arrived_at,
        )
        return older.exists()


def _non_file_identity(job: Blueprint, values: Mapping[str, Any]) -> str:
    stored = {}
    for name, parameter in job.parameters.items():
        if parameter.identifying and not parameter.takes_files:
            with suppress(BadParameterValue):  # The launch says what is wrong.
                stored[name] = bind_value(job, parameter, values.get(name))
    return identity.non_file_identity_of(job, stored)


def _paths_of(execution: JobExecution | None) -> set[str]:
    return {file["path"] for file in arguments.all_files(execution.parameters)} if execution else set()


def _record(trigger: StoredTrigger, file: WatchedFile, firing: Firing) -> None:
    if firing.outcome:
        refused = trigger.firings.filter(outcome=Firing.Outcome.REFUSED, file_name=firing.file_name)
        refused.filter(needs_attention=True).update(needs_attention=False)
        if firing.outcome == Firing.Outcome.REFUSED:
            file.state, file.sha256 = WatchedFile.State.DONE, ""
        else:
            if firing.execution or file.sha256 != trigger.last_sha256:  # A new file may have been launched by hand.
                deadlines.meet(trigger, file)
            file.state, trigger.last_sha256 = WatchedFile.State.TAKEN, file.sha256
        firing.save()
    file.save()
