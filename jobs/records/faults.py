"""The sentences with which writers refuse a record."""

from collections.abc import Sequence
from typing import Any

from jobs.definition.errors import BadRecord
from jobs.records.text import quoted
from jobs.records.writer import Filtered

Faults = dict[int, BadRecord]
Outcomes = dict[int, BadRecord | Filtered]
"""For the records that were not written."""


def bad_value(field: str, value: Any, problem: str) -> BadRecord:
    """`problem` goes on from "which", and does not quote the value."""
    return BadRecord(f"{field} is {shown(value)}, which {problem}.", field=field, cause=f"{field} {problem}")


def bad_key(fields: Sequence[str], values: Sequence[Any], problem: str) -> BadRecord:
    """Like `bad_value`, for a key of one field or several. The first is marked as the one at fault."""
    if len(fields) == 1:
        return bad_value(fields[0], values[0], problem)
    name = f"({', '.join(fields)})"
    given = ", ".join(map(shown, values))
    return BadRecord(f"{name} is ({given}), which {problem}.", field=fields[0], cause=f"{name} {problem}")


def empty(field: str) -> BadRecord:
    return BadRecord(f"{field} is empty, but it needs a value.", field=field, cause=f"{field} is empty")


def blank_record(unit: str) -> BadRecord:
    cause = "All its fields are empty"
    return BadRecord(
        f"{cause}, and a blank {unit} is no record. Filter it out, or write another field too.", cause=cause
    )


def broken_rule(constraint: str, field: str = "") -> BadRecord:
    cause = f"{field or 'The record'} breaks the table's rule {constraint}"
    return BadRecord(f"{cause}.", field=field, cause=cause)


def name_record(error: BaseException, key: str) -> None:
    """Say which record an error that fails the step was met at. The error stays itself, for `Retry` to match."""
    vars(error)["record_key"] = key
    error.add_note(f"The record's key is {key}")


def named_record(error: BaseException) -> str | None:
    return vars(error).get("record_key")


def shown(value: Any) -> str:
    try:
        text = str(value)
    except ValueError:  # Python does not print integers of thousands of digits.
        return "a very long number"
    return quoted(text) if isinstance(value, str) else quoted(text)[1:-1]
