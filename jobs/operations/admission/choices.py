"""What an operator has chosen to do about conflicts."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from jobs.conflicts import WAIVERS, Action, Code, Conflict
from jobs.models import JobExecution
from jobs.operations.access import Actor
from jobs.operations.refusals import BadParameters, Conflicting

OVERRIDABLE = frozenset({Code.SHORT_INPUT, Code.STALE, Code.FILE_REPLACED, Code.OVERTAKEN})


@dataclass(frozen=True, slots=True)
class Choices:
    waive: Collection[str] = ()
    """The codes of conflicts."""
    override: bool = False
    """Waive a conflict about short or older data without naming it, if there is only one."""
    rerun_later: bool = False

    def __post_init__(self) -> None:
        if unknown := [code for code in self.waive if code not in WAIVERS]:
            raise BadParameters({"waive": f"{unknown[0]!r:.60} cannot be waived. These can: {', '.join(WAIVERS)}."})

    def admit(self, conflicts: Iterable[Conflict], holds: Iterable[Conflict] = ()) -> set[Code]:
        """Return the codes that are waived, or raise `Conflicting` with all that stands in the way.

        `holds` held the last attempt. They forbid no restart, since the step checks them again.
        """
        found, waived = list(conflicts), set(map(Code, self.waive))
        if self.override:
            meant = {each.code: each for each in (*holds, *found) if each.code in OVERRIDABLE - waived}
            if len(meant) > 1:
                raise Conflicting(*{**meant, **{each.code: each for each in found}}.values())
            waived.update(meant)
        if left := [each for each in found if each.code not in waived and not self._reruns_for(each)]:
            raise Conflicting(*left)
        return waived

    def _reruns_for(self, conflict: Conflict) -> bool:
        return self.rerun_later and any(remedy.action == Action.RERUN_LATER for remedy in conflict.remedies)


def audit_waivers(actor: Actor, execution: JobExecution, waived: Iterable[Code]) -> None:
    for code in sorted(waived):
        actor.audit("override", execution, f"Waived {code}: {WAIVERS[code]}.")
