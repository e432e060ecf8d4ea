"""Conflicts and their remedies, as the buttons of the launch form and the restart page."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest
from django.urls import reverse

from jobs.conflicts import WAIVERS, Action, Code, Conflict, Remedy
from jobs.models import JobExecution

CHOICE = "_choice"
CONSEQUENCES = {
    Code.UNFINISHED: "If it is the same data after all, what the unfinished run wrote will be loaded twice.",
    Code.UNFINISHED_UPDATE: "The unfinished run is then older than this one.",
    Code.FILE_REPLACED: "If the other file was a corrected copy of this one, its records will be loaded twice.",
    Code.ALREADY_LOADED: "Records that are already loaded will be stored a second time.",
    Code.STALE: "This run's older values will replace those that a later run wrote.",
    Code.SHORT_INPUT: "It has fewer records than expected, and later runs are measured against it.",
    Code.MISSING_COLUMN: "Its field takes the default in every record, and later runs do not expect the column.",
    Code.ALL_BAD: "They are set aside to be corrected and replayed, and count against the skip limit.",
    Code.CODE_CHANGED: "It goes on from a checkpoint that the earlier code made.",
    Code.FILE_CHANGED: "The files as they are now are not read.",
    Code.TABLE_EMPTIED: "The records before the checkpoint are not written again.",
}
RERUN = "Completed runs start again at their first step, and unfinished ones at the step that updates rows."


@dataclass(frozen=True, slots=True)
class Button:
    """A link if it has a `url`. Otherwise it sends the form, with `value` as a choice, once `question` is confirmed."""

    when: str
    label: str
    url: str = ""
    value: str = ""
    question: str = ""


def chosen(request: HttpRequest) -> list[str]:
    """With several conflicts, the form carries the earlier choices until all are settled."""
    return [each for each in request.POST.getlist(CHOICE) if each in (*WAIVERS, Action.RERUN_LATER, Action.NEW)]


def options(request: HttpRequest) -> dict[str, Any]:
    choices = chosen(request)
    return {"waive": [each for each in choices if each in WAIVERS], "rerun_later": Action.RERUN_LATER in choices}


def with_buttons(
    conflicts: Iterable[Conflict], *, files: Mapping[str, str] | None = None, restarting: JobExecution | None = None
) -> list[tuple[Conflict, list[Button]]]:
    """`files` are the form's, for a restart that should bring them."""
    return [(each, [_button(each, remedy, files or {}, restarting) for remedy in each.remedies]) for each in conflicts]


def _button(conflict: Conflict, remedy: Remedy, files: Mapping[str, str], restarting: JobExecution | None) -> Button:
    if remedy.execution:
        return _link(remedy, remedy.execution.pk, files)
    if remedy.action == Action.NEW and restarting:
        url = f"{reverse('batch:launch', args=[restarting.job_name])}?_like={restarting.pk}"
        return Button(remedy.when, "Launch again…", url)
    if remedy.action == Action.NEW:
        question = "Run this as a new instance? It starts at the first record, whatever earlier runs have written."
        return Button(remedy.when, "Run again…", value=remedy.action, question=question)
    verb = conflict.verb_for(remedy).capitalize()
    if remedy.action == Action.RERUN_LATER:
        return Button(remedy.when, f"{verb}…", value=remedy.action, question=f"{verb}? {RERUN}")
    question = f"{verb}? {CONSEQUENCES.get(conflict.code, '')} This is audited."
    return Button(remedy.when, f"{verb}…", value=conflict.code, question=question)


def _link(remedy: Remedy, number: int, files: Mapping[str, str]) -> Button:
    if remedy.action == Action.RESTART:
        url = reverse("batch:restart", args=[number])
        label = f"Restart #{number}{' with this file' if files else ''}…"
        return Button(remedy.when, label, f"{url}?{urlencode(files)}" if files else url)
    if remedy.action == Action.REPLAY:
        return Button(
            remedy.when, f"Review the skipped records of #{number}", f"{reverse('batch:skips')}?execution={number}"
        )
    return Button(remedy.when, f"Open #{number} to abandon it", reverse("batch:execution", args=[number]))
