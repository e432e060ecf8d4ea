"""Writes to a database other than PostgreSQL, in plain SQL."""

from collections.abc import Callable, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from django.db import connections, transaction

from jobs.writers.database_errors import isolate
from jobs.writers.faults import Faults
from jobs.writers.tables.columns import TYPES, Column
from jobs.writers.tables.rows import Mode, Rows
from jobs.writers.tables.target import NO_ROW, Plan, Target


class PortableTable(Target):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        connection = connections[plan.using]
        self._quote = connection.ops.quote_name
        with connection.cursor() as cursor:
            if plan.table not in connection.introspection.table_names(cursor, include_views=True):
                raise plan.no_table()
            described = connection.introspection.get_table_description(cursor, plan.table)
            constraints = connection.introspection.get_constraints(cursor, plan.table).values()
        self.columns = {info.name: self._column(info) for info in described}
        self.primary_key = next((tuple(found["columns"]) for found in constraints if found["primary_key"]), ())
        self.unique_keys = [tuple(found["columns"]) for found in constraints if found["unique"] or found["primary_key"]]

    def write(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        def attempt(positions: Sequence[int]) -> Faults:
            with transaction.atomic(self.plan.using), connections[self.plan.using].cursor() as cursor:
                missing = positions if self.plan.mode is Mode.INSERT else self._update(cursor, rows, positions)
                if self.plan.mode is Mode.UPDATE:
                    return {position: rows.bad_key(self.key, position, NO_ROW) for position in missing}
                self._insert(cursor, rows.pick(missing))
                return {}

        return isolate(range(len(rows)), attempt)

    def _insert(self, cursor: Any, rows: Rows) -> None:
        names, marks = ", ".join(map(self._name, rows.values)), ", ".join(["%s"] * len(rows.values))
        statement = f"INSERT INTO {self._name(self.plan.table)} ({names}) VALUES ({marks})"
        cursor.executemany(statement, list(zip(*rows.values.values(), strict=True)) or [()] * len(rows))

    def _update(self, cursor: Any, rows: Rows, positions: Sequence[int]) -> Sequence[int]:
        """Update by key, and return the rows that are not there.

        MySQL's own upsert would match on any unique column, and so overwrite a row that has another key.
        """
        key = self.key
        if not rows.values.keys() >= set(key):
            return positions
        changes = rows.changes or key
        statement = (
            f"UPDATE {self._name(self.plan.table)} SET {', '.join(f'{self._name(name)} = %s' for name in changes)} "
            f"WHERE {' AND '.join(f'{self._name(name)} = %s' for name in key)}"
        )
        missing = []
        for position in positions:
            cursor.execute(statement, [rows.values[name][position] for name in changes + key])
            if not cursor.rowcount:
                missing.append(position)
        return missing

    def _name(self, name: str) -> str:
        return self._quote(name).replace("%", "%%")

    def _column(self, info: Any) -> Column:
        connection = connections[self.plan.using]
        try:
            kind = connection.introspection.get_field_type(info.type_code, info)
        except KeyError:
            kind = ""
        if kind == "JSONField":
            # On MariaDB, Django calls any column JSON that has a check of its own.
            kind = connection.introspection.data_types_reverse.get(info.type_code, kind)
        python_type, automatic = TYPES.get(kind), kind.endswith("AutoField")
        # Django describes MySQL's bytes as text.
        if getattr(info, "data_type", "").endswith(("blob", "binary")):
            python_type = None
        exact = python_type is Decimal and info.precision
        return Column(
            name=info.name,
            kind=python_type,
            null=bool(info.null_ok),
            required=not (info.null_ok or automatic or info.default is not None),
            automatic=automatic,
            has_default=info.default is not None,
            length=info.display_size if kind == "CharField" else None,
            digits=info.precision if exact else None,
            places=info.scale if exact else 0,
            second_places=info.scale if python_type in (datetime, time) and connection.vendor == "mysql" else 6,
            zoned=False,
        )
