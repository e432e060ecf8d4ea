"""Describes a model's fields as columns, and resolves its foreign keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.models.fields import AutoFieldMixin

from jobs.writers.database_errors import UNKNOWN
from jobs.writers.faults import Faults, bad_value
from jobs.writers.tables.columns import TYPES, Column, json_text
from jobs.writers.tables.validation import checks_of

CONVERSIONS = ("get_prep_value", "get_db_prep_value", "get_db_prep_save")


def column_of(field: Any, using: str, *, validate: bool) -> Column:
    connection = connections[using]
    stored = field
    while stored.is_relation:
        stored = stored.target_field
    internal = stored.get_internal_type()
    stock = is_stock(stored, *CONVERSIONS)
    kind = TYPES.get(internal) if stock else None
    adapt: Any = partial(field.get_db_prep_save, connection=connection)
    if stock and internal == "JSONField":
        adapt = partial(json_text, encoder=stored.encoder)
    elif kind in (str, int) or (kind and connection.vendor == "postgresql"):
        adapt = None
    automatic = isinstance(field, AutoFieldMixin)
    filled = field.has_default() or field.has_db_default() or field.empty_strings_allowed or is_stamped(field)
    checks = checks_of(field, converted=kind is not None) if validate else ()
    return Column(
        name=field.column,
        kind=kind,
        null=field.null,
        required=not (field.null or automatic or filled or not is_stock(field, "pre_save")),
        automatic=automatic,
        has_default=field.has_db_default(),
        length=stored.max_length if kind is str and internal != "TextField" else None,
        bounds=connection.ops.integer_field_range(internal) if kind is int else None,
        digits=stored.max_digits if kind is Decimal else None,
        places=stored.decimal_places if kind is Decimal else 0,
        zoned=settings.USE_TZ,
        checks=tuple(checks),
        adapt=adapt,
    )


def is_stock(field: Any, *methods: str) -> bool:
    """Whether these methods of the field are Django's plain ones, whose work is done here a column at a time."""
    plain = ("django.db.models.fields", "django.db.models.fields.json")
    return all(getattr(type(field), method).__module__ in plain for method in methods)


def is_stamped(field: Any) -> bool:
    return bool(getattr(field, "auto_now", False) or getattr(field, "auto_now_add", False))


def related_ids(field: Any, records: Sequence[Any], values: list[Any], faults: Faults) -> list[Any]:
    """A foreign key's values, with each related object replaced by its key."""
    if isinstance(records[0], field.model) and None in values:
        # An object that was assigned before it was saved has left the id empty.
        pairs = zip(records, values, strict=True)
        values = [field.get_cached_value(record, None) if value is None else value for record, value in pairs]
    if not any(issubclass(kind, field.related_model) for kind in set(map(type, values))):
        return values
    name = field.target_field.attname
    ids = [getattr(value, name) if isinstance(value, field.related_model) else value for value in values]
    for position, value in enumerate(values):
        if value is not None and ids[position] is None:
            faults.setdefault(position, bad_value(field.name, value, "is not saved"))
    return ids


class Lookup:
    """Finds the rows that a foreign key refers to by another field of theirs, such as a code."""

    def __init__(self, field: Any, by: str, using: str) -> None:
        self.by = by
        self.target = field.target_field.attname
        self.rows = field.related_model._base_manager.using(using)
        natural = field.related_model._meta.get_field(by)
        self.column = replace(column_of(natural, using, validate=False), null=True, adapt=None)

    def ids(self, name: str, values: list[Any], time_zone: tzinfo, faults: Faults) -> list[Any]:
        codes = [None if code == "" else code for code in self.column.clean(name, values, time_zone, faults)]
        found = defaultdict(list)
        for code, key in self.rows.filter(**{f"{self.by}__in": set(codes) - {None}}).values_list(self.by, self.target):
            found[code].append(key)
        for position, code in enumerate(codes):
            if code is not None and len(found[code]) != 1:
                problem = f"matches more than one {self.rows.model._meta.verbose_name}" if found[code] else UNKNOWN
                faults.setdefault(position, bad_value(name, code, problem))
        return [found[code][0] if found[code] else None for code in codes]
