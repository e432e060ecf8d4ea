"""What SqlReader learns about its query: its columns, where they come from, and how its rows can be locked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

from django.db import NotSupportedError, ProgrammingError, connections, transaction

from jobs.connectors.database.statements import Statement, bare_name, dialect_of
from jobs.connectors.database.views import tables_behind
from jobs.connectors.database.writing.portable import field_type
from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import Update

if TYPE_CHECKING:
    from jobs.connectors.database.reading.sql_outline import Outline

INDEXED_STEPS = {"Limit", "Index Scan", "Index Only Scan", "Nested Loop", "Memoize"}
GENERATED_FROM = """
    SELECT pg_get_expr(adbin, adrelid)
    FROM pg_attrdef
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = %s AND adnum = %s AND attgenerated <> ''
"""
UNIQUE_KEYS = """
    SELECT indrelid, indrelid::regclass::text, array_agg(attnum), array_agg(quote_ident(attname))
    FROM pg_index
    JOIN pg_class ON pg_class.oid = indrelid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
    WHERE lower(relname) = %s AND indisunique AND indexprs IS NULL AND indpred IS NULL
    GROUP BY indrelid, indexrelid
"""


@dataclass(frozen=True, slots=True)
class KeyLock:
    """Locks the row of a table that some columns of the query's result identify."""

    places: tuple[int, ...]
    subquery: str
    """Refers to the result as `page`."""


class Subquery:
    """The job's query, as the database understands it."""

    def __init__(self, statement: Statement, params: Sequence[Any], using: str) -> None:
        self.from_clause = f"FROM ({statement.text}\n) given"
        self._statement = statement
        self._params = params
        self._using = using
        self.vendor = connections[using].vendor
        with connections[using].cursor() as cursor:
            cursor.execute(f"SELECT * {self.from_clause} LIMIT 0", params)
            self.names: list[str] = [column[0] for column in cursor.description]
            self.types: list[Any] = [column[1] for column in cursor.description]
            self.quoted = [self._quote(name).replace("%", "%%") for name in self.names]
            self._origins = []
            if self.vendor == "postgresql":
                result = cursor.pgresult
                self._origins = [(result.ftable(place), result.ftablecol(place)) for place in range(result.nfields)]

    @cached_property
    def _outline(self) -> "Outline":
        return self._outline_of(self._statement.numbered)

    @cached_property
    def _behind_views(self) -> set[str]:
        """The tables that it reads, through views too."""
        if self.vendor == "mysql":
            return {name.lower() for name in tables_behind(self._outline.tables, self._using)}
        return self._outline.tables | {step.get("Relation Name", "").lower() for step in self._plan()}

    def follows_index(self, order: str) -> bool:
        """Whether a page in this order costs no more than its own rows, wherever it starts."""
        rest = f"ORDER BY {order} LIMIT 1000"
        if self.vendor != "mysql":
            steps = {step["Node Type"] for step in self._plan(rest=rest)}
            return bool(steps) and steps <= INDEXED_STEPS
        plan = self._query(f"EXPLAIN FORMAT=TRADITIONAL SELECT * {self.from_clause} {rest}", self._params)
        return all(step[1] == "SIMPLE" and "filesort" not in (step[-1] or "") for step in plan)

    def reads(self, update: Update) -> bool:
        return update.using == self._using and bool(update.table) and bare_name(update.table) in self._behind_views

    def made_from(self, place: int) -> set[str]:
        """The names, in lower case, of the columns from which a column of the result may be computed."""
        names = self._outline.made_from(self.names[place])
        if self.vendor == "postgresql":
            planned = next(self._plan(self.quoted[place])).get("Output", [])
            generated = [text for (text,) in self._query(GENERATED_FROM, self._origins[place])]
            names = names.union(*(self._outline_of(f"SELECT {text}").columns for text in planned + generated))
        return names

    def json_places(self) -> list[int]:
        """For MariaDB, which sends JSON as any other text: the columns that are a table's JSON column."""
        introspection = connections[self._using].introspection
        with connections[self._using].cursor() as cursor:
            tables = [name for name in introspection.table_names(cursor) if name.lower() in self._behind_views]
            described = [info for name in tables for info in introspection.get_table_description(cursor, name)]
        names = {info.name.lower() for info in described if field_type(introspection, info) == "JSONField"}
        return [place for place, name in enumerate(self.names) if self._outline.copied_from(name) in names]

    def lock_clause(self, updates: Sequence[Update]) -> str:
        """Empty where the database refuses one, as for grouping or an outer join, or would silently lock too little."""
        tables, on_postgresql = {bare_name(update.table) for update in updates}, self.vendor == "postgresql"
        if not self._outline.locks_reach(tables, through_subqueries=on_postgresql):
            return ""
        if not on_postgresql and not tables <= self._outline.tables:
            return ""
        no_key = connections[self._using].features.has_select_for_no_key_update
        clause = "FOR NO KEY UPDATE" if no_key else "FOR UPDATE"
        try:
            with transaction.atomic(self._using):
                self._query(f"SELECT * {self.from_clause} LIMIT 0 {clause}", self._params)
        except (NotSupportedError, ProgrammingError):
            return ""
        return clause

    def key_locks(self, update: Update) -> list[KeyLock]:
        """For a query that takes no lock clause. It needs none if it leaves out every column that is updated."""
        locks = list(self._key_locks(bare_name(update.table))) if self.vendor == "postgresql" else []
        through_view = bare_name(update.table) not in self._outline.tables
        named = any(column.lower() in self._outline.columns for column in update.columns)
        if not locks and (named or through_view or self._outline.has_every_column):
            cure = (
                "Add its primary key to the columns" if self.vendor == "postgresql" else "Read it in the outermost FROM"
            )
            raise DefinitionError(
                f"The step updates {update.table}, but its query cannot lock the rows that it reads there, so someone "
                f"else's edit could be overwritten. {cure}, or store the query's result in an earlier step."
            )
        return locks

    def _key_locks(self, table: str) -> Iterator[KeyLock]:
        for oid, name, numbers, columns in self._query(UNIQUE_KEYS, [table]):
            selected = ([at for at, origin in enumerate(self._origins) if origin == (oid, each)] for each in numbers)
            for places in product(*selected):
                own = ", ".join(f"own.{column}" for column in columns)
                given = ", ".join(f"page.{self.quoted[place]}" for place in places)
                start = f"SELECT 1 FROM {name} own WHERE ({own})".replace("%", "%%")
                yield KeyLock(places, f"({start} = ({given}) FOR NO KEY UPDATE)")

    def _plan(self, columns: str = "*", rest: str = "") -> Iterator[dict[str, Any]]:
        """The steps of PostgreSQL's plan, which sees through views. There are none on other databases."""
        query = f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) SELECT {columns} {self.from_clause} {rest}"
        waiting = [self._query(query, self._params)[0][0][0]["Plan"]] if self.vendor == "postgresql" else []
        while waiting:
            yield (step := waiting.pop())
            waiting += step.get("Plans", [])

    def _outline_of(self, sql: str) -> "Outline":
        from jobs.connectors.database.reading.sql_outline import Outline

        return Outline(sql, dialect_of(self._using))

    def _quote(self, name: str) -> str:
        quote = "`" if self.vendor == "mysql" else '"'
        return quote + name.replace(quote, quote * 2) + quote

    def _query(self, sql: str, params: Sequence[Any]) -> list[Any]:
        with connections[self._using].cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())
