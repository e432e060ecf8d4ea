"""Keeps a step from overwriting what someone else changed in the rows that QueryReader gave it."""

import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any

from django.db import DatabaseError, connection, connections, transaction
from django.db.models import F, Lookup, Q

from jobs.connectors.database.changes import IMMUTABLE
from jobs.connectors.database.columns import TYPES
from jobs.connectors.database.model_columns import CONVERSIONS, is_stock
from jobs.connectors.database.reading import querysets
from jobs.connectors.database.reading.query_keys import Key, Row
from jobs.connectors.database.statements import Statement
from jobs.definition.errors import DefinitionError


class AmongKeys(Lookup):
    """`pk__in` for PostgreSQL, with an array for each column, which is far quicker than a parameter for each value."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        columns, params = compiler.compile(self.lhs)
        fields, keys = self.rhs
        values = [_prepared(field, [key[n] for key in keys], connection) for n, field in enumerate(fields)]
        arrays = ", ".join(f"%s::{field.cast_db_type(connection)}[]" for field in fields)
        # With no cast, the array takes the column's type, which in a legacy table may not be the field's.
        among = "= ANY(%s)" if len(fields) == 1 else f"IN (SELECT * FROM unnest({arrays}))"
        return f"({columns}) {among}", [*params, *values]


def _prepared(field: Any, values: list[Any], connection: Any) -> list[Any]:
    """They came from the database, so only a custom field has anything to undo."""
    if field.get_internal_type() in TYPES and is_stock(field, *CONVERSIONS):
        return values
    return [field.get_db_prep_value(value, connection) for value in values]


def among(model: Any, primary_keys: Sequence[Key], using: str) -> Q:
    if connections[using].vendor == "postgresql":
        return Q(AmongKeys(F("pk"), (model._meta.pk_fields, primary_keys)))
    return Q(pk__in=[key[0] if len(key) == 1 else tuple(key) for key in primary_keys])


def lock(model: Any, primary_keys: Sequence[Key], using: str) -> None:
    """A query of its own, since one with outer joins or aggregates cannot lock."""
    lock_all(model._base_manager.using(using).filter(among(model, primary_keys, using)))


def lock_all(rows: Any) -> None:
    no_key = connections[rows.db].features.has_select_for_no_key_update
    list(rows.order_by("pk").select_for_update(no_key=no_key).values_list("pk"))


def can_lock(model: Any, using: str) -> bool:
    """Not a view with groups, say, or a table that may only be read."""
    try:
        with transaction.atomic(using):
            lock(model, [], using)
    except DatabaseError:
        return False
    return True


class Watch:
    """An execute wrapper for a chunk that was read with no locks, since the job's code might never update it.

    Before that code first does, the chunk's rows are locked, and compared with what was read.
    """

    def __init__(self, queryset: Any, names: Sequence[str]) -> None:
        self.saw_update = False
        self._model = model = queryset.model
        tables = [connection.ops.quote_name(each._meta.db_table) for each in (model, *model._meta.get_parent_list())]
        self._starts = tuple(f"{verb} {table} " for verb in ("UPDATE", "DELETE FROM") for table in tables)
        self._inserts = tuple(f"INSERT INTO {table} " for table in tables)
        self._has_instances = querysets.shape(queryset) == "instance"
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
        if isinstance(sql, str) and self._updates(sql):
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

    def _updates(self, sql: str) -> bool:
        """For a statement as Django writes it."""
        return sql.startswith(self._starts) or (sql.startswith(self._inserts) and " DO UPDATE SET " in sql)

    def _values(self, names: Collection[str]) -> dict[str, list[Any]]:
        if not self._has_instances:
            return {name: list(map(itemgetter(self._places[name]), self._rows)) for name in names}
        loaded = [vars(row[0]) for row in self._rows]
        return {name: [each[name] for each in loaded] for name in names if loaded and name in loaded[0]}

    def _compare(self, keys: Sequence[Key]) -> set[str]:
        """The columns that differ now in any row. In a deleted row they all do."""
        as_read = self._values(self._places.keys() - self._changeable) | self._copies
        rows = self._model._base_manager.using(connection.alias).filter(among(self._model, keys, connection.alias))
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
        from jobs.connectors.database.effects import effects_of

        pieces = tuple(piece.replace("\0", "%") for piece in sql.replace("%%", "\0").split("%s"))
        effects = effects_of(Statement(pieces, ("",) * (len(pieces) - 1)), "postgres")
        overwritten = effects[0].changed - effects[0].added_to if effects else self._edited
        if columns := sorted(self._edited & overwritten):
            raise DefinitionError(
                f"Someone changed {columns[0]} in a row of {self._model._meta.db_table} after the step read it, and "
                "the step's code was about to overwrite that. Restart, and it reads the row afresh. To have rows "
                "locked as they are read, write them with ModelWriter, or declare exactly_once=True."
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
