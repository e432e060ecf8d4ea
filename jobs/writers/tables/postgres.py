"""Writes to a PostgreSQL table: by COPY to insert, and from arrays to upsert or update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from django.db import IntegrityError, connections
from psycopg import errors, sql
from psycopg.pq import TransactionStatus

from jobs import backlog
from jobs.definition.errors import BadRecord, JobError
from jobs.writers.database_errors import isolate
from jobs.writers.faults import Faults
from jobs.writers.tables import wire
from jobs.writers.tables.catalog import look_up, quoted
from jobs.writers.tables.rows import Mode, Rows
from jobs.writers.tables.screen import PLACE, Screen, unnested
from jobs.writers.tables.target import NO_ROW, Plan, Target

ROWS_PER_BLOCK = 500
FEWEST_TO_CUT = 750
COPY_CUTS = (200, 500)
"""COPY stores nothing until it has 1,000 rows or 64 kB, or its input ends. A long one soon gets there by itself."""
LONG_COPY = 2_000

# setval outlives the rollback, which only lets go of the lock that keeps two partitions from moving it backwards.
ADVANCE_SEQUENCE = sql.SQL("""
SAVEPOINT sequence;
SELECT pg_advisory_xact_lock('pg_class'::regclass::int, {sequence}::regclass::int);
SELECT setval({sequence}, {highest}) FROM {sequence_table}
WHERE last_value < {highest} OR (last_value = {highest} AND NOT is_called);
ROLLBACK TO sequence; RELEASE sequence;
""")


class PostgresTable(Target):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        connections[plan.using].ensure_connection()
        with connections[plan.using].wrap_database_errors:
            catalog = look_up(self._connection, plan.table)
        if catalog is None:
            raise plan.no_table()
        wire.widen(self._connection)
        self.catalog = catalog
        self.columns = catalog.columns()
        self.primary_key = next((tuple(index.columns) for index in catalog.unique_indexes if index.is_primary), ())
        self.unique_keys = catalog.unique_keys()
        deferred = ", ".join(constraint.full_name for constraint in catalog.constraints if constraint.deferred)
        self._check_deferred = (
            deferred and f"SET CONSTRAINTS {deferred} IMMEDIATE; SET CONSTRAINTS {deferred} DEFERRED;"
        )
        self._refers_to_itself = any(constraint.parent == catalog.name for constraint in catalog.constraints)
        self._wary = False
        """Whether the last rows broke constraints, so that screening the next is cheaper than a write that fails."""

    @property
    def _connection(self) -> backlog.Connection:
        connection: backlog.Connection = connections[self.plan.using].connection
        return connection

    def write(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        def attempt(positions: Sequence[int]) -> Faults:
            faults = self._write_screened(rows.pick(positions), meanwhile)
            return {positions[position]: fault for position, fault in faults.items()}

        return isolate(range(len(rows)), attempt)

    def _write_screened(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        if not self._wary:
            try:
                with self._savepoint():
                    return self._store(rows, meanwhile)
            except IntegrityError:
                if self.catalog.rewrites_rows:
                    raise
                self._wary = True
        with self._savepoint():
            faults = self._screen(rows, meanwhile)
            kept = [position for position in range(len(rows)) if position not in faults]
            missing = self._store(rows.pick(kept), meanwhile) if kept else {}
        self._wary = bool(faults)
        return faults | {kept[position]: fault for position, fault in missing.items()}

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        """Like `atomic()`, at a fraction of its cost, and with deferred constraints checked at its end.

        To save a round trip, it is left for the chunk's own savepoint or commit to release.
        """
        with connections[self.plan.using].wrap_database_errors:
            backlog.postpone(self._connection, "SAVEPOINT rows")
            try:
                yield
                if self._check_deferred:
                    self._execute(self._check_deferred)
            except Exception:
                if self._connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                    self._execute("ROLLBACK TO rows; RELEASE rows")
                raise

    def _screen(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        screen = Screen(self.catalog, rows.values, inserting=self.plan.mode is Mode.INSERT)
        if not screen.tests:
            return {}
        suspects = wire.run(self._connection, screen.statement(), self._blocks(rows, screen.columns), meanwhile)
        return screen.faults(rows, suspects)

    def _store(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        names = list(rows.values)
        if self.plan.mode is Mode.UPDATE:
            return {position: rows.bad_key(self.key, position, NO_ROW) for position in self._unmatched(rows, meanwhile)}
        if not names:
            statement = f"INSERT INTO {self.catalog.name} SELECT FROM generate_series(1, {len(rows)})"
            taken = self._connection.execute(statement).rowcount
        elif self.plan.mode is Mode.INSERT and self.catalog.takes_copy:
            statement = f"COPY {self.catalog.name} ({_listed(names)}) FROM STDIN"
            pieces = self._pieces(rows, COPY_CUTS if len(rows) < LONG_COPY else ())
            blocks = [self._blocks(rows, names, _cut(piece, piece[::ROWS_PER_BLOCK])) for piece in pieces]
            taken = wire.copy(self._connection, statement, blocks, meanwhile)
        else:
            pieces = self._pieces(rows, [len(rows) // 8])
            taken = wire.insert(self._connection, self._insert(rows), self._blocks(rows, names, pieces), meanwhile)
        if self.plan.mode is Mode.INSERT and taken < len(rows):
            problem = f"The table {self.plan.table} did not take the row: one of its triggers or rules dropped it."
            raise BadRecord(problem, cause="Dropped by the table")
        if not self.plan.dry_run:
            self._advance_sequences(rows)
        return {}

    def _unmatched(self, rows: Rows, meanwhile: Callable[[], None]) -> list[int]:
        """Update, and return the positions that match no row.

        A statement changes a row once, so of keys that only the database calls equal, such as "a" and "A", some wait.
        """
        places = wire.run(self._connection, self._update(rows), self._blocks(rows, list(rows.values)), meanwhile)
        left = sorted(set(range(len(rows))).difference(place for (place,) in places))
        if left and places and rows.changes:
            return [left[position] for position in self._unmatched(rows.pick(left), meanwhile)]
        return left

    def _insert(self, rows: Rows) -> str:
        names = list(rows.values)
        statement = (
            f"INSERT INTO {self.catalog.name} ({_listed(names)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {_listed(names)} FROM ({unnested(self.catalog, names)}) given"
        )
        if self.plan.mode is Mode.INSERT or not rows.values.keys() >= set(self.key):
            return statement
        action = f"UPDATE SET {_paired(rows.changes, '', 'excluded.', ', ')}" if rows.changes else "NOTHING"
        return f"{statement} ON CONFLICT ({_listed(self.key)}) DO {action}"

    def _update(self, rows: Rows) -> str:
        given = f"({unnested(self.catalog, list(rows.values))}) given"
        match = _paired(self.key, "stored.", "given.", " AND ")
        if not rows.changes:
            return f"SELECT {PLACE} FROM {given} JOIN {self.catalog.name} stored ON {match}"
        changes = _paired(rows.changes, "", "given.", ", ")
        return f"UPDATE {self.catalog.name} stored SET {changes} FROM {given} WHERE {match} RETURNING {PLACE}"

    def _advance_sequences(self, rows: Rows) -> None:
        for name, values in rows.values.items():
            if sequence := self.catalog.attributes[name].sequence:
                statement = ADVANCE_SEQUENCE.format(
                    sequence=sequence, sequence_table=sql.SQL(sequence), highest=max(filter(None, values), default=0)
                )
                try:
                    self._execute(self._check_deferred + statement.as_string(self._connection))
                except errors.InsufficientPrivilege as error:
                    raise JobError(
                        f"The records give their own {name}, so the sequence {sequence} has to be moved past them. "
                        f"Grant SELECT and UPDATE on it, or leave {name} out."
                    ) from error

    def _pieces(self, rows: Rows, cuts: Sequence[int]) -> list[range]:
        """Cut small statements off the front, so that the server starts while the rest is turned into text.

        Rows that may refer to each other stay in one statement, since that is when a plain foreign key is checked.
        """
        stay_together = len(rows) < FEWEST_TO_CUT or self._refers_to_itself
        return _cut(range(len(rows)), [0] if stay_together else [0, *cuts])

    def _blocks(self, rows: Rows, names: Sequence[str], parts: Sequence[range] = ()) -> Iterator[wire.Block]:
        connection = self._connection
        for part in parts or [range(len(rows))]:
            yield [
                wire.texts(connection, rows.values[name][part.start : part.stop], rows.types[name]) for name in names
            ]

    def _execute(self, statement: str) -> None:
        backlog.execute(self._connection, statement)


def _cut(positions: range, starts: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([*starts, positions.stop])]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


def _paired(names: Sequence[str], left: str, right: str, separator: str) -> str:
    return separator.join(f"{left}{quoted(name)} = {right}{quoted(name)}" for name in names)
