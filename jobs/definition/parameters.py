"""A job's annotated fields: the one declaration behind the form, the command line and the instance's identity."""

import datetime
import enum
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from jobs.definition.errors import DefinitionError
from jobs.definition.files import InputFile, InputFolder


class ParameterKind(enum.StrEnum):
    TEXT = "text"
    WHOLE_NUMBER = "whole number"
    DECIMAL = "decimal number"
    YES_NO = "yes/no"
    DATE = "date"
    TIME = "time"
    DATETIME = "date and time"
    CHOICE = "choice"
    FILE = "file"
    FOLDER = "folder"


KINDS: dict[Any, ParameterKind] = {
    str: ParameterKind.TEXT,
    int: ParameterKind.WHOLE_NUMBER,
    float: ParameterKind.DECIMAL,
    Decimal: ParameterKind.DECIMAL,
    bool: ParameterKind.YES_NO,
    datetime.date: ParameterKind.DATE,
    datetime.time: ParameterKind.TIME,
    datetime.datetime: ParameterKind.DATETIME,
    InputFile: ParameterKind.FILE,
    InputFolder: ParameterKind.FOLDER,
}
NO_DEFAULT: Any = object()


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str = ""
    kind: ParameterKind = ParameterKind.TEXT
    type: Any = str
    """The type of one value, without the `list[...]` or `| None` around it."""
    many: bool = False
    optional: bool = False
    default: Any = NO_DEFAULT
    help: str = ""
    identifying: bool = True
    secret: bool = False
    own_secret: str = field(default="", repr=False)
    """What a command falls back on when this secret is not given. It is never stored, but has to be blanked out."""
    clean: Callable[[Any], Any] | None = None
    pattern: str = "*"
    samples: Mapping[str, Path] = field(default_factory=dict)

    @property
    def required(self) -> bool:
        return self.default is NO_DEFAULT

    @property
    def takes_files(self) -> bool:
        return self.kind in (ParameterKind.FILE, ParameterKind.FOLDER)

    @property
    def choices(self) -> list[str]:
        if self.kind != ParameterKind.CHOICE:
            return []
        return [str(choice) for choice in typing.get_args(self.type) or [member.value for member in self.type]]

    @property
    def expects(self) -> str:
        """What to type, in a few words."""
        one = " | ".join(self.choices) or self.kind.value
        return f"list of {one}" if self.many else one

    def default_value(self) -> Any:
        return self.default() if callable(self.default) else self.default


def param(
    *,
    default: Any = NO_DEFAULT,
    help: str = "",  # noqa: A002
    identifying: bool = True,
    secret: bool = False,
    clean: Callable[[Any], Any] | None = None,
    pattern: str = "*",
    samples: Mapping[str, Path] | None = None,
) -> Any:
    """Refine a parameter.

    `default` may be a function, called at each launch. A secret is stored encrypted and never identifies an
    instance. `clean` gets the typed value, and returns the one to use or raises `ValueError` with what is wrong.
    `pattern` picks a folder's files. `samples` are files or folders that the launch form offers, by label.
    """
    return Parameter(
        default=default,
        help=help,
        identifying=identifying and not secret,
        secret=secret,
        clean=clean,
        pattern=pattern,
        samples=samples or {},
    )


def declare(name: str, annotation: Any, assigned: Any) -> Parameter:
    """Make a parameter from a class field: its annotation, and the default or `param()` assigned to it."""
    parameter = assigned if isinstance(assigned, Parameter) else Parameter(default=assigned)
    members = typing.get_args(annotation)
    optional = typing.get_origin(annotation) in (typing.Union, types.UnionType) and type(None) in members
    if optional and len(members) == 2:
        annotation = next(member for member in members if member is not type(None))
    many = typing.get_origin(annotation) is list
    if many:
        (annotation,) = typing.get_args(annotation)
    kind = _kind_of(name, annotation)
    default = None if optional and parameter.required else parameter.default
    parameter = replace(parameter, name=name, kind=kind, type=annotation, many=many, optional=optional, default=default)
    if parameter.help[-1:].isalnum():  # The form and the job list put sentences of their own after it.
        parameter = replace(parameter, help=f"{parameter.help}.")
    if parameter.takes_files and (many or parameter.secret or not (parameter.required or default is None)):
        raise DefinitionError(
            f"The file parameter {name} cannot be a list, be secret or have a default. "
            "Use InputFolder for several files, and `| None` for one that may be left out."
        )
    if parameter.secret and (kind != ParameterKind.TEXT or many):
        raise DefinitionError(f"The secret parameter {name} must be text. Annotate it as str.")
    return parameter


def _kind_of(name: str, annotation: Any) -> ParameterKind:
    if typing.get_origin(annotation) is Literal or isinstance(annotation, enum.EnumType):
        return ParameterKind.CHOICE
    if annotation not in KINDS:
        raise DefinitionError(
            f"The parameter {name} has the type {annotation!r}, which an operator cannot enter. Use str, int, float, "
            "Decimal, bool, date, time, datetime, a Literal or Enum, a list of one of those, InputFile or "
            "InputFolder. Annotate a constant with ClassVar."
        )
    return KINDS[annotation]
