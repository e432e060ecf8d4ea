"""Describes a model's fields as columns, and resolves its foreign keys."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import connections, models
from django.db.models import Value
from django.db.models.fields import AutoFieldMixin
from django.db.models.sql import Query

from jobs.connectors.database.columns import TYPES, Fragment, JsonText, TableColumn, json_text
from jobs.connectors.database.validation import checks_of
from jobs.db.errors import UNKNOWN
from jobs.records.faults import Faults, bad_value

CONVERSIONS = ("get_prep_value", "get_db_prep_value", "get_db_prep_save")
DJANGOS_OWN = ("django.db.models.fields", "django.db.models.fields.json")
PLAIN_OTHERS = (models.BinaryField, models.DurationField, models.GenericIPAddressField, models.JSONField)
"""Beside `TYPES`: the fields whose prepared values PostgreSQL reads from text as it does from Django's INSERT."""


def column_of(field: Any, using: str, *, validate: bool, stored_as: TableColumn | None = None) -> TableColumn:
    """`stored_as` is the column as the table has it."""
    connection = connections[using]
    stored = field
    while stored.is_relation:
        stored = stored.target_field
    internal = stored.get_internal_type()
    kind = TYPES.get(internal) if is_stock(stored, *CONVERSIONS) else None
    adapt: Any = partial(field.get_db_prep_save, connection=connection)
    is_plain = _is_plain(field, stored, stored_as if connection.vendor == "postgresql" else None)
    if not is_plain or (internal == "BinaryField" and connection.vendor != "postgresql"):
        adapt = Compiled(field, using, stored_as)
    elif internal == "JSONField":
        adapt = partial(json_text, encoder=stored.encoder)
    elif kind in (str, int) or (kind and connection.vendor == "postgresql"):
        adapt = None
    automatic = isinstance(field, AutoFieldMixin)
    filled = field.has_default() or field.has_db_default() or field.empty_strings_allowed or is_stamped(field)
    checks = checks_of(field, converted=kind is not None) if validate else []
    return TableColumn(
        name=stored_as.name if stored_as else field.column,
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
        inner=(stored_as.inner if stored_as else None) or _items_of(field, using),
        checks=(*checks, *(stored_as.checks if stored_as else ())),
        adapt=adapt,
        adapts_null=not is_stock(stored, *CONVERSIONS),
    )


def _items_of(field: Any, using: str) -> TableColumn | None:
    """For an array: what its items have to fit, since Django would make 1 of 1.5."""
    if type(field) is not ArrayField:
        return None
    own = column_of(field.base_field, using, validate=False)
    return own.inner or replace(own, null=True, adapt=None, adapts_null=False)


def _is_plain(field: Any, stored: Any, stored_as: TableColumn | None) -> bool:
    """Whether Django is known to store the field's value as it is. `stored` is the field that a relation leads to."""
    if type(field) is ArrayField:
        item = field.base_field
        return TYPES.get(item.get_internal_type()) in (str, int) and _is_plain(item, item, None)
    hooks = [name for name in dir(field) if name.startswith("get_placeholder")]
    if not (is_stock(stored, *CONVERSIONS) and is_stock(field, *hooks)):
        return False
    if field is not stored and type(field) not in (models.ForeignKey, models.OneToOneField):
        return False
    kind = TYPES.get(stored.get_internal_type())
    if kind is None or kind is str or stored_as is None:
        return kind is not None or isinstance(stored, PLAIN_OTHERS)
    return kind is stored_as.kind and (kind is not datetime or stored_as.zoned == settings.USE_TZ)


class Compiled:
    """Has Django's own compiler turn a field's values into SQL, as it would for `update()`."""

    def __init__(self, field: Any, using: str, stored_as: TableColumn | None) -> None:
        self._field = field
        self._compiler = Query(getattr(field, "model", None)).get_compiler(using)
        kind = stored_as.kind if stored_as else None
        self._plain_kinds = {str, NoneType, kind} - {datetime}
        """A bare value of one of these types is stored the same by INSERT and by COPY."""

    def __call__(self, value: Any) -> Any:
        if isinstance(value, JsonText) and isinstance(self._field, models.JSONField):
            value = json.loads(value)
        expression = self._field.get_db_prep_save(value, self._compiler.connection)
        if not hasattr(expression, "resolve_expression"):
            expression = Value(value, self._field)
        resolved = expression.resolve_expression(self._compiler.query, allow_joins=False, for_save=True)
        sql, params = self._compiler.compile(resolved)
        if sql == "NULL":
            return None
        return params[0] if sql == "%s" and type(params[0]) in self._plain_kinds else Fragment(sql, params, value)


def is_stock(field: Any, *methods: str) -> bool:
    """Whether these methods of the field are Django's plain ones, whose work is done here a column at a time."""
    return all(getattr(getattr(field, method), "__module__", None) in DJANGOS_OWN for method in methods)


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
        self.column = replace(column_of(natural, using, validate=False), null=True, adapt=None, adapts_null=False)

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
