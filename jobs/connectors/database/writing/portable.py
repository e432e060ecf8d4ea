"""Writes to a database other than PostgreSQL, in plain SQL."""

import math
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

from django.db import connections, transaction

from jobs.connectors.database.columns import TYPES, Fragment, TableColumn, json_unless_text
from jobs.connectors.database.views import tables_behind
from jobs.connectors.database.writing.halving import isolate
from jobs.connectors.database.writing.one_by_one import OneByOne
from jobs.connectors.database.writing.rows import TableRows
from jobs.connectors.database.writing.target import Plan, Target
from jobs.definition.errors import JobError
from jobs.records.faults import Faults, Outcomes, bad_value

WITHOUT_ROLLBACK = """
SELECT table_name, engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE table_schema = coalesce(%s, database()) AND table_name IN %s AND transactions <> 'YES'
"""


class PortableTable(Target):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        connection = connections[plan.using]
        with connection.cursor() as cursor:
            if plan.table not in connection.introspection.table_names(cursor, include_views=True):
                raise plan.no_table()
            described = connection.introspection.get_table_description(cursor, plan.table)
            constraints = connection.introspection.get_constraints(cursor, plan.table).values()
        self.columns = {info.name: self._column(info) for info in described}
        self.primary_key = next((tuple(found["columns"]) for found in constraints if found["primary_key"]), ())
        self.unique_keys = [tuple(found["columns"]) for found in constraints if found["unique"] or found["primary_key"]]
        self._rows = OneByOne(self, connection.ops.quote_name(plan.table))
        if connection.vendor == "mysql":
            require_rollback(plan.using, [plan.table])

    @property
    def method(self) -> str:
        return self._one_by_one("only PostgreSQL's tables are written in bulk")

    def write(self, rows: TableRows, read_ahead: Callable[[], None]) -> Outcomes:
        def attempt(positions: Sequence[int]) -> Outcomes:
            with transaction.atomic(self.plan.using):
                return {positions[at]: outcome for at, outcome in self._rows.write(rows.pick(positions)).items()}

        return isolate(range(len(rows)), attempt)

    def stored_name(self, column: str) -> str:
        if column in self.columns:
            return column
        return next((name for name in self.columns if name.lower() == column.lower()), column)

    def _column(self, info: Any) -> TableColumn:
        connection = connections[self.plan.using]
        kind = field_type(connection.introspection, info)
        python_type, automatic = TYPES.get(kind), kind.endswith("AutoField")
        # Django describes MySQL's bytes as text.
        if getattr(info, "data_type", "").endswith(("blob", "binary")):
            python_type = None
        exact, is_mysql = python_type is Decimal and info.precision, connection.vendor == "mysql"
        is_instant = is_mysql and info.data_type == "timestamp"
        checks = [_check_finite] if is_mysql and python_type is float else []
        return TableColumn(
            name=info.name,
            kind=python_type,
            null=bool(info.null_ok),
            required=not (info.null_ok or automatic or info.default is not None),
            automatic=automatic,
            has_default=info.default is not None,
            length=info.display_size if kind == "CharField" else None,
            digits=info.precision if exact else None,
            places=info.scale if exact else 0,
            second_places=info.scale if python_type in (datetime, time) and is_mysql else 6,
            zoned=is_instant,
            checks=[_check_not_zero] if automatic and not connection.features.allows_auto_pk_0 else checks,
            adapt=_in_sessions_zone if is_instant else json_unless_text if kind == "JSONField" else None,
        )


def require_rollback(using: str, names: Collection[str], schema: str | None = None) -> None:
    """For MySQL. The names may be those of views, or of no table at all."""
    with connections[using].cursor() as cursor:
        cursor.execute(WITHOUT_ROLLBACK, [schema, tuple(names if schema else tables_behind(names, using))])
        if found := cursor.fetchone():
            raise JobError(
                f"The table {found[0]} uses {found[1]}, which cannot undo a write. A bad record or a failure "
                f"would store rows twice. Convert it: ALTER TABLE {found[0]} ENGINE=InnoDB."
            )


def field_type(introspection: Any, info: Any) -> str:
    """Django's name for a column's type, or nothing."""
    try:
        kind: str = introspection.get_field_type(info.type_code, info)
    except KeyError:
        return ""
    # On MariaDB, Django calls any column JSON that has a check of its own.
    if kind == "JSONField" and getattr(info, "data_type", "json") not in ("json", "longtext"):
        kind = introspection.data_types_reverse.get(info.type_code, kind)
    return kind


def _in_sessions_zone(moment: datetime) -> Fragment:
    """MySQL reads the text for a TIMESTAMP as a time in its session's zone."""
    return Fragment("convert_tz(%s, '+00:00', @@time_zone)", [moment.astimezone(UTC).replace(tzinfo=None)], moment)


def _check_not_zero(field: str, values: list[Any], faults: Faults) -> None:
    for position, value in enumerate(values):
        if value == 0:
            faults.setdefault(position, bad_value(field, value, "the database would replace with a new id"))


def _check_finite(field: str, values: list[Any], faults: Faults) -> None:
    for position, value in enumerate(values):
        if isinstance(value, float) and not math.isfinite(value):
            faults.setdefault(position, bad_value(field, value, "its column cannot hold"))
