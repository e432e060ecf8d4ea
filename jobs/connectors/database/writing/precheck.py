"""Finds, in one query, the rows of a chunk that a PostgreSQL table's constraints would refuse."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.connectors.database.catalog import Catalog, quoted
from jobs.connectors.database.writing.clauses import PLACE, unnested
from jobs.connectors.database.writing.rows import TableRows
from jobs.db.errors import DUPLICATE, UNKNOWN
from jobs.definition.errors import BadRecord
from jobs.records.faults import Faults, broken_rule
from jobs.records.shapes import Names


@dataclass(frozen=True, slots=True)
class Test:
    columns: Names
    fails: str
    """SQL that is true for a row of `given` that breaks the constraint, whatever else is in the chunk."""
    fault: Callable[[TableRows, int], BadRecord]
    rivals: str = "NULL"
    """For a unique key, SQL for a number that rows share if they cannot both be stored."""
    terms: Sequence[str] = ()
    """What `given` has to compute for it."""


class ConstraintPrecheck:
    """Covers the plain checks, foreign keys and unique indexes whose columns are all given. Halving finds the rest."""

    def __init__(self, catalog: Catalog, given: Collection[str], *, inserting: bool) -> None:
        self.catalog = catalog
        plain = [found for found in catalog.constraints if found.is_plain]
        tests = [_check(found) for found in plain if found.kind == "c"]
        tests += [self._foreign_key(found) for found in plain if found.kind == "f" and found.parent_rows]
        if inserting:
            indexes = (index for index in catalog.unique_indexes if index.is_plain and index.rows)
            tests += [self._unique(number, index) for number, index in enumerate(indexes)]
        self.tests = [test for test in tests if test.columns and set(test.columns) <= set(given)]
        used = {column for test in self.tests for column in test.columns}
        self.columns = [column for column in given if column in used]

    def statement(self) -> str:
        terms = "".join(f", {term}" for test in self.tests for term in test.terms)
        results = ", ".join(
            f"{test.fails} AS fails{n}, {test.rivals} AS rivals{n}" for n, test in enumerate(self.tests)
        )
        suspect = " OR ".join(f"fails{n} OR rivals{n} IS NOT NULL" for n in range(len(self.tests)))
        return (
            f"WITH given AS (SELECT *{terms} FROM ({unnested(self.catalog, self.columns)}) typed) "
            f"SELECT * FROM (SELECT {PLACE}, {results} FROM given OFFSET 0) tested WHERE {suspect} ORDER BY 1"
        )

    def faults(self, rows: TableRows, suspects: Sequence[tuple[Any, ...]]) -> Faults:
        """Go through the statement's rows in order, so that only a row which will be stored takes its keys."""
        faults = {}
        taken: set[tuple[int, int]] = set()
        for position, *results in suspects:
            keys = {(number, rivals) for number, rivals in enumerate(results[1::2]) if rivals is not None}
            failed = [number for number, fails in enumerate(results[::2]) if fails] + [n for n, _ in keys & taken]
            if failed:
                faults[position] = self.tests[min(failed)].fault(rows, position)
            else:
                taken |= keys
        return faults

    def _foreign_key(self, constraint: Any) -> Test:
        columns = tuple(constraint.columns)
        pairs = zip(constraint.parent_columns, columns, strict=True)
        match = " AND ".join(f"parent.{quoted(theirs)} = given.{quoted(ours)}" for theirs, ours in pairs)
        fails = f"ROW({', '.join(map(quoted, columns))}) IS NOT NULL AND NOT {_exists(constraint.parent_rows, match)}"
        needed = columns
        if constraint.refers_to_itself:
            # A row may refer to another in its own chunk.
            needed += tuple(constraint.parent_columns)
            fails += f" AND NOT EXISTS (SELECT FROM given parent WHERE {match})"
        return Test(needed, fails, lambda rows, position: rows.bad_key(columns, position, UNKNOWN))

    def _unique(self, number: int, index: Any) -> Test:
        used = tuple(dict.fromkeys([*index.columns, *index.uses]))
        named = tuple(index.columns) if len(index.columns) == len(index.expressions) else used
        condition = index.condition or "true"
        # Outside a partial index, a row's key is null, and so clashes with none.
        terms = {f'"key {number}.{n}"': expression for n, expression in enumerate(index.expressions)}
        match = " AND ".join([condition, *(f"{expression} = given.{name}" for name, expression in terms.items())])
        key = ", ".join(terms)
        shared = f"ROW({key}) IS NOT NULL AND count(*) OVER (PARTITION BY {key}) > 1"
        return Test(
            used,
            _exists(index.rows, match),
            lambda rows, position: rows.bad_key(named, position, DUPLICATE),
            f"CASE WHEN {shared} THEN min({PLACE}) OVER (PARTITION BY {key}) END",
            [f"CASE WHEN {condition} THEN {expression} END AS {name}" for name, expression in terms.items()],
        )


def _check(constraint: Any) -> Test:
    columns = tuple(constraint.columns)

    def fault(rows: TableRows, position: int) -> BadRecord:
        return broken_rule(constraint.name, rows.fields.get(columns[0], columns[0]))

    return Test(columns, f"({constraint.condition}) IS FALSE", fault)


def _exists(table: str, match: str) -> str:
    # The offset keeps the planner to one index probe per row, where it might hash the whole table for each chunk.
    return f"EXISTS (SELECT FROM {table} parent WHERE {match} OFFSET 0)"
