"""Reads a Django queryset."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any

from django.core.exceptions import EmptyResultSet, FieldError, ValidationError
from django.db import DEFAULT_DB_ALIAS
from django.db.models import Manager, Q, QuerySet
from django.db.models.query import FlatValuesListIterable, NamedValuesListIterable, ValuesIterable, ValuesListIterable
from django.db.models.utils import create_namedtuple_class

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.runtime import Setting, Skipped, Update
from jobs.readers.query_description import describe_query, sql_of_rows
from jobs.readers.query_keys import Key, RecordKeys, Row, RowsOfKey, from_json, gone, key_part, key_text, to_json
from jobs.readers.query_locks import Joins, Watch, among, can_lock, lock
from jobs.readers.query_order import Order, columns_in
from jobs.readers.query_pages import PagedReader, refuse_moving_key
from jobs.readers.query_sizes import RowSizes, Sql
from jobs.records import parse_value
from jobs.writers import changes
from jobs.writers.faults import bad_value
from jobs.writers.shapes import as_dicts
from jobs.writers.tables.columns import TYPES


class QueryReader(PagedReader):
    """Gives what the queryset gives, in its order or else by primary key, and resumes by key."""

    _watch: Watch | None = None

    def __init__(self, queryset: QuerySet[Any, Any] | Manager[Any], *, using: str | None = None) -> None:
        if not isinstance(queryset, QuerySet | Manager):
            raise DefinitionError("QueryReader reads a queryset, such as Person.objects.all().")
        self.using = using or queryset.db
        self.queryset: Any = queryset.using(self.using)

    def describe(self) -> dict[str, Any]:
        order = Order(self.queryset)
        return describe_query(self, self.using, order.description, sql_of_rows(order))

    def open(self, checkpoint: Any, setting: Setting) -> None:
        self._order = order = Order(self.queryset)
        self._time_zone = setting.time_zone
        updated = {(u.table, column) for u in setting.updates if u.using == self.using for column in u.columns}
        self._refuse_unsafe(updated)
        self._select()
        self._guard({table for table, _ in updated}, setting)
        # Rows that wait in a window grow stale, so only their keys wait, and each page is fetched when its turn comes.
        self._keys_first = order.has_table_rows and (self._locks or not order.by_primary_key)
        self._keys = order.rows.prefetch_related(None).values_list(*order.aliases)
        self._start(checkpoint, order.description)
        self._bounded: Any = None
        self._sizes = RowSizes(self._sql(self._rows.order_by()), self.using)

    def close(self) -> None:
        super().close()
        if self._watch:
            self._watch.end()

    def revive(self, skipped: Sequence[Skipped]) -> list[Any]:
        self._hold()
        keys = dict.fromkeys(key_part(record.key) for record in skipped)
        rows = self._with_identities([from_json(json.loads(key)) for key in keys])
        self._begin_watch(rows)
        found = {key_text(key): RowsOfKey(list(alike), self._values) for key, alike in groupby(rows, self._identity)}
        return [self._revived(record, found.get(key_part(record.key))) for record in skipped]

    @property
    def _page_by_page(self) -> bool:
        return self._order.by_primary_key

    def _guard(self, updated: set[str], setting: Setting) -> None:
        """Lock where the step is known to update what is read, and watch where its own code might."""
        model, has_rows = self.queryset.model, self._order.has_table_rows
        own_tables = {each._meta.db_table for each in (model, *model._meta.get_parent_list())}
        self._updated = has_rows and not own_tables.isdisjoint(updated)
        self._locks, self._locks_own, self._watch = False, False, None
        if setting.dry_run or not has_rows:
            return
        self._joins = Joins(self._rows, updated)
        may_matter = bool(self._joins.models) or Update(self.using) in setting.updates
        self._locks_own = self._updated or (may_matter and can_lock(model, self.using))
        self._locks = self._locks_own or bool(self._joins.models)
        if setting.own_code and not self._locks and self.using == DEFAULT_DB_ALIAS:
            self._watch = Watch(self.queryset, self._names)

    def _begin_watch(self, rows: list[Row]) -> None:
        if self._watch:
            self._watch.begin(rows, self._identity)

    def _hold(self) -> None:
        if self._watch and self._watch.saw_update:
            self._watch.end()
            self._watch = self._bounded = None
            self._locks = self._locks_own = self._keys_first = True
        super()._hold()

    def _refuse_unsafe(self, updated: set[tuple[str, str]]) -> None:
        if moving := sorted(updated & self._order.columns()):
            raise refuse_moving_key(moving[0][1])
        if self._order.has_table_rows:
            return
        used = {column for each in self.queryset.query.annotation_select.values() for column in columns_in(each)}
        if unlocked := sorted(updated & used):
            raise DefinitionError(
                f"The step may update {unlocked[0][1]}, which its query aggregates. Grouped rows cannot be locked, so "
                "someone else's edit could be overwritten. Store the query's result in an earlier step, "
                "or name the columns that change in the writer's fields=[…]."
            )

    def _select(self) -> None:
        """Prepare the query for whole rows. Each holds a record's values, or its instance, and then the key."""
        order, query = self._order, self.queryset.query
        wanted = order.identity if order.has_table_rows else range(len(order.terms))
        if self.queryset._fields is None:
            self._names = ["instance"]
            self._rows = order.rows.all()
            self._rows.query.set_annotation_mask(query.annotation_select)
            self._places = {place: number for number, place in enumerate(wanted, 1)}
            return
        self._names = list(query.selected or [*query.values_select, *query.annotation_select])
        sources = {place: order.selected_as(place, self._names) or order.aliases[place] for place in wanted}
        selected = list(dict.fromkeys([*self._names, *sources.values()]))
        self._rows = order.rows.values_list(*selected)
        self._places = {place: selected.index(name) for place, name in sources.items()}

    def _survey(self) -> dict[str, Any]:
        last = self._keys.reverse()[:1]
        bounds = {"total": self._keys.count(), "last": next(map(to_json, last), None)}
        if bounds["last"] is None:
            return {"total": 0}
        if self._order.has_table_rows and not self._order.by_primary_key and len(self._order.identity) == 1:
            # New rows may sort anywhere, and a step that adds them itself would never end.
            bounds["highest"] = to_json(self._table().order_by("-pk").values_list("pk")[0])
        return bounds

    def _sql_after(self, after: Key | None, limit: int) -> Sql:
        rows = self._within_bounds(self._rows)
        return self._sql((rows.filter(self._order.after(after)) if after else rows)[:limit])

    def _sql_for(self, keys: list[Row], limit: int) -> Sql:
        return self._sql(self._rows.filter(among(self._identities(keys[:limit]), self.using)).order_by())

    def _sql(self, rows: Any) -> Sql:
        query = rows.query.chain()
        query.select_for_update = False
        try:
            sql: Sql = query.get_compiler(self.using).as_sql(with_col_aliases=True)
        except EmptyResultSet:
            return "SELECT 1 AS nothing", ()
        return sql

    def _within_bounds(self, rows: Any) -> Any:
        wanted = self._order.up_to(from_json(self._state["last"]))
        if "highest" in self._state:
            wanted &= Q(pk__lte=from_json(self._state["highest"])[0])
        return rows.filter(wanted)

    def _window(self, after: Key | None, limit: int) -> Iterable[Row]:
        if self._bounded is None:
            self._bounded = self._within_bounds(self._keys if self._keys_first else self._rows)
        rows = (self._bounded.filter(self._order.after(after)) if after else self._bounded)[:limit]
        if not self._page_by_page:
            # iterator() would heed DISABLE_SERVER_SIDE_CURSORS, which a cursor inside a transaction need not.
            return ValuesListIterable(rows, chunked_fetch=True, chunk_size=self._fetch_size())
        return _tuples(rows) if self._keys_first else self._whole(rows)

    def _key(self, row: Row) -> Key:
        return row if self._keys_first else [row[self._places[place]] for place in range(len(self._places))]

    def _records(self, rows: list[Row]) -> tuple[list[Any], Callable[[int], str]]:
        if self._keys_first:
            rows = self._with_identities(self._identities(rows))
        self._begin_watch(rows)
        return self._shaped(rows), RecordKeys(rows, self._identity, self._same_identity, self._values)

    def _identities(self, keys: list[Row]) -> list[Key]:
        return [[key[place] for place in self._order.identity] for key in keys]

    def _with_identities(self, identities: Sequence[Key]) -> list[Row]:
        if not self._order.has_table_rows:
            return self._whole(self._rows.filter(Q(*map(self._order.identified_by, identities), _connector=Q.OR)))
        if self._locks_own:
            lock(self.queryset.model, identities, self.using)
        if self._locks:
            self._joins.lock(identities)
        return self._whole(self._rows.filter(among(identities, self.using)))

    def _whole(self, rows: Any) -> list[Row]:
        if self.queryset._fields is not None:
            return _tuples(rows)
        instances = list(rows)
        if self._updated:
            changes.remember(instances)
        keys = (map(attrgetter(field.attname), instances) for field in rows.model._meta.pk_fields)
        return list(zip(instances, *keys, strict=True))

    def _shaped(self, rows: list[Row]) -> list[Any]:
        """The records, as the queryset itself would give them."""
        shape, width = self.queryset._iterable_class, len(self._names)
        if self.queryset._fields is None or shape is FlatValuesListIterable:
            return [row[0] for row in rows]
        if shape is ValuesIterable:
            return as_dicts(self._names, rows)
        values = [row[:width] for row in rows] if rows and len(rows[0]) > width else rows
        if shape is NamedValuesListIterable:
            return list(map(tuple.__new__, repeat(create_namedtuple_class(*self._names)), values))
        return values

    def _identity(self, row: Row) -> Key:
        return [row[self._places[place]] for place in self._order.identity]

    def _same_identity(self, row: Row, other: Row) -> bool:
        return self._identity(row) == self._identity(other)

    def _values(self, row: Row) -> Row:
        """What may differ among the rows that a relation with many rows makes of one."""
        if self.queryset._fields is None:
            return tuple(getattr(row[0], name) for name in self.queryset.query.annotation_select)
        return row[: len(self._names)]

    def _table(self) -> Any:
        return self.queryset.model._base_manager.using(self.using)

    def _revived(self, skipped: Skipped, alike: RowsOfKey | None) -> Any:
        row = alike.find(skipped.key) if alike else None
        return self._edited(row, skipped.edits or {}) if row else gone()

    def _edited(self, row: Row, edits: Mapping[str, str]) -> Any:
        # Equal records are revived from one row, and each has its own corrections.
        values = [copy(row[0]), *row[1:]]
        # Skipped records number the values of a plain tuple, and call a single one "value".
        known = {"value": 0} | {str(place + 1): place for place in range(len(self._names))}
        known |= {name: place for place, name in enumerate(self._names)}
        try:
            for name, text in edits.items():
                if self.queryset._fields is None:
                    setattr(values[0], name, self._parse(name, text))
                else:
                    values[known[name]] = self._parse(self._names[known[name]], text)
        except (KeyError, FieldError):
            return BadRecord(f"The query has no field {name}.", field=name, cause="Unknown field")
        except BadRecord as error:
            return error
        return self._shaped([tuple(values)])[0]

    def _parse(self, name: str, text: str) -> Any:
        field = self.queryset.query.clone().resolve_ref(name).output_field
        kind = TYPES.get(field.get_internal_type())
        if not text:
            return "" if kind is str and not field.null else None
        if kind:
            return parse_value(text, kind, time_zone=self._time_zone, name=name)
        try:
            return json.loads(text) if field.get_internal_type() == "JSONField" else field.to_python(text)
        except (ValueError, ValidationError):
            raise bad_value(name, text, "is not valid") from None


def _tuples(rows: Any) -> list[Row]:
    """The rows of a `values_list()`, in one fetch. The queryset itself would take them a hundred at a time."""
    return list(ValuesListIterable(rows, chunk_size=2**31 - 1))
