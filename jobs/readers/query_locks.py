"""Keeps a step from overwriting what someone else changed in the rows that QueryReader gave it."""

import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any

from django.apps import apps
from django.db import DatabaseError, connection, connections, transaction
from django.db.models import F, Lookup, Q
from django.db.models.sql.where import WhereNode

from jobs.definition.errors import DefinitionError
from jobs.readers.query_keys import Key, Row
from jobs.writers.changes import IMMUTABLE
from jobs.writers.statements import Statement, effect_of
from jobs.writers.tables.columns import TYPES


class AmongKeys(Lookup):
    """`pk__in` for PostgreSQL, with an array for each column, which is far quicker than a parameter for each value."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        columns, params = compiler.compile(self.lhs)
        fields = compiler.query.get_meta().pk_fields
        arrays = [f"%s::{field.cast_db_type(connection)}[]" for field in fields]
        values = [[field.get_db_prep_value(key[n], connection) for key in self.rhs] for n, field in enumerate(fields)]
        among = f"= ANY({arrays[0]})" if len(fields) == 1 else f"IN (SELECT * FROM unnest({', '.join(arrays)}))"  # noqa: S608
        return f"({columns}) {among}", [*params, *values]


def among(primary_keys: Sequence[Key], using: str) -> Q:
    if connections[using].vendor == "postgresql":
        return Q(AmongKeys(F("pk"), primary_keys))
    return Q(pk__in=[key[0] if len(key) == 1 else tuple(key) for key in primary_keys])


def lock(model: Any, primary_keys: Sequence[Key], using: str) -> None:
    """A query of its own, since one with outer joins or aggregates cannot lock."""
    no_key = connections[using].features.has_select_for_no_key_update
    rows = model._base_manager.using(using).filter(among(primary_keys, using))
    list(rows.order_by("pk").select_for_update(no_key=no_key).values_list("pk"))


def can_lock(model: Any, using: str) -> bool:
    """Not a view with groups, say, or a table that may only be read."""
    try:
        with transaction.atomic(using):
            lock(model, [], using)
    except DatabaseError:
        return False
    return True


class Joins:
    """The tables that a queryset joins or prefetches, as far as they are among `tables`."""

    def __init__(self, queryset: Any, tables: Collection[str]) -> None:
        self._using = queryset.db
        self._query = query = queryset.query.clone()
        query.get_compiler(self._using).pre_sql_setup()  # Only now does select_related() join.
        for lookup in queryset._prefetch_related_lookups:
            if path := _query_path(queryset.model, getattr(lookup, "prefetch_through", lookup)):
                query.setup_joins(path, query.get_meta(), query.get_initial_alias())
        models = {model._meta.db_table: model for model in apps.get_models(include_auto_created=True)}
        self.models = {
            alias: models[join.table_name]
            for alias, join in query.alias_map.items()
            if join.parent_alias and query.alias_refcount[alias] and join.table_name in tables
        }
        query.clear_select_clause()
        query.clear_ordering(force=True)
        query.select_related, query.group_by, query.where = False, None, WhereNode()

    def lock(self, primary_keys: Sequence[Key]) -> None:
        """Lock the rows that are joined to these rows of the queryset's own table."""
        for alias, model in self.models.items():
            query = self._query.clone()
            query.set_select([field.get_col(alias) for field in model._meta.pk_fields])
            query.add_q(among(primary_keys, self._using))
            keys = set(map(tuple, query.get_compiler(self._using).results_iter()))
            lock(model, [key for key in keys if None not in key], self._using)


def _query_path(model: Any, prefetched: str) -> list[str]:
    """A prefetch says `order_set` where a query says `order`."""
    path = []
    for part in prefetched.split("__"):
        relations = (field for field in model._meta.get_fields() if field.related_model)
        field = next((each for each in relations if part == getattr(each, "accessor_name", each.name)), None)
        if field is None:
            break
        path.append(field.name)
        model = field.related_model
    return path


class Watch:
    """An execute wrapper for a chunk that was read with no locks, since the job's code might never update it.

    Before that code first does, the chunk's rows are locked, and compared with what was read.
    """

    def __init__(self, queryset: Any, names: Sequence[str]) -> None:
        self.saw_update = False
        self._model = model = queryset.model
        tables = [connection.ops.quote_name(each._meta.db_table) for each in (model, *model._meta.get_parent_list())]
        self._starts = tuple(f"{verb} {table} " for verb in ("UPDATE", "DELETE FROM") for table in tables)
        self._has_instances = queryset._fields is None
        own = {name: field.column for field in model._meta.concrete_fields for name in (field.name, field.attname)}
        if self._has_instances:
            names = [field.attname for field in model._meta.concrete_fields]
        self._places = {name: place for place, name in enumerate(names) if name in own}
        self._changeable = [name for name in self._places if self._has_instances or not _is_plain(model, name)]
        """Those whose values the job's code could change in the rows as they were read."""
        self._columns = own
        self._edited: set[str] = set()

    def begin(self, rows: list[Row], identity: Callable[[Row], Key]) -> None:
        self._rows, self._identity = rows, identity
        self._copies = {name: _kept(values) for name, values in self._values(self._changeable).items()}
        if self not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, self)  # Django takes its own off the end.

    def end(self) -> None:
        if self in connection.execute_wrappers:
            connection.execute_wrappers.remove(self)

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if isinstance(sql, str) and sql.startswith(self._starts):
            self.saw_update = True
            # A rollback to a savepoint lets go of the locks, and of this callback with them.
            if not any(callback is _locks_held for _, callback, _ in connection.run_on_commit):
                keys = [tuple(self._identity(row)) for row in self._rows]
                lock(self._model, keys, connection.alias)
                transaction.on_commit(_locks_held)
                self._edited = self._compare(keys)
            if self._edited:
                self._refuse_overwriting(sql)
        return execute(sql, *arguments)

    def _values(self, names: Collection[str]) -> dict[str, list[Any]]:
        if not self._has_instances:
            return {name: list(map(itemgetter(self._places[name]), self._rows)) for name in names}
        loaded = [vars(row[0]) for row in self._rows]
        return {name: [each[name] for each in loaded] for name in names if loaded and name in loaded[0]}

    def _compare(self, keys: Sequence[Key]) -> set[str]:
        """The columns that differ now in any row. In a deleted row they all do."""
        as_read = self._values(self._places.keys() - self._changeable) | self._copies
        rows = self._model._base_manager.using(connection.alias).filter(among(keys, connection.alias))
        key_names = [field.attname for field in self._model._meta.pk_fields]
        current = map(vars, rows) if self._has_instances else rows.values(*{*key_names, *as_read})
        now: Mapping[Key, Any] = {tuple(row[name] for name in key_names): row for row in current}
        return {
            self._columns[name]
            for name, values in as_read.items()
            for key, value in zip(keys, values, strict=True)
            if key not in now or _differ(value, now[key][name])
        }

    def _refuse_overwriting(self, sql: str) -> None:
        effect = effect_of(Statement(sql, ()))
        if columns := sorted(self._edited & (effect.changed - effect.added_to)):
            raise DefinitionError(
                f"Someone changed {columns[0]} in a row of {effect.table} after the step read it, and the step's code "
                "was about to overwrite that. Restart, and it reads the row afresh. To have rows locked as they are "
                "read, write them with ModelWriter, or declare exactly_once=True."
            )


def _locks_held() -> None:
    """Stands among the transaction's callbacks for as long as a `Watch` has its locks."""


def _is_plain(model: Any, name: str) -> bool:
    field = model._meta.get_field(name)
    return field.get_internal_type() in TYPES and not hasattr(field, "from_db_value")


def _kept(values: list[Any]) -> list[Any]:
    return values if set(map(type, values)) <= IMMUTABLE else deepcopy(values)


def _differ(before: Any, now: Any) -> bool:
    # NaN does not equal itself, nor need the object of a custom field.
    return bool(before != now) and pickle.dumps(before) != pickle.dumps(now)
