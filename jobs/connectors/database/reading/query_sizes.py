"""Asks the database how large a query's rows are. A driver holds a whole result before any of it can be measured."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import psycopg
from django.db import connections

Sql = tuple[str, Sequence[Any]]

NARROW = 1024
"""A column that cannot hold more than this is not measured."""
TYPES = psycopg.postgres.types
TEXTS = {TYPES[name].oid for name in ("text", "varchar", "bpchar", "bytea")}
STORED_OR_UNPACKED = (
    "CASE WHEN pg_column_compression({0}) IS NULL THEN pg_column_size({0}) ELSE octet_length({0}::text) END"
)


class RowSizes:
    """Of one query, and of any other that has the same columns."""

    def __init__(self, query: Sql, using: str) -> None:
        self._query = query
        self._connection = connections[using]
        self._largest: int | None = None

    def count(self) -> int:
        """How many rows there are. The largest is found in the same pass."""
        count, largest = self._row(f"count(*), max({self.expression})", self._query)
        self._largest = int(largest or 0)
        return int(count)

    def largest(self) -> int:
        if self._largest is None and self.expression != "0":
            self.count()
        return self._largest or 0

    def total(self, query: Sql) -> int:
        return int(self._row(f"sum({self.expression})", query)[0] or 0)

    @cached_property
    def expression(self) -> str:
        """SQL for the bytes in a row."""
        if self._connection.vendor not in ("postgresql", "mysql"):
            return "0"
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM ({self._query[0]}\n) measured LIMIT 0", self._query[1])
            sizes = filter(None, map(self._size_of, cursor.description))
            return " + ".join(f"coalesce({size}, 0)" for size in sizes) or "0"

    def _size_of(self, column: Any) -> str:
        name = self._connection.ops.quote_name(column[0]).replace("%", "%%")
        if self._connection.vendor == "mysql":
            return "" if 0 <= column[3] <= NARROW else f"length({name})"
        widest = column.display_size if column.type_code in TEXTS else column.internal_size
        if column.type_code == TYPES["numeric"].oid or (widest and widest <= NARROW):
            return ""
        # Neither function has to fetch a value that is stored apart from its row.
        return f"octet_length({name})" if column.type_code in TEXTS else STORED_OR_UNPACKED.format(name)

    def _row(self, columns: str, query: Sql) -> Any:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT {columns} FROM ({query[0]}\n) measured", query[1])
            return cursor.fetchone()
