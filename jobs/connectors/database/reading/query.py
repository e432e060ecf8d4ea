"""Reads a Django queryset."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import repeat
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.core.exceptions import FieldError, ValidationError
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import F, Manager, QuerySet

from jobs.connectors.database import changes
from jobs.connectors.database.columns import TYPES
from jobs.connectors.database.reading import querysets
from jobs.connectors.database.reading.query_description import describe_query, with_lists
from jobs.connectors.database.reading.query_joins import Joins, prefetching_from
from jobs.connectors.database.reading.query_keys import (
    Key,
    RecordKeys,
    Row,
    RowsOfKey,
    from_json,
    gone,
    key_part,
    key_text,
    keys_from,
    to_json,
)
from jobs.connectors.database.reading.query_locks import Watch, among, can_lock, lock
from jobs.connectors.database.reading.query_order import Order
from jobs.connectors.database.reading.query_pages import PagedReader, refuse_moving_key
from jobs.connectors.database.reading.query_sizes import RowSizes, Sql
from jobs.connectors.database.reading.query_spool import Spool
from jobs.connectors.database.statements import bare_name
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import OpenContext, Skipped, Update
from jobs.records import parse_value
from jobs.records.faults import bad_value
from jobs.records.iterable import as_reader
from jobs.records.shapes import as_dicts

KEYS_AT_ONCE = 5_000


class QueryReader(PagedReader):
    """Gives what the queryset gives, in its order or else by primary key."""

    _watch: Watch | None = None

    def __init__(self, queryset: QuerySet[Any, Any] | Manager[Any], *, using: str | None = None) -> None:
        if not isinstance(queryset, QuerySet | Manager):
            raise DefinitionError("QueryReader reads a queryset, such as Person.objects.all().")
        # Where the routers send writes, unless the queryset names a database. A replica may lag, and locks nothing.
        self.using = using or queryset.select_for_update().db
        self.queryset: Any = queryset.using(self.using)
        self.refetches_from = self.queryset.model._meta.db_table

    def describe(self) -> dict[str, Any]:
        order = Order(self.queryset)
        sql = querysets.sql_of_keys(self.queryset, [term.order.expression for term in order.terms])
        return describe_query(self, self.using, order.description, with_lists(sql), [self.refetches_from])

    def open(self, checkpoint: Any, context: OpenContext) -> None:
        self._order = order = Order(self.queryset)
        self._shape = querysets.shape(self.queryset)
        self._time_zone = context.time_zone
        updated = {(u.table, column) for u in context.updates if u.using == self.using for column in u.columns}
        self._refuse_unsafe(updated)
        self._select()
        self._guard({bare_name(table) for table, _ in updated}, context)
        self._start(checkpoint, order.description, context)
        self._sizes = RowSizes(querysets.sql(self._rows.order_by()), self.using)

    def close(self) -> None:
        super().close()
        if self._watch:
            self._watch.end()

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        self._hold()
        keys = dict.fromkeys(key_part(record.key) for record in skipped)
        with self._fetching.values():
            rows = self._rows_again(list(keys))
        self._begin_watch(rows)
        found: dict[str, list[Row]] = {key: [] for key in keys}
        for row in rows:
            found.get(self._key_text(row), []).append(row)
        alike = {key: RowsOfKey(rows, self._values) for key, rows in found.items()}
        return [self._revived(record, alike[key_part(record.key)]) for record in skipped]

    def _guard(self, updated: set[str], context: OpenContext) -> None:
        """Lock where the step is known to update what is read, and watch where its own code might."""
        model, has_rows = self.queryset.model, self._order.has_table_rows
        own_tables = {bare_name(each._meta.db_table) for each in (model, *model._meta.get_parent_list())}
        self._updated = has_rows and not own_tables.isdisjoint(updated)
        self._locks, self._locks_own, self._watch = False, False, None
        if context.dry_run or not has_rows:
            return
        self._joins = Joins(self.queryset, updated)
        may_matter = bool(self._joins.ways) or Update(self.using) in context.updates
        self._locks_own = self._updated or (may_matter and can_lock(model, self.using))
        self._locks = self._locks_own or bool(self._joins.ways)
        if context.own_code and not self._locks and self.using == DEFAULT_DB_ALIAS:
            self._watch = Watch(self.queryset, self._names)

    def _begin_watch(self, rows: list[Row]) -> None:
        if self._watch:
            self._watch.begin(rows, self._key)

    def _hold(self) -> None:
        if self._watch and self._watch.saw_update:
            self._watch.end()
            self._watch = None
            self._locks = self._locks_own = True
        super()._hold()

    def _refuse_unsafe(self, updated: set[tuple[str, str]]) -> None:
        keys = {column for term in self._order.identity for column in querysets.columns_in(term.resolved)}
        if moving := sorted(updated & keys):
            raise refuse_moving_key(moving[0][1])
        if self._order.has_table_rows:
            return
        used = {
            column for each in querysets.annotations(self.queryset).values() for column in querysets.columns_in(each)
        }
        if unlocked := sorted(updated & used):
            raise DefinitionError(
                f"The step may update {unlocked[0][1]}, which its query aggregates. Grouped rows cannot be locked, so "
                "someone else's edit could be overwritten. Store the query's result in an earlier step, "
                "or name the columns that change in the writer's fields=[…]."
            )

    def _select(self) -> None:
        """Prepare the query for whole rows. Each holds a record's values, or its instance, and its key."""
        self._key_names = [field.attname for field in self.queryset.model._meta.pk_fields]
        if not self._order.has_table_rows:
            self._key_names = [term.alias for term in self._order.identity]
        self._names = ["instance"] if self._shape == "instance" else querysets.names(self.queryset)
        self._selected = list(dict.fromkeys([*self._names, *self._key_names]))
        self._places = list(map(self._selected.index, self._key_names))
        self._rows = prefetching_from(self._order.rows())
        if self._shape != "instance":
            self._rows = self._rows.values_list(*self._selected)

    def _pages_by_key(self) -> bool:
        """A primary key of text may sort in one way and compare in another, but not on PostgreSQL."""
        if not self._order.has_table_rows or len(self._order.terms) > 1:
            return False
        field = self.queryset.model._meta.pk
        while field.is_relation:
            field = field.target_field
        kind = TYPES.get(field.get_internal_type())
        return kind is int or (kind in (str, UUID) and connections[self.using].vendor == "postgresql")

    def _survey(self) -> dict[str, Any]:
        keys = self._keys_of(self._rows)
        last = next(map(to_json, keys.reverse()[:1]), None)
        return {"total": keys.count(), "last": last} if last else {"total": 0}

    def _after(self, after: Key | None) -> Any:
        beyond, up_to = ("pk__lt", "pk__gte") if self._order.terms[0].order.descending else ("pk__gt", "pk__lte")
        bounds = {up_to: from_json(self._state["last"])[0]} | ({beyond: after[0]} if after else {})
        return self._rows.filter(**bounds)

    def _rows_after(self, after: Key | None, limit: int) -> list[Row]:
        rows = self._after(after)
        if not self._locks:
            return self._whole(rows[:limit])
        # A short page means the end, so look again if rows have left the query while their locks were awaited.
        while keys := list(self._keys_of(rows)[:limit]):
            if len(found := self._rows_with(keys)) >= len(keys) or list(self._keys_of(rows)[:limit]) == keys:
                return found
        return []

    def _sql_after(self, after: Key | None, limit: int) -> Sql:
        return querysets.sql(self._after(after)[:limit])

    @property
    def _fetches_by_key(self) -> bool:
        return self._order.has_table_rows

    def _spool_all(self, spool: Spool) -> None:
        rows, state = self._order.rows(), self._state
        if "last" in state:
            rows = self._order.between(state["after"] and from_json(state["after"]), from_json(state["last"]))
            rows = rows.filter(pk__lte=from_json(state["highest"])[0]) if "highest" in state else rows
        self._spool_rows(spool, rows)

    def _spool_rows(self, spool: Spool, rows: Any) -> None:
        if self._fetches_by_key:
            with self._fetching.streaming():
                spool.add_keys(map(key_text, self._keys_of(rows).iterator(KEYS_AT_ONCE)))
            return
        whole, at_once = rows.prefetch_related(None).values_list(*self._selected), self._block_size()
        with self._fetching.streaming():
            spool.add_rows(whole.iterator(at_once), self._key_text, at_once)

    def _keys_of(self, rows: Any) -> Any:
        return rows.prefetch_related(None).values_list(*self._key_names)

    def _rows_with(self, keys: Sequence[Key]) -> list[Row]:
        if self._locks_own:
            lock(self.queryset.model, keys, self.using)
        if self._locks:
            self._joins.lock(keys)
        rows = self._rows.filter(among(self.queryset.model, keys, self.using))
        return self._whole(rows if len(self._order.terms) == 1 else rows.order_by())

    def _sql_with(self, keys: Sequence[Key]) -> Sql:
        return querysets.sql(self._rows.filter(among(self.queryset.model, keys, self.using)).order_by())

    def _rows_again(self, keys: Sequence[str]) -> list[Row]:
        if self._fetches_by_key:
            return self._rows_with(keys_from(keys))
        if self._spool is None:
            self._spool = Spool()
            self._spool_rows(self._spool, self._order.rows())
        return [row for key in keys for row in self._spool.rows_of(key)]

    def _key(self, row: Row) -> Key:
        return [row[place] for place in self._places]

    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        self._begin_watch(rows)
        return self._shaped(rows), RecordKeys(rows, self._key, self._ties, self._values)

    def _whole(self, rows: Any) -> list[Row]:
        found = list(rows)
        if self._shape != "instance":
            return found
        if self._updated:
            changes.remember(found)
        return list(zip(found, *(map(attrgetter(name), found) for name in self._key_names), strict=True))

    def _shaped(self, rows: list[Row]) -> list[Any]:
        """The records, as the queryset itself would give them."""
        if self._shape in ("instance", "flat"):
            return [row[0] for row in rows]
        if self._shape == "dict":
            return as_dicts(self._names, rows)
        width = len(self._names)
        values = [row[:width] for row in rows] if len(self._selected) > width else rows
        if self._shape == "named":
            return list(map(tuple.__new__, repeat(querysets.row_class(self._names)), values))
        return values

    def _values(self, row: Row) -> Row:
        """What may differ among the rows that a relation with many rows makes of one."""
        if self._shape == "instance":
            return tuple(getattr(row[0], name) for name in querysets.annotations(self.queryset))
        return row[: len(self._names)]

    def _revived(self, skipped: Skipped, alike: RowsOfKey) -> Any:
        row = alike.find(skipped.key)
        return self._fetching.checked(self._edited(row, skipped.edits or {})) if row else gone()

    def _edited(self, row: Row, edits: Mapping[str, str]) -> Any:
        # Equal records are revived from one row, and each has its own corrections.
        values = [copy(row[0]), *row[1:]]
        # Skipped records number the values of a plain tuple, and call a single one "value".
        known = {"value": 0} | {str(place + 1): place for place in range(len(self._names))}
        known |= {name: place for place, name in enumerate(self._names)}
        try:
            for name, text in edits.items():
                if self._shape == "instance":
                    setattr(values[0], name, self._parse(name, text))
                else:
                    values[known[name]] = self._parse(self._names[known[name]], text)
        except (KeyError, FieldError):
            return BadRecord(f"The query has no field {name}.", field=name, cause="Unknown field")
        except BadRecord as error:
            return error
        return self._shaped([tuple(values)])[0]

    def _parse(self, name: str, text: str) -> Any:
        field = querysets.resolved(self.queryset, F(name)).output_field
        kind = TYPES.get(field.get_internal_type())
        if not text:
            return "" if kind is str and not field.null else None
        if kind:
            return parse_value(text, kind, time_zone=self._time_zone, name=name)
        try:
            return json.loads(text) if field.get_internal_type() == "JSONField" else field.to_python(text)
        except (ValueError, ValidationError):
            raise bad_value(name, text, "is not valid") from None


# Resumed by count, as other iterables are, a queryset would lose rows once the step changed which ones it matches.
as_reader.register(QuerySet, QueryReader)
