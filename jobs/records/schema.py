"""What a record type asks for: its fields, and the kind of value that each takes."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from jobs.definition.errors import DefinitionError
from jobs.records.dates import Clock, Date, Duration, Formatted, Moment
from jobs.records.fields import Column, Field
from jobs.records.kinds import (
    BOOLEAN,
    BadValue,
    Binary,
    Choice,
    Conventions,
    Custom,
    FieldKind,
    Identifier,
    Notation,
    TextKind,
)
from jobs.records.nested import DictOf, Inner, ListOf, Untyped
from jobs.records.numbers import Float, Number, Scaled, Whole

KINDS: dict[Any, FieldKind] = {
    str: TextKind(),
    int: Whole(),
    float: Float(),
    Decimal: Number(),
    bool: BOOLEAN,
    date: Date(),
    time: Clock(),
    datetime: Moment(),
    timedelta: Duration(),
    UUID: Identifier(),
    bytes: Binary(),
    Any: Untyped(),
}


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    fields: tuple[Field, ...]
    make: Callable[..., Any]
    """Takes a value for each field, in order."""
    name: str = ""
    runs_job_code: bool = False


@lru_cache(maxsize=256)
def schema_of_names(names: tuple[str, ...]) -> Schema:
    """For a record that is a `dict` of text."""
    fields = tuple(Field(name, KINDS[str], name) for name in names)
    return Schema(fields, lambda *values: dict(zip(names, values, strict=True)))


@lru_cache(maxsize=256)
def schema_of(record: type) -> Schema:
    if not (isinstance(record, type) and dataclasses.is_dataclass(record)):
        raise DefinitionError(f"A record's type is a dataclass, and {record!r} is not one. Add @dataclass to it.")
    try:
        hints = get_type_hints(record, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"{record.__name__}: {error}. Define or import it at the top of the module.") from None
    declared = [field for field in dataclasses.fields(record) if field.init]
    fields = tuple(_field(field.name, hints[field.name], _default(field)) for field in declared)
    if not fields:
        raise DefinitionError(f"{record.__name__} has no fields. Annotate each one with its type.")
    runs_job_code = (
        hasattr(record, "__post_init__")
        or any(field.default_factory not in (MISSING, list, dict) for field in declared)
        or any(_may_run_job_code(field.kind) for field in fields)
    )
    return Schema(fields, _maker(record), record.__name__, runs_job_code)


def parse_value(text: str, type: Any, *, time_zone: tzinfo = UTC, name: str = "value") -> Any:  # noqa: A002
    """Convert one value that stands alone, such as a job's parameter, or raise `BadRecord`. 1.234 has decimals."""
    field = _field(name, type)
    known = {} if "," in text or isinstance(field.kind, Whole) else {"decimal_mark": "."}
    try:
        return field.parse(text, Notation(time_zone, shown=Conventions(**known), mixed=True))
    except BadValue as error:
        raise error.of(name, text) from None


def _maker(record: type) -> Callable[..., Any]:
    names = [field.name for field in dataclasses.fields(record) if field.init]
    parameters = inspect.signature(record).parameters.values()
    if [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD] == names:
        return record
    return lambda *values: record(**dict(zip(names, values, strict=True)))


def _default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default_factory is not MISSING:
        return field.default_factory
    return None if field.default is MISSING else lambda: field.default


def _may_run_job_code(kind: FieldKind) -> bool:
    return _may_run_job_code(kind.item.kind) if isinstance(kind, ListOf | DictOf) else isinstance(kind, Custom | Inner)


def _field(name: str, hint: Any, default: Callable[[], Any] | None = None) -> Field:
    column, optional = Column(), hint is Any
    while True:
        arguments = get_args(hint)
        if get_origin(hint) is Annotated:
            column = next((each for each in arguments if isinstance(each, Column)), column)
            hint = arguments[0]
        elif get_origin(hint) in (Union, UnionType) and NoneType in arguments:
            hint, optional = Union[tuple(each for each in arguments if each is not NoneType)], True  # noqa: UP007
        elif hasattr(hint, "__supertype__"):
            hint = hint.__supertype__
        else:
            return Field(name, _refined_kind(name, hint, column), column.name or name, optional, default)


def _refined_kind(name: str, hint: Any, column: Column) -> FieldKind:
    if column.convert:
        return Custom(column.convert)
    if column.format:
        if hint not in (date, time, datetime):
            raise DefinitionError(f"{name} has a format, which is only for a date, a time or a datetime.")
        return Formatted(column.format, KINDS[hint])
    if column.implied_decimals is not None:
        if hint not in (Decimal, float) or column.implied_decimals < 0:
            raise DefinitionError(f"{name} has implied_decimals, which is a count of digits for a Decimal or a float.")
        return Scaled(column.implied_decimals, hint)
    return _kind(name, hint)


def _kind(name: str, hint: Any) -> FieldKind:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in KINDS:
        return KINDS[origin]
    if origin is Literal:
        return Choice.among(arguments)
    if origin is list:
        return ListOf(_field(name, arguments[0] if arguments else Any))
    if origin is dict:
        return DictOf(*(_field(name, each) for each in arguments or (str, Any)))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return Choice.among(list(hint))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return Inner(hint, lambda: schema_of(hint).fields, _maker(hint))
    raise DefinitionError(
        f"{name} is of type {getattr(hint, '__name__', hint)}, which cannot be read from text. "
        "Give it a converter: Annotated[…, Column(convert=…)]."
    )
