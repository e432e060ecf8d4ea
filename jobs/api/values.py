"""A job's parameters in a request's body, and their JSON Schema."""

import json
from decimal import Decimal
from typing import Any

from django.http import HttpRequest

from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.operations.inputs.parameters import READ_OPTIONS
from jobs.operations.refusals import Refusal
from jobs.parameters import arguments

FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
BODY = {
    "requestBody": {
        "description": "The job's parameters, as its `parameters_schema` describes them. In a form, a file is a part.",
        "content": {
            "application/json": {"schema": {"type": "object", "example": {"source": "sample"}}},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"source": {"type": "string", "format": "binary"}}}
            },
        },
    }
}
FILE = "`upload:ID`, `execution:ID`, `sample`, or a path in the server's input folders."
SCHEMAS: dict[ParameterKind, dict[str, Any]] = {
    ParameterKind.TEXT: {"type": "string"},
    ParameterKind.WHOLE_NUMBER: {"type": "integer"},
    ParameterKind.DECIMAL: {"type": ["number", "string"]},
    ParameterKind.YES_NO: {"type": "boolean"},
    ParameterKind.DATE: {"type": "string", "format": "date"},
    ParameterKind.TIME: {"type": "string", "examples": ["08:30"]},
    ParameterKind.DATETIME: {"type": "string", "format": "date-time"},
    ParameterKind.CHOICE: {"type": "string"},
    ParameterKind.FILE: {"type": "string", "$comment": FILE},
    ParameterKind.FOLDER: {"type": ["string", "array"], "items": {"type": "string"}, "$comment": FILE},
}


def values_in(request: HttpRequest) -> dict[str, Any]:
    """A name that a form gives several times gets a list."""
    if request.content_type in FORMS:
        if request.content_type == FORMS[1] and request.body.lstrip().startswith(b"{"):
            raise _unreadable("The body looks like JSON. Send it with Content-Type: application/json.")
        given = {name: [*request.POST.getlist(name), *request.FILES.getlist(name)] for name in request.FILES}
        return {name: each[0] if len(each) == 1 else each for name, each in {**dict(request.POST), **given}.items()}
    try:
        values = json.loads(request.body or "{}", parse_float=_exact)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise _unreadable(f"The body is not JSON: {error}.") from None
    if not isinstance(values, dict):
        raise _unreadable('The body must be an object of the job\'s parameters, such as {"source": "sample"}.')
    return values


def schema_of(job: Blueprint) -> dict[str, Any]:
    properties = {name: _schema_of(parameter) for name, parameter in job.parameters.items()}
    files = [name for name, parameter in job.parameters.items() if parameter.takes_files]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": properties | {f"{name}.{each}": {"type": "string"} for name in files for each in READ_OPTIONS},
        "required": [name for name, parameter in job.parameters.items() if parameter.required],
        "additionalProperties": False,
    }


def _schema_of(parameter: Parameter) -> dict[str, Any]:
    schema = {**SCHEMAS[parameter.kind], **({"enum": parameter.choices} if parameter.choices else {})}
    if parameter.many:
        schema = {"type": "array", "items": schema}
    if parameter.help:
        schema["description"] = parameter.help
    if parameter.secret:
        schema["writeOnly"] = True
    elif not (parameter.required or parameter.default is None or callable(parameter.default)):
        default = arguments.encode(parameter, parameter.default)
        schema["default"] = str(default) if parameter.choices and not parameter.many else default
    return schema


def _exact(text: str) -> Decimal:
    """A float would lose digits of an amount."""
    number = Decimal(text)
    if abs(number.adjusted()) > 300:
        raise ValueError(f"the number {text:.30} is out of range")
    return number


def _unreadable(message: str) -> Refusal:
    return Refusal(message, code="bad_request")
