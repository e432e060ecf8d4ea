"""Writes a PostgreSQL table a row at a time, where triggers, rules or row security may change what is stored."""

import json
from dataclasses import dataclass

from django.db import connections

from jobs.connectors.database.catalog import Catalog, quoted
from jobs.connectors.database.writing import wire
from jobs.connectors.database.writing.clauses import PLACE, listed, on_conflict, unnested
from jobs.connectors.database.writing.one_by_one import OneByOne, statement_of, value_of
from jobs.connectors.database.writing.rows import TableRows
from jobs.db.transactions import ClientCursor
from jobs.records.faults import Outcomes
from jobs.records.writer import Filtered

# The server goes through the rows itself, which is five times quicker than to send it each statement.
LOOP = """
#variable_conflict use_column
DECLARE "given row" record; "uncounted rows" int[] := '{{}}';
BEGIN
    FOR "given row" IN {rows} LOOP
        {statement};
        IF NOT FOUND THEN "uncounted rows" := "uncounted rows" || "given row".{place}; END IF;
    END LOOP;
    PERFORM set_config('batchadmin.uncounted', to_json("uncounted rows")::text, true);
END
"""
RUN_LOOP = "DO %s; SELECT current_setting('batchadmin.uncounted')"


@dataclass
class PostgresOneByOne(OneByOne):
    catalog: Catalog

    def _upsert(self, rows: TableRows) -> Outcomes:
        if not self.catalog.takes_on_conflict(self.target.key):
            return self._update_or_insert(rows)
        uncounted = self._uncounted(f"{self._insertion(rows)} {on_conflict(self.target.key, rows.changes)}", rows)
        return {position: Filtered() for position in self._differing(rows, uncounted)}

    def _update_or_insert(self, rows: TableRows) -> Outcomes:
        outcomes: Outcomes = {}
        for position in range(len(rows)):
            row = rows.pick([position])
            outcome = self._update(row).get(0)
            if outcome and not isinstance(outcome, Filtered):
                outcome = self._insert(row).get(0)
            if outcome:
                outcomes[position] = outcome
        return outcomes

    def _explain(self, rows: TableRows, uncounted: list[int]) -> Outcomes:
        """A trigger may drop an update because the row has these values already, or for reasons of its own."""
        differing = self._differing(rows, uncounted)
        missing = self._not_found(rows, differing, self._matching(self.target.key))
        return {position: Filtered() for position in differing} | super()._explain(rows, missing)

    def _differing(self, rows: TableRows, positions: list[int]) -> list[int]:
        """Values are compared as JSON, since not every type has an equality."""
        types = {name: self.catalog.attributes[name].sql_type for name in rows.changes}
        unpadded = {name: "text" if sql_type == "bpchar" else sql_type for name, sql_type in types.items()}
        same = (
            f"to_jsonb({quoted(name)}::{sql_type}) IS NOT DISTINCT FROM to_jsonb(({value_of(name)})::{sql_type})"
            for name, sql_type in unpadded.items()
        )
        return self._not_found(rows, positions, " AND ".join([self._matching(self.target.key), *same]))

    def _not_found(self, rows: TableRows, positions: list[int], condition: str) -> list[int]:
        found = self._uncounted(self._search(condition), rows.pick(positions)) if positions else []
        return [positions[position] for position in found]

    def _insertion(self, rows: TableRows) -> str:
        if not rows.values:
            return f"INSERT INTO {self.table} DEFAULT VALUES"
        names, values = listed(list(rows.values)), ", ".join(map(value_of, rows.values))
        return f"INSERT INTO {self.table} ({names}) OVERRIDING SYSTEM VALUE VALUES ({values})"

    def _quoted(self, name: str) -> str:
        return quoted(name)

    def _uncounted(self, text: str, rows: TableRows, *, joined: bool = False) -> list[int]:
        statement = statement_of(text)
        if rows.with_sql or not statement.names:
            return super()._uncounted(text, rows)
        names = list(dict.fromkeys(statement.names))
        connection = connections[self.target.plan.using].connection
        arrays = [wire.array_literal(connection, rows.values[name], rows.types[name]) for name in names]
        body = statement.filled(f'"given row".{quoted(name)}' for name in statement.names)
        if body.startswith("SELECT"):
            body = "PERFORM" + body.removeprefix("SELECT")
        loop = LOOP.format(rows=unnested(self.catalog, names, arrays), statement=body, place=PLACE)
        # DO takes no parameters, so the project's cursors would not do if they bind on the server.
        with ClientCursor(connection) as cursor:
            cursor.execute(RUN_LOOP, [loop]).nextset()
            uncounted: list[int] = json.loads(cursor.fetchall()[0][0])
        return uncounted
