"""Writes to a PostgreSQL table: in bulk where that is known to give what a statement for each row would."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import groupby
from typing import Any

from django.db import IntegrityError, connections
from psycopg import errors, sql
from psycopg.pq import TransactionStatus

from jobs.connectors.database.catalog import LONGEST_NAME, look_up
from jobs.connectors.database.writing import wire
from jobs.connectors.database.writing.bulk import Bulk
from jobs.connectors.database.writing.halving import isolate
from jobs.connectors.database.writing.postgres_one_by_one import PostgresOneByOne
from jobs.connectors.database.writing.rows import Mode, TableRows
from jobs.connectors.database.writing.target import Plan, Target
from jobs.db.transactions import run_by_next_statement
from jobs.definition.errors import JobError
from jobs.records.faults import Outcomes

IN_BULK = {
    Mode.INSERT: "by COPY",
    Mode.UPSERT: "by an upsert for each chunk",
    Mode.UPDATE: "by an UPDATE for each chunk",
}
ROWS_JUDGED_TOGETHER = 20
"""By a constraint trigger, which may check a whole journal entry, say."""

# setval outlives the rollback, which only lets go of the lock that keeps two partitions from moving it backwards.
ADVANCE_SEQUENCE = sql.SQL("""
SAVEPOINT sequence;
SELECT pg_advisory_xact_lock('pg_class'::regclass::int, {sequence}::regclass::int);
SELECT setval({sequence}, {highest}) FROM {sequence_table}, pg_sequence
WHERE seqrelid = {sequence}::regclass AND seqincrement > 0 AND {highest} <= seqmax
AND (last_value < {highest} OR (last_value = {highest} AND NOT is_called));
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
        self.is_plain = not catalog.why_not_plain
        self.columns = catalog.columns()
        self.primary_key = next((tuple(index.columns) for index in catalog.unique_indexes if index.is_primary), ())
        self.unique_keys = catalog.unique_keys()
        self.largest_group = int(any(each.refers_to_itself for each in catalog.constraints))
        if any(each.kind == "t" for each in catalog.constraints):
            self.largest_group = ROWS_JUDGED_TOGETHER
        deferred = ", ".join(constraint.full_name for constraint in catalog.constraints if constraint.deferrable)
        self._check_deferred = (
            deferred and f"SET CONSTRAINTS {deferred} IMMEDIATE; SET CONSTRAINTS {deferred} DEFERRED;"
        )
        self._bulk = Bulk(self, catalog)
        self._rows = PostgresOneByOne(self, catalog.name, catalog)
        self._reason = ""
        """Why some rows so far were not written in bulk."""
        self._wary = False
        """Whether the last rows broke constraints, so that screening the next is cheaper than a write that fails."""

    @property
    def _connection(self) -> wire.Connection:
        connection: wire.Connection = connections[self.plan.using].connection
        return connection

    @property
    def method(self) -> str:
        if reason := self._table_reason() or self._reason:
            return self._one_by_one(reason)
        return f"{self.plan.table} is written {IN_BULK[self.plan.mode]}, because it and its fields are plain."

    def stored_name(self, column: str) -> str:
        return column.encode()[:LONGEST_NAME].decode(errors="ignore")

    def write(self, rows: TableRows, read_ahead: Callable[[], None]) -> Outcomes:
        reason = self._table_reason() or self._rows_reason(rows)
        self._reason = self._reason or reason

        def attempt(positions: Sequence[int]) -> Outcomes:
            some = rows.pick(positions)
            outcomes = self._write_one_by_one(some) if reason else self._write_in_bulk(some, read_ahead)
            return {positions[position]: outcome for position, outcome in outcomes.items()}

        return isolate(range(len(rows)), attempt, self.largest_group)

    def write_all(self, groups: Sequence[TableRows], read_ahead: Callable[[], None]) -> Outcomes:
        """Rows that a trigger judges together may have different columns, as a debit and its credit may."""
        if self.largest_group < ROWS_JUDGED_TOGETHER or len(groups) < 2:
            return super().write_all(groups, read_ahead)
        places = [(number, position) for number, rows in enumerate(groups) for position in range(len(rows))]

        def attempt(positions: Sequence[int]) -> Outcomes:
            outcomes: Outcomes = {}
            with self._savepoint():
                for number, alike in groupby(positions, lambda position: places[position][0]):
                    own = list(alike)
                    some = groups[number].pick([places[position][1] for position in own])
                    found = self._rows.write(some)
                    self._advance_sequences(some.without(found), checking=False)
                    outcomes |= {own[position]: outcome for position, outcome in found.items()}
            return outcomes

        outcomes: Outcomes = {}
        for place, outcome in isolate(range(len(places)), attempt, self.largest_group).items():
            number, position = places[place]
            outcomes |= groups[number].by_index({position: outcome})
        return outcomes

    def _table_reason(self) -> str:
        if self.is_plain and self.plan.mode is Mode.UPSERT and not self.catalog.takes_on_conflict(self.key):
            return "its key is deferrable"
        return self.catalog.why_not_plain or ""

    def _rows_reason(self, rows: TableRows) -> str:
        if rows.with_sql:
            return f"the field {rows.fields.get(rows.with_sql[0], rows.with_sql[0])} needs Django's own SQL"
        if not rows.values:
            return "the records give no column"
        if self.plan.mode is Mode.UPDATE:
            # One UPDATE takes its rows in any order, and one of them may free a value that a later one takes.
            unique = {name for index in self.catalog.unique_indexes for name in (*index.columns, *index.uses)}
            if changed := sorted(unique.intersection(rows.changes)):
                return f"it changes {changed[0]}, which is unique"
        return ""

    def _write_one_by_one(self, rows: TableRows) -> Outcomes:
        with self._savepoint():
            outcomes = self._rows.write(rows)
            self._advance_sequences(rows.without(outcomes))
        return outcomes

    def _write_in_bulk(self, rows: TableRows, read_ahead: Callable[[], None]) -> Outcomes:
        if not self._wary:
            with suppress(IntegrityError), self._savepoint():
                return self._store(rows, read_ahead)
        self._wary = True
        with self._savepoint():
            faults = self._bulk.precheck(rows, read_ahead)
            kept = [position for position in range(len(rows)) if position not in faults]
            missing = self._store(rows.pick(kept), read_ahead) if kept else {}
        self._wary = bool(faults)
        return {**faults, **{kept[position]: fault for position, fault in missing.items()}}

    def _store(self, rows: TableRows, read_ahead: Callable[[], None]) -> Outcomes:
        missing = self._bulk.write(rows, read_ahead)
        self._advance_sequences(rows)
        return dict(missing)

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        """Like `atomic()`, at a fraction of its cost, and with deferred constraints checked at its end."""
        with connections[self.plan.using].wrap_database_errors:
            run_by_next_statement(self._connection, "SAVEPOINT rows")
            try:
                yield
                self._execute(f"{self._check_deferred} RELEASE rows")
            except Exception:
                if self._connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                    self._execute("ROLLBACK TO rows; RELEASE rows")
                raise

    def _advance_sequences(self, rows: TableRows, *, checking: bool = True) -> None:
        """With `checking`, deferred constraints go first, so that a refused row does not move a sequence."""
        if self.plan.dry_run or self.plan.mode is Mode.UPDATE:
            return
        for name, values in rows.values.items():
            if (sequence := self.catalog.attributes[name].sequence) and (ids := _whole_numbers(values)):
                statement = ADVANCE_SEQUENCE.format(
                    sequence=sequence, sequence_table=sql.SQL(sequence), highest=max(ids)
                )
                try:
                    self._execute(self._check_deferred * checking + statement.as_string(self._connection))
                except errors.InsufficientPrivilege as error:
                    raise JobError(
                        f"The records give their own {name}, so the sequence {sequence} has to be moved past them. "
                        f"Grant SELECT and UPDATE on it, or leave {name} out."
                    ) from error

    def _execute(self, statement: str) -> None:
        self._connection.execute(statement, prepare=False)


def _whole_numbers(values: list[Any]) -> list[int]:
    """A column of another type may take its default from a sequence too."""
    if set(map(type, values)) == {int}:
        return values
    return [int(value) for value in values if isinstance(value, int | Decimal)]
