"""Finds the rows that a database refuses, by writing fewer at a time."""

from collections.abc import Callable, Sequence

from django.db import DatabaseError

from jobs.db.errors import explain, is_row_fault
from jobs.definition.errors import BadRecord
from jobs.records.faults import Outcomes

Attempt = Callable[[Sequence[int]], Outcomes]
"""Writes the rows at these positions, and rolls itself back if it fails."""

# A bad value, a null and a duplicate are refused in any company.
FINAL_STATES = ("22", "23502", "23505")


def isolate(positions: Sequence[int], attempt: Attempt, largest_group: int = 0) -> Outcomes:
    """Write by halves until each row that the database refuses is alone.

    Halving may part rows that need each other, such as a debit and its credit. So each refused row is tried again,
    in groups of up to `largest_group` with the refused rows after it.
    """
    try:
        return attempt(positions)
    except DatabaseError as error:
        if not is_row_fault(error):
            raise
        if len(positions) == 1:
            return {positions[0]: explain(error)}
    middle = len(positions) // 2
    outcomes = isolate(positions[:middle], attempt) | isolate(positions[middle:], attempt)
    while largest_group and _try_groups(outcomes, attempt, largest_group):
        pass
    return outcomes


def _try_groups(outcomes: Outcomes, attempt: Attempt, largest: int) -> bool:
    """Return whether any row went in."""
    refused = sorted(position for position, outcome in outcomes.items() if _may_need_others(outcome))
    count = len(outcomes)
    for start in reversed(range(len(refused))):
        for end in range(start + 1, min(start + largest, len(refused)) + 1):
            try:
                left = attempt(refused[start:end])
            except DatabaseError as error:
                if not is_row_fault(error):
                    raise
                continue
            for position in refused[start:end]:
                del outcomes[position]
            outcomes |= left
            del refused[start:end]
            break
    return len(outcomes) < count


def _may_need_others(outcome: Exception) -> bool:
    drivers_error = outcome.__cause__ and outcome.__cause__.__cause__
    return isinstance(outcome, BadRecord) and not (getattr(drivers_error, "sqlstate", "") or "").startswith(
        FINAL_STATES
    )
