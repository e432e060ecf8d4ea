"""What a step's checkpoint is a checkpoint of. Whatever goes on from a checkpoint compares this first."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Any, Self

from jobs.conflicts import Code, Conflict, remedies_of_hold
from jobs.definition.steps import Step
from jobs.engine.chunks.pipeline import OpenPipeline
from jobs.engine.context import require_json
from jobs.files.storage import FileEntry
from jobs.models import JobExecution, StepExecution
from jobs.parameters import values
from jobs.parameters.secrets import Redactor
from jobs.records.reader import LISTS, TIMES
from jobs.records.stable import CLOCK
from jobs.records.writer import UNLOGGED_SINCE

LONGEST_STORED = 2_000
LONGEST_SHOWN = 300
MAY_BE_HARMLESS = ("reader", "writer", "database", "table", "key", "statement", "query", "query values", LISTS, TIMES)
"""Only a developer can tell, say, a mended query from another. Any other difference would spoil a file or a plan."""


@dataclass(slots=True)
class Spec:
    source: dict[str, Any] = field(default_factory=dict)
    target: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    files: list[FileEntry] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    execution: int | None = None
    """The last one to compare it."""

    @classmethod
    def of(cls, pipeline: OpenPipeline, redact: Redactor) -> Self:
        described = [pipeline.reader.describe(), pipeline.writer.describe()]
        require_json(described, "The reader's or the writer's description")
        source, target = ({name: _short(value) for name, value in each.items()} for each in redact.within(described))
        return cls(source, target)

    @staticmethod
    def plan_of(step: Step) -> dict[str, Any]:
        return {"split": step.partitions.describe()} if step.partitions else {}

    @classmethod
    def stored_in(cls, step: StepExecution) -> Self:
        """An empty one, which anything matches, if the step has not started or was stored by version 1."""
        return cls(**step.spec or {})

    def leave_out_the_clock(self, build_again: "Callable[[], Spec]") -> None:
        if times := self.source.get(TIMES):
            again = build_again().source.get(TIMES, [])
            self.source[TIMES] = [time if time == other else CLOCK for time, other in zip_longest(times, again)]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def differences(self, now: "Spec", only: Collection[str] | None = None) -> dict[str, list[Any]]:
        """The earlier and the present value of each thing that differs."""
        found: dict[str, list[Any]] = {}
        for old, new in ((self.plan, now.plan), (self.source, now.source), (self.target, now.target)):
            if old and new:
                # Another kind of reader or writer has other options too, and they need no mention.
                kinds = [name for name in ("reader", "writer") if old.get(name) != new.get(name)]
                names = [name for name in old if name in new] if kinds else list({**old, **new})
                found |= {name: [old.get(name), new.get(name)] for name in names if old.get(name) != new.get(name)}
        return {name: sides for name, sides in found.items() if only is None or name in only}


def conflicts_over(differences: Mapping[str, list[Any]], step: str, execution: JobExecution) -> Iterator[Conflict]:
    crashes = {name: sides for name, sides in differences.items() if name.startswith(UNLOGGED_SINCE)}
    if any(all(sides) for sides in crashes.values()):
        message = (
            f"The step {step} uses an unlogged table, and PostgreSQL has recovered from a crash since it began. "
            "That empties the table, so its rows are gone. Abandon this run, and launch it anew."
        )
        yield Conflict(
            Code.TABLE_EMPTIED, message, remedies_of_hold(Code.TABLE_EMPTIED, execution), facts={"step": step}
        )
    if changes := {name: sides for name, sides in differences.items() if name not in crashes}:
        yield _conflict_over(changes, step, execution)


def _conflict_over(differences: Mapping[str, list[Any]], step: str, execution: JobExecution) -> Conflict:
    may_be_harmless = all(name.partition(" of writer ")[0] in MAY_BE_HARMLESS for name in differences)
    code = Code.CODE_CHANGED if may_be_harmless else Code.FORMAT_CHANGED
    changes = " ".join(
        f"Its {name} was {_shown(old)}, and is now {_shown(new)}." for name, (old, new) in differences.items()
    )
    message = (
        f"The step {step} has changed since it began, so going on could lose, double or mix records. {changes} "
        "Put that back until this run has completed."
    )
    return Conflict(code, message, remedies_of_hold(code, execution), facts={"step": step, "differences": differences})


def _short(value: Any) -> Any:
    """Call it once secrets are blanked, since part of one would not be recognised."""
    is_long = isinstance(value, str) and len(value) > LONGEST_STORED
    return f"{value[:LONGEST_STORED]}… ({values.digest(value)[:16]})" if is_long else value


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_SHOWN else f"{text[: LONGEST_SHOWN // 3]} … {text[-2 * LONGEST_SHOWN // 3 :]}"
