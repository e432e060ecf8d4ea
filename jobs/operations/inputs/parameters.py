"""Turns what an operator gave into a job's stored parameters, refusing it field by field."""

import codecs
import csv
import datetime
import enum
import io
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import Any

from django.core.exceptions import ValidationError

from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import BadRecord
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.definition.read_options import CHECKS
from jobs.models.text import storable
from jobs.operations.inputs.files import BadParameterValue
from jobs.parameters import arguments
from jobs.parameters.secrets import Redactor
from jobs.records import parse_value

LONGEST_VALUE = 1_000_000
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def is_blank(given: Any) -> bool:
    return given is None or given in ([], ()) or (isinstance(given, str) and not given.strip())


def bind_value(job: Blueprint, parameter: Parameter, given: Any) -> Any:
    """The stored form of a value that is not a file. It may be given as text, or already typed."""
    if is_blank(given):
        if parameter.required:
            raise BadParameterValue(f"{parameter.name} is required ({parameter.expects}).")
        given = parameter.default_value()
        if given is None or given == "":
            return given
    try:
        if parameter.many:
            value = [_parse(job, parameter, each) for each in _items(parameter, given)]
        else:
            value = _parse(job, parameter, given)
    except BadRecord as error:
        raise BadParameterValue(str(error)) from None
    return arguments.encode(parameter, _cleaned(parameter, value))


def text_of(stored: Any) -> str:
    """A stored value as text that gives the same value again."""
    if not isinstance(stored, list):
        return arguments.as_text(stored)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([arguments.as_text(each)] for each in stored)
    return text.getvalue().rstrip("\n")


def _cleaned(parameter: Parameter, value: Any) -> Any:
    try:
        cleaned = parameter.clean(value) if parameter.clean else None
    except (ValueError, ValidationError) as error:
        problem = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
        raise BadParameterValue(Redactor([value] if parameter.secret else [])(f"{parameter.name}: {problem}")) from None
    return value if cleaned is None else cleaned  # Django's validators return nothing.


def unknown_names(job: Blueprint, given: Collection[str]) -> dict[str, str]:
    files = [name for name, parameter in job.parameters.items() if parameter.takes_files]
    known = [*job.parameters, *(f"{name}.{option}" for name in files for option in READ_OPTIONS)]
    errors = {}
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(job.parameters) or 'none'}."
            errors[name] = f'{job.name} has no parameter "{storable(name)}". {hint}'
    return errors


def _items(parameter: Parameter, given: Any) -> list[Any]:
    """A list is typed with commas or line breaks between its items, and quotes around an item that holds a comma."""
    if not isinstance(given, str):
        return list(given) if isinstance(given, list | tuple) else [given]
    try:
        rows = list(csv.reader(_checked(parameter, given).splitlines(), skipinitialspace=True, strict=True))
    except csv.Error:
        raise BadParameterValue(f"{parameter.name} has a quote that is not closed, or text right after one.") from None
    return [item.strip() for row in rows for item in row if item.strip()]


def _parse(job: Blueprint, parameter: Parameter, given: Any) -> Any:
    if isinstance(given, enum.Enum):
        given = given.value
    elif isinstance(given, datetime.date | datetime.time):
        given = given.isoformat()
    elif isinstance(given, dict | list):
        raise BadParameterValue(f"{parameter.name} takes one value ({parameter.expects}).")
    if parameter.kind == ParameterKind.DECIMAL and not isinstance(given, str | bool):
        return given if given - given == 0 else _parse(job, parameter, str(given))
    text = _checked(parameter, str(given))
    if parameter.kind == ParameterKind.TEXT:
        return text if parameter.secret else text.strip()
    value = parse_value(text, parameter.type, time_zone=job.time_zone, name=parameter.name)
    if parameter.kind == ParameterKind.DATETIME:
        try:
            value.astimezone(datetime.UTC)
        except OverflowError:
            raise BadParameterValue(
                f"{parameter.name} is outside the years 1 to 9999 in UTC. Give another time."
            ) from None
    return value


def _checked(parameter: Parameter, text: str) -> str:
    if len(text) > LONGEST_VALUE:
        raise BadParameterValue(
            f"{parameter.name} is longer than {LONGEST_VALUE:,} characters. Give that much as a file."
        )
    if storable(text) != text:
        raise BadParameterValue(f"{parameter.name} holds a character that is not text. Type it again.")
    return text


def _encoding(text: str) -> str:
    try:
        "".encode(text.strip())
    except (LookupError, ValueError):
        raise BadParameterValue("an encoding that is known, such as utf-8, cp1252, latin-1 or utf-16") from None
    return codecs.lookup(text.strip()).name


def _delimiter(text: str) -> str:
    delimiter = DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise BadParameterValue('one character, such as ; or |, or the word "tab"')
    return delimiter


def _one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text.strip().upper() not in choices:
            raise BadParameterValue(" or ".join(f'"{choice}"' for choice in choices))
        return text.strip().upper()

    return choose


READ_OPTIONS: dict[str, Callable[[str], str]] = {
    "encoding": _encoding,
    "delimiter": _delimiter,
    "date_order": _one_of("DMY", "MDY", "YMD"),
    "decimal_mark": _one_of(".", ","),
    "sheet": str,
    **CHECKS,
}


def bind_option(name: str, given: Any) -> str | None:
    """`name` is like `source.encoding`. An empty value clears the option."""
    if given is None or given == "":
        return None
    if isinstance(given, list | dict) or storable(str(given)) != str(given):
        raise BadParameterValue(f"{name} takes one piece of plain text. Type it again.")
    try:
        return READ_OPTIONS[name.partition(".")[2]](str(given))
    except (BadParameterValue, ValueError) as expected:
        raise BadParameterValue(f'{name} is "{storable(str(given))[:60]}". It must be {expected}.') from None
