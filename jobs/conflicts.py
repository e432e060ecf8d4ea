"""Why a run may not start or go on, and what an operator can do about it, as data. Each face words the remedies."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jobs.definition.errors import JobError
from jobs.models import JobExecution


class Code(enum.StrEnum):
    ALREADY_COMPLETE = enum.auto()
    ABANDONED = enum.auto()
    ALREADY_RUNNING = enum.auto()
    RESTARTED = enum.auto()
    NOT_RESTARTABLE = enum.auto()
    NOT_REPLAYABLE = enum.auto()
    DEFAULT_CHANGED = enum.auto()
    UNFINISHED = enum.auto()
    UNFINISHED_UPDATE = enum.auto()
    FILE_REPLACED = enum.auto()
    ALREADY_LOADED = enum.auto()
    STALE = enum.auto()
    OVERTAKEN = enum.auto()
    SHORT_INPUT = enum.auto()
    MISSING_COLUMN = enum.auto()
    ALL_BAD = enum.auto()
    CODE_CHANGED = enum.auto()
    FILE_CHANGED = enum.auto()
    FORMAT_CHANGED = enum.auto()
    TABLE_EMPTIED = enum.auto()


WAIVERS: dict[Code, str] = {
    Code.UNFINISHED: "launch it as new data",
    Code.UNFINISHED_UPDATE: "launch it as new data",
    Code.FILE_REPLACED: "load this file too",
    Code.ALREADY_LOADED: "load the records again",
    Code.STALE: "run it anyway",
    Code.OVERTAKEN: "replay them anyway",
    Code.SHORT_INPUT: "load it as it is",
    Code.MISSING_COLUMN: "load it without the column",
    Code.ALL_BAD: "skip its records",
    Code.CODE_CHANGED: "go on with the new code",
    Code.FILE_CHANGED: "go on with the stored copy",
    Code.TABLE_EMPTIED: "go on from the checkpoint",
}
"""The conflicts that can be waived, and what waiving each does."""


class Action(enum.StrEnum):
    RESTART = enum.auto()
    REPLAY = enum.auto()
    ABANDON = enum.auto()
    NEW = enum.auto()
    WAIVE = enum.auto()
    RERUN_LATER = enum.auto()


@dataclass(frozen=True, slots=True)
class Remedy:
    action: Action
    when: str
    """The start of a sentence, such as "If this is a corrected copy"."""
    execution: JobExecution | None = None
    """The one to restart, replay or abandon."""


@dataclass(frozen=True, slots=True)
class Conflict:
    code: Code
    message: str
    remedies: Sequence[Remedy] = ()
    execution: JobExecution | None = None
    """The one that stands in the way."""
    facts: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()

    @property
    def advice(self) -> str:
        return " ".join(f"{remedy.when}, {self.verb_for(remedy)}." for remedy in self.remedies)

    @property
    def can_be_waived(self) -> bool:
        return self.code in WAIVERS

    def verb_for(self, remedy: Remedy) -> str:
        match remedy.action:
            case Action.WAIVE:
                return WAIVERS[self.code]
            case Action.NEW:
                return "launch a new instance"
            case Action.RERUN_LATER:
                return "run it, then the later ones again"
            case Action.REPLAY:
                return f"correct and replay the records of {remedy.execution}"
        return f"{remedy.action} {remedy.execution}"

    def document(self) -> dict[str, Any]:
        return {
            "code": self.code.value,
            "message": self.message,
            "execution": self.execution and self.execution.pk,
            "facts": dict(self.facts),
            "remedies": [
                {
                    "action": remedy.action.value,
                    "when": remedy.when,
                    "execution": remedy.execution and remedy.execution.pk,
                }
                for remedy in self.remedies
            ],
        }


CAUSES = {
    Code.SHORT_INPUT: "Held: fewer records than expected",
    Code.MISSING_COLUMN: "Held: a file lacks a column that the last good run had",
    Code.ALL_BAD: "Held: no record of a file can be read",
    Code.STALE: "Held: a later run has written",
    Code.ALREADY_LOADED: "The file was already loaded",
    Code.CODE_CHANGED: "Held: the step's source or target has changed",
    Code.FORMAT_CHANGED: "Held: the step's format has changed",
    Code.FILE_CHANGED: "Held: the step's files have changed",
    Code.TABLE_EMPTIED: "Held: a crash has emptied the unlogged table",
}
"""For the conflicts that a step can meet as it starts."""


class Held(JobError):
    """Fails a step that has met a conflict, before it writes."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(conflict.message)
        self.conflict = conflict
        self.cause = CAUSES[conflict.code]


WHEN_TO_WAIVE = {
    Code.SHORT_INPUT: "If this is really all of the input",
    Code.MISSING_COLUMN: "If it is meant to be gone",
    Code.ALL_BAD: "To correct them afterwards",
    Code.STALE: "If the older values are what you want",
    Code.ALREADY_LOADED: "If both are meant",
    Code.CODE_CHANGED: "If it still reads the same records and writes to the same place",
    Code.FILE_CHANGED: "To finish what was begun",
    Code.TABLE_EMPTIED: "If the table has all its rows again",
}


def waiver(code: Code) -> Remedy:
    return Remedy(Action.WAIVE, WHEN_TO_WAIVE[code])


def remedies_of_hold(code: Code, execution: JobExecution) -> list[Remedy]:
    """The ways out that are the same whatever the facts."""
    abandon = Remedy(Action.ABANDON, "To give this run up", execution)
    return [waiver(code), abandon] if code in WHEN_TO_WAIVE else [abandon]
