"""Cells from a record that names its own values, as one of JSON or XML does."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING
from functools import lru_cache
from itertools import repeat
from typing import Any

from jobs.definition.errors import BadRecord
from jobs.files.reading.cursor import Row
from jobs.records import limits
from jobs.records.fields import Field, positions
from jobs.records.kinds import BadValue
from jobs.records.report import FileReport
from jobs.records.schema import Schema, schema_of_names
from jobs.records.text import listing, text_of

CURE = "Check that it is the right file, and that its names are the ones that the job expects."


def split_object(schema: Schema | None, values: Mapping[Any, Any], names_met: set[tuple[str, ...]] | None) -> Row:
    if len(values) > limits.COLUMNS:
        raise BadRecord(f"It has more than the limit of {limits.COLUMNS:,} fields.", cause="Too many fields")
    if not values and (schema is None or any(field.required for field in schema.fields)):
        raise BadRecord("It has no fields.", cause="Too few fields")
    if names_met is not None:
        names_met.add(tuple(values))
    if schema is None:
        return schema_of_names(tuple(values)), list(map(text_of, values.values()))
    found = map(values.get, _names_for(schema, tuple(values)), repeat(MISSING))
    return schema, [
        value if type(value) is str and not field.kind.is_json else _cell(field, value)
        for field, value in zip(schema.fields, found, strict=True)
    ]


def describe_names(report: FileReport, schema: Schema | None, names_met: Collection[tuple[str, ...]]) -> None:
    """The columns of such a file are the names in its first records."""
    shapes = sorted(names_met)
    if not shapes:
        return
    names = list(dict.fromkeys(name for shape in shapes for name in shape))
    filled = [_fields_named(schema, shape) for shape in shapes]
    report.columns = {field: name for shape in filled for field, name in shape.items()}
    report.sparse = [field for field in report.columns if not all(field in shape for shape in filled)]
    report.absent = [field.name for field in schema.fields if field.name not in report.columns] if schema else []
    used = {name for shape in filled for name in shape.values()}
    report.unused, report.takes_all = [name for name in names if name not in used], schema is None


def _fields_named(schema: Schema | None, names: tuple[str, ...]) -> dict[str, str]:
    if schema is None:
        return {name: name for name in names}
    return {
        field.name: names[at[0]] for field, at in zip(schema.fields, positions(schema.fields, names), strict=True) if at
    }


def _cell(field: Field, value: Any) -> str | None:
    try:
        cell = field.cell(value)
    except BadValue as error:
        raise error.of(field.name, None) from None
    if cell is None and field.required:
        raise BadRecord(f"{field.name} is null.", field=field.name, cause=f"{field.name} is missing")
    return cell


@lru_cache(maxsize=256)
def _names_for(schema: Schema, names: tuple[str, ...]) -> list[str | None]:
    found = positions(schema.fields, names)
    for field, places in zip(schema.fields, found, strict=True):
        if len(places) > 1:
            message = f"{listing(names[place] for place in places)} all stand for {field.name}."
            raise BadRecord(message, field=field.name, cause=f"{field.name} is given twice")
        if not places and (field.required or (names and not any(found))):
            message = f"{field.column} is missing. The record has {listing(names)}."
            raise BadRecord(message, field=field.name, cause=f"{field.name} is missing")
    return [names[places[0]] if places else None for places in found]
