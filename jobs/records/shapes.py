"""Takes records of any kind apart into columns, by name."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import Model

from jobs.definition.errors import DefinitionError
from jobs.records.columns import Columns

Names = tuple[str, ...]


@dataclass(slots=True)
class ShapeGroup:
    """Records of one class that have the same fields, and where they stand in their chunk."""

    names: Names
    indexes: Sequence[int]
    records: Sequence[Any]

    def column(self, name: str) -> list[Any]:
        if isinstance(self.records, Columns):
            return self.records.column(name)
        record = self.records[0]
        if isinstance(record, Mapping):
            return list(map(itemgetter(name), self.records))
        if _is_bare_row(record):
            return list(map(itemgetter(self.names.index(name)), self.records))
        if isinstance(record, Model):
            # A foreign key gives its id, as in values(), rather than a query for each record.
            name = _attribute_names(record._meta.model).get(name, name)
        if not hasattr(record, name):
            raise DefinitionError(f"{type(record).__name__} has no field {name}. It has {listed(names_of(record))}.")
        if "." in name:  # attrgetter, which is quicker, would take it for a path.
            return [getattr(each, name) for each in self.records]
        return list(map(attrgetter(name), self.records))

    def column_or_nulls(self, name: str) -> list[Any]:
        return self.column(name) if name in self.names else [None] * len(self.records)


def as_dicts(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """A dict of each row's first values. Filling copies by column is quicker than `dict(zip(…))` for each row."""
    blank = dict.fromkeys(map(str, names))
    dicts = [blank.copy() for _ in rows]
    for place, name in enumerate(map(str, names)):
        for values, row in zip(dicts, rows, strict=True):
            values[name] = row[place]
    return dicts


def by_shape(
    records: Sequence[Any],
    fields: Names | None = None,
    names: Callable[[Any], Names] | None = None,
    *,
    each_instance: bool = False,
) -> list[ShapeGroup]:
    """Group the records by their fields, or by those of `fields` that they have. Most chunks make one group.

    `each_instance` says that `names` may differ between model instances that have the same fields.
    """
    names = names or names_of
    first = records[0]
    if isinstance(records, Columns) or (_alike(records) and not (each_instance and isinstance(first, Model))):
        return [ShapeGroup(_chosen(first, fields, names), range(len(records)), records)]
    found: dict[tuple[type, Names], list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        found[type(record), _chosen(record, fields, names)].append(index)
    return [ShapeGroup(shape, indexes, [records[index] for index in indexes]) for (_, shape), indexes in found.items()]


def names_of(record: Any) -> Names:
    """A record's fields. Those of a model instance are the ones that were loaded, and then its annotations."""
    if declared := _declared_names(record.__class__):
        return declared
    if isinstance(record, Mapping):
        return tuple(record)
    if not hasattr(record, "__dict__"):
        cure = "Name its values with fields=[…], or make it" if _is_bare_row(record) else "Make it"
        raise DefinitionError(
            f"The writer was given a {type(record).__name__}, which has no field names. "
            f"{cure} a dataclass, a dict, a named tuple or a model instance."
        )
    return tuple(name for name in vars(record) if not name.startswith("_"))


def as_names(names: str | Sequence[str] | None) -> Names | None:
    """An option that names one field, or several."""
    if names is None:
        return None
    return (names,) if isinstance(names, str) else tuple(names)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(str, names))


def _alike(records: Sequence[Any]) -> bool:
    """Whether all are of one class and have the same fields, in the same order."""
    first = records[0]
    if len(set(map(type, records))) > 1:
        return False
    if _declared_names(first.__class__):
        return True
    if isinstance(first, Mapping | Model):
        keys = list(map(list, map(vars, records) if isinstance(first, Model) else records))
        return keys.count(keys[0]) == len(keys)
    return _is_bare_row(first) and len(set(map(len, records))) == 1


def _chosen(record: Any, fields: Names | None, names: Callable[[Any], Names]) -> Names:
    if fields is None:
        return names(record)
    if isinstance(record, Mapping):
        present = tuple(name for name in fields if name in record)
        if not present:
            raise DefinitionError(f"A record has none of the fields {listed(fields)}. It has {listed(tuple(record))}.")
        return present
    if _is_bare_row(record) and len(record) != len(fields):
        raise DefinitionError(f"A record has {len(record)} values, but the writer's fields are {listed(fields)}.")
    return fields


def _is_bare_row(record: Any) -> bool:
    return isinstance(record, tuple | list) and not hasattr(record, "_fields")


@cache
def _declared_names(kind: type) -> Names:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


@cache
def _attribute_names(model: type[Model]) -> dict[str, str]:
    return {field.name: field.attname for field in model._meta.concrete_fields}
