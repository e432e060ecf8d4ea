"""Writes records to a Django model's table, without making model instances."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import router
from django.db.models import Model

from jobs.connectors.database.columns import TableColumn
from jobs.connectors.database.model_columns import CONVERSIONS, Lookup, column_of, is_stamped, is_stock, related_ids
from jobs.connectors.database.writing.rows import Mode, TableRows
from jobs.connectors.database.writing.table import TableWriter
from jobs.definition.errors import DefinitionError
from jobs.records.faults import Faults
from jobs.records.shapes import Names, ShapeGroup


class ModelWriter(TableWriter):
    """Stores the rows that `bulk_create` would. Choices and field validators apply; `save()` and signals do not run.

    `key`, `update_only` and `fields` are those of `TableWriter`. `lookups={"supplier": "code"}` says that the
    records' `supplier` holds the `code` of the related row.
    """

    def __init__(
        self,
        model: type[Model],
        *,
        key: str | Sequence[str] | None = None,
        update_only: bool = False,
        fields: Sequence[str] | None = None,
        lookups: Mapping[str, str] | None = None,
        validate: bool = True,
        using: str | None = None,
    ) -> None:
        using = using or router.db_for_write(model)
        super().__init__(model._meta.db_table, key=key, update_only=update_only, fields=fields, using=using)
        if any(parent._meta.db_table != self.table for parent in model._meta.get_parent_list()):
            raise DefinitionError(
                f"{model.__name__} is stored in several tables, and ModelWriter writes one. "
                "Use a function that saves each record."
            )
        self.model = model
        self.lookups = lookups or {}
        self.validate = validate

    def _columns_by_field(self) -> Mapping[str, TableColumn]:
        fields = (field for field in self.model._meta.concrete_fields if not field.generated)
        self._fields: dict[str, Any] = {self._target.stored_name(str(field.column)): field for field in fields}
        if missing := [name for name in self._fields if name not in self._target.columns]:
            raise DefinitionError(f"The table {self.table} has no column {missing[0]}. Run its migrations.")
        self._lookups = {name: self._lookup(name, by) for name, by in self.lookups.items()}
        columns = {}
        for name, field in self._fields.items():
            column = column_of(field, self.using, validate=self.validate, stored_as=self._target.columns[name])
            columns[field.name] = columns[field.attname] = column
            if field.primary_key:
                columns["pk"] = columns[field.name]
        return columns

    def _lookup(self, name: str, by: str) -> Lookup:
        field = next((field for field in self._fields.values() if field.name == name and field.is_relation), None)
        if field is None:
            raise DefinitionError(f"lookups names {name}, which is not a foreign key of {self.model.__name__}.")
        try:
            return Lookup(field, by, self.using)
        except FieldDoesNotExist as error:
            raise DefinitionError(f"{name} cannot be looked up by {by}: {error}.") from None

    def _changes(self, given: Sequence[str]) -> Names:
        changes = [name for name in super()._changes(given) if not getattr(self._fields[name], "auto_now_add", False)]
        stamps = [name for name, field in self._fields.items() if getattr(field, "auto_now", False)]
        return tuple(dict.fromkeys(changes + stamps)) if changes else ()

    def _never_null(self, rows: TableRows) -> set[str]:
        # A default such as uuid4 gives each load new keys.
        return {name for name in super()._never_null(rows) if not self._fields[name].has_default()}

    def _completed(self, group: ShapeGroup, values: dict[str, list[Any]], faults: Faults) -> dict[str, list[Any]]:
        size, updating = len(group.records), self.mode is Mode.UPDATE
        for name, field in self._fields.items():
            if is_stamped(field) and (field.auto_now or not updating):
                values[name] = [field.pre_save(SimpleNamespace(), add=True)] * size
            elif name in values:
                values[name] = self._given(field, group, values[name], faults)
            elif not updating and name not in self._key and self._needs_default(name):
                defaults = [field.get_default() for _ in range(size if callable(field.default) else 1)]
                values[name] = defaults * (size // len(defaults))
        return self._pre_saved(group, values)

    def _needs_default(self, name: str) -> bool:
        """Whether to leave the column out could store another value than Django would."""
        field = self._fields[name]
        if field.has_default() or field.has_db_default():
            return bool(field.has_default())
        null_differs = self._target.columns[name].has_default or not is_stock(field, *CONVERSIONS)
        return field.get_default() is not None or (field.null and null_differs)

    def _given(self, field: Any, group: ShapeGroup, values: list[Any], faults: Faults) -> list[Any]:
        if field.name in self._lookups and field.name in group.names and not isinstance(group.records[0], self.model):
            return self._lookups[field.name].ids(field.name, values, self._time_zone, faults)
        if field.is_relation:
            return related_ids(field, group.records, values, faults)
        if field.primary_key and field.has_default() and self.mode is not Mode.UPDATE:
            return [field.get_default() if value is None else value for value in values]
        return values

    def _pre_saved(self, group: ShapeGroup, values: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """A field with a `pre_save` of its own, such as a file or an automatic slug, does need instances."""
        updating = self.mode is Mode.UPDATE
        special = {
            name: field
            for name, field in self._fields.items()
            if not is_stock(field, "pre_save") and (name in values or not updating)
        }
        if not special:
            return values
        instances = group.records
        if not isinstance(instances[0], self.model):
            names = [self._fields[name].attname for name in values]
            instances = [self.model(**dict(zip(names, row, strict=True))) for row in zip(*values.values(), strict=True)]
        return values | {
            name: [field.pre_save(each, not updating) for each in instances] for name, field in special.items()
        }
