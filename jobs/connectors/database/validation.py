"""Applies a model field's choices and validators to a whole column."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core import validators
from django.core.exceptions import ValidationError
from django.db.models import Field

from jobs.connectors.database.columns import Check
from jobs.definition.errors import BadRecord
from jobs.records.faults import Faults, bad_value, shown

# A narrower rule than Django's, which is slow: an address that matches this is valid, and any other is put to Django.
_ATOM, _LABEL = r"[\w+-]{1,64}+", r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}+(?<!-)"
PLAIN_EMAILS = re.compile(rf"(?:{_ATOM}(?:\.{_ATOM}){{0,2}}+@(?:{_LABEL}\.)++[a-zA-Z]{{2,63}}+\n)*+", re.ASCII)
LONGEST_EMAIL = 320
SIZE_VALIDATORS = (
    validators.DecimalValidator,
    validators.MaxLengthValidator,
    validators.MaxValueValidator,
    validators.MinValueValidator,
)


def checks_of(field: "Field[Any, Any]", *, converted: bool) -> list[Check]:
    """`converted` says that the column itself gives values their type and checks their size."""
    checks: list[Check] = []
    if field.choices is not None:
        checks.append(partial(_check_choices, [choice for choice, _ in field.flatchoices]))
    declared = [*field.default_validators, *vars(field)["_validators"]]
    checks += [
        partial(_check_validator, validator)
        for validator in field.validators
        if not (converted and type(validator) in SIZE_VALIDATORS and validator not in declared)
    ]
    return [partial(_check_as_typed, field.to_python, checks)] if checks and not converted else checks


def _check_as_typed(
    to_python: Callable[[Any], Any], checks: list[Check], field: str, values: list[Any], faults: Faults
) -> None:
    """Choices and validators are written for the field's own type, and a record may hold text in its place."""
    typed: list[Any] = [None] * len(values)
    for position, value in enumerate(values):
        try:
            typed[position] = None if value is None else to_python(value)
        except (ValidationError, ValueError, TypeError):
            faults.setdefault(position, bad_value(field, value, "is not valid"))
    for check in checks:
        check(field, typed, faults)


def _check_choices(choices: list[Any], field: str, values: list[Any], faults: Faults) -> None:
    try:
        if set(values) <= {*choices, None, ""}:
            return
    except TypeError:
        pass  # Lists and dicts are compared one by one.
    for position, value in enumerate(values):
        if value not in validators.EMPTY_VALUES and value not in choices:
            among = ", ".join(map(str, choices)) if len(choices) <= 10 else "its choices"
            faults.setdefault(position, bad_value(field, value, f"is not one of {among}"))


def _check_validator(validator: Callable[[Any], None], field: str, values: list[Any], faults: Faults) -> None:
    if _surely_valid(validator, values):
        return
    for position, value in enumerate(values):
        if position in faults or value in validators.EMPTY_VALUES:
            continue
        try:
            validator(value)
        except ValidationError as error:
            message = f"{field} is {shown(value)}, which is not valid. {' '.join(error.messages)}"
            faults[position] = BadRecord(message, field=field, cause=f"{field} is not valid")


def _surely_valid(validator: Callable[[Any], None], values: list[Any]) -> bool:
    """Whether the commonest validators pass a whole column, found without a call for each value."""
    try:
        if validator is validators.validate_email:
            present = list(filter(None, values))
            lines = "\n".join(present) + "\n"
            short = max(map(len, present)) <= LONGEST_EMAIL
            return short and lines.count("\n") == len(present) and bool(PLAIN_EMAILS.fullmatch(lines))
        if type(validator) in (validators.MinValueValidator, validators.MaxValueValidator):
            extreme = min if type(validator) is validators.MinValueValidator else max
            validator(extreme(value for value in values if value is not None))
            return True
    except (ValidationError, ValueError, TypeError):
        pass
    return False
