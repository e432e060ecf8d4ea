"""The key of an SqlReader's query, and the conditions that find rows by it."""

from collections.abc import Sequence
from typing import Any

import psycopg

from jobs.connectors.database.reading.query_keys import Key
from jobs.connectors.database.reading.query_values import MYSQL_DATES
from jobs.connectors.database.reading.sql_query import Subquery
from jobs.definition.errors import DefinitionError
from jobs.records.shapes import listed

Condition = tuple[str, list[Any]]

NUMBERS, TIMES = ("int2", "int4", "int8", "numeric"), ("date", "time", "timestamp", "timestamptz")
EXACT_IN_PYTHON = {
    psycopg.postgres.types[name].oid
    for name in (*NUMBERS, *TIMES, "bool", "text", "varchar", "bpchar", "bytea", "uuid")
}
"""A key of any other type is kept as the text that PostgreSQL gives for it, which it reads back exactly."""

# MySQL's type codes. Only its numbers are known to sort as they compare; text, dates, ENUM and BIT may not.
MYSQL_NUMBERS = {1, 2, 3, 8, 9, 13, 246}
MYSQL_BIT = 16
MYSQL_FOUND_BY_EQUALITY = {*MYSQL_NUMBERS, *MYSQL_DATES, 11, MYSQL_BIT, 252, 253, 254}


class SqlKey:
    def __init__(self, key: Sequence[str], given: Subquery, *, nulls_large: bool) -> None:
        names = [name.removeprefix("-") for name in key]
        if missing := [name for name in names if name not in given.names]:
            raise DefinitionError(f"The key {missing[0]} is not among the query's columns: {listed(given.names)}.")
        self.sources = list(map(given.names.index, names))
        self._columns = [given.quoted[place] for place in self.sources]
        self._descending = [name.startswith("-") for name in key]
        self._nulls_large = nulls_large
        self._mysql_types = [given.types[place] if given.vendor == "mysql" else None for place in self.sources]
        self.is_comparable = given.vendor == "postgresql" or set(self._mysql_types) <= MYSQL_NUMBERS
        """Whether `>` is known to agree with its order."""
        self.finds_rows = set(self._mysql_types) <= {None, *MYSQL_FOUND_BY_EQUALITY}
        """Whether `=` is known to find the rows that a value came from."""
        inexact = [at for at in self.sources if given.vendor == "postgresql" and given.types[at] not in EXACT_IN_PYTHON]
        self.texts = [f"{given.quoted[place]}::text" for place in inexact]
        """To be selected after the query's own columns."""
        self._places = [len(given.names) + inexact.index(at) if at in inexact else at for at in self.sources]

    def of(self, row: Sequence[Any]) -> Key:
        return [row[place] for place in self._places]

    def order(self, *, backwards: bool = False) -> str:
        directions = ("DESC" if descending != backwards else "ASC" for descending in self._descending)
        return ", ".join(map(" ".join, zip(self._columns, directions, strict=True)))

    def between(self, after: Key | None, last: Key) -> Condition:
        found = _joined("OR", [self._beyond(last, backwards=True), self._at(last)])
        if after:
            found = _joined("AND", [found, self._beyond(after, backwards=False)])
        if after and after[0] is not None and last[0] is not None:
            # It follows from the rest, but only a plain range lets an index scan start in the middle.
            ends = [last[0], after[0]] if self._descending[0] else [after[0], last[0]]
            found = _joined("AND", [found, (f"{self._columns[0]} BETWEEN %s AND %s", ends)])
        return found

    def among(self, keys: Sequence[Key]) -> Condition:
        each = list(map(self._at, keys))
        plain = f"({self._columns[0]} = %s)"
        values = [values[0] for text, values in each if text == plain]
        in_list = f"{self._columns[0]} IN ({', '.join(['%s'] * len(values))})" if values else ""
        return _joined("OR", [(in_list, values), *(other for other in each if other[0] != plain)])

    def _at(self, key: Key) -> Condition:
        """The rows whose key starts with these values."""
        return _joined("AND", list(map(_equals, self._columns, self._mysql_types, key)))

    def _beyond(self, key: Key, *, backwards: bool) -> Condition:
        steps = []
        for place, (column, value) in enumerate(zip(self._columns, key, strict=True)):
            upwards = self._descending[place] == backwards
            nulls_beyond = self._nulls_large == upwards
            step: Condition = ("1 = 0" if nulls_beyond else f"{column} IS NOT NULL", [])
            if value is not None:
                step = (f"{column} {'>' if upwards else '<'} %s" + nulls_beyond * f" OR {column} IS NULL", [value])
            steps.append(_joined("AND", [self._at(key[:place]), step]))
        return _joined("OR", steps)


def _equals(column: str, mysql_type: int | None, value: Any) -> Condition:
    if value is None:
        return f"{column} IS NULL", []
    if mysql_type in MYSQL_DATES and isinstance(value, str):
        return f"CAST({column} AS CHAR) = %s", [value]
    return f"{column} = %s", [int.from_bytes(value) if mysql_type == MYSQL_BIT else value]


def _joined(operator: str, conditions: Sequence[Condition]) -> Condition:
    text = f" {operator} ".join(f"({sql})" for sql, _ in conditions if sql)
    return text, [value for _, values in conditions for value in values]
