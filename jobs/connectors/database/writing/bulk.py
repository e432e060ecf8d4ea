"""Writes a plain PostgreSQL table: by COPY to insert, and from arrays to upsert or update."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from django.db import connections

from jobs.connectors.database.catalog import Catalog
from jobs.connectors.database.writing import wire
from jobs.connectors.database.writing.clauses import PLACE, listed, on_conflict, paired, unnested
from jobs.connectors.database.writing.precheck import ConstraintPrecheck
from jobs.connectors.database.writing.rows import Mode, TableRows
from jobs.connectors.database.writing.target import NO_ROW, Target
from jobs.definition.errors import JobError
from jobs.records.faults import Faults

ROWS_PER_BLOCK = 500
FEWEST_TO_CUT = 750


@dataclass(slots=True)
class Bulk:
    target: Target
    catalog: Catalog

    @property
    def _connection(self) -> wire.Connection:
        connection: wire.Connection = connections[self.target.plan.using].connection
        return connection

    def precheck(self, rows: TableRows, read_ahead: Callable[[], None]) -> Faults:
        precheck = ConstraintPrecheck(self.catalog, rows.values, inserting=self.target.plan.mode is Mode.INSERT)
        if not precheck.tests:
            return {}
        suspects = wire.run(self._connection, precheck.statement(), self._blocks(rows, precheck.columns), read_ahead)
        return precheck.faults(rows, suspects)

    def write(self, rows: TableRows, read_ahead: Callable[[], None]) -> Faults:
        names, mode, key = list(rows.values), self.target.plan.mode, self.target.key
        if mode is Mode.UPDATE:
            return {position: rows.bad_key(key, position, NO_ROW) for position in self._unmatched(rows, read_ahead)}
        if mode is Mode.INSERT:
            statement = f"COPY {self.catalog.name} ({listed(names)}) FROM STDIN"
            every = range(len(rows))
            blocks = self._blocks(rows, names, _cut(every, every[::ROWS_PER_BLOCK]))
            taken = wire.copy(self._connection, statement, blocks, read_ahead)
        else:
            pieces = self._pieces(rows)
            taken = wire.insert(self._connection, self._upsert(rows), self._blocks(rows, names, pieces), read_ahead)
        if taken != len(rows) and (mode is Mode.INSERT or rows.changes):
            raise JobError(
                f"The table {self.target.plan.table} took {taken:,} of {len(rows):,} rows. "
                "It may have been given a trigger while the step ran. Restart, and the step looks at it afresh."
            )
        return {}

    def _unmatched(self, rows: TableRows, read_ahead: Callable[[], None]) -> list[int]:
        """Update, and return the positions that match no row.

        A statement changes a row once, so of keys that only the database calls equal, such as "a" and "A", some wait.
        """
        places = wire.run(self._connection, self._update(rows), self._blocks(rows, list(rows.values)), read_ahead)
        left = sorted(set(range(len(rows))).difference(place for (place,) in places))
        if left and places and rows.changes:
            return [left[position] for position in self._unmatched(rows.pick(left), read_ahead)]
        return left

    def _upsert(self, rows: TableRows) -> str:
        names, key = list(rows.values), self.target.key
        statement = (
            f"INSERT INTO {self.catalog.name} ({listed(names)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {listed(names)} FROM ({unnested(self.catalog, names)}) given"
        )
        return f"{statement} {on_conflict(key, rows.changes)}" if rows.values.keys() >= set(key) else statement

    def _update(self, rows: TableRows) -> str:
        given = f"({unnested(self.catalog, list(rows.values))}) given"
        match = paired(self.target.key, "stored.", "given.", " AND ")
        if not rows.changes:
            return f"SELECT {PLACE} FROM {given} JOIN {self.catalog.name} stored ON {match}"
        changes = paired(rows.changes, "", "given.", ", ")
        return f"UPDATE {self.catalog.name} stored SET {changes} FROM {given} WHERE {match} RETURNING {PLACE}"

    def _pieces(self, rows: TableRows) -> list[range]:
        """Cut a small statement off the front, so that the server starts while the rest is turned into text.

        Rows that may refer to each other stay in one statement, since that is when a plain foreign key is checked.
        """
        stay_together = len(rows) < FEWEST_TO_CUT or any(each.refers_to_itself for each in self.catalog.constraints)
        return _cut(range(len(rows)), [0] if stay_together else [0, len(rows) // 8])

    def _blocks(self, rows: TableRows, names: Sequence[str], parts: Sequence[range] = ()) -> Iterator[wire.Block]:
        connection = self._connection
        for part in parts or [range(len(rows))]:
            yield [
                wire.texts(connection, rows.values[name][part.start : part.stop], rows.types[name]) for name in names
            ]


def _cut(positions: range, starts: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([*starts, positions.stop])]
