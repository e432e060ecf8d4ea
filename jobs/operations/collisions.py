"""Two people have changed the same thing. The second is told, and nothing of theirs replaces the first's unasked."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from jobs.operations.refusals import Refusal
from jobs.records.text import quoted


@dataclass(frozen=True, slots=True)
class Collision:
    field: str
    yours: str
    theirs: str
    by: str
    """Empty if it is not known who made the other change."""
    at: datetime | None
    record: int | None = None
    """The skipped record whose field it is."""

    def __str__(self) -> str:
        return (
            f"{self.by or 'Someone'} has changed {self.field} to {quoted(self.theirs)} since you looked. "
            f"Yours is {quoted(self.yours)}."
        )


class Colliding(Refusal):
    def __init__(self, *collisions: Collision, message: str = "") -> None:
        super().__init__(message or " ".join(map(str, collisions)), code="collision")
        self.collisions = collisions

    def document(self) -> dict[str, Any]:
        return {**super().document(), "collisions": list(map(asdict, self.collisions))}
