"""What SqlReader learns about its query: its columns, where they come from, and how its rows can be locked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from django.db import NotSupportedError, ProgrammingError, connections, transaction

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import Update
from jobs.writers.statements import TOKEN

# Not a type, an alias, a table or a function.
COLUMN = re.compile(r"(?<!::)(?<!\bas )\b\w+\b(?![.(])")
EVERY_COLUMN = re.compile(r"(?:select|distinct|[,.]) ?\*|\btable\b")
WITH = re.compile(r"\bwith\b(?! time zone| ordinality)")
ITEM_MARKS = re.compile(r"[(),]|\bselect\b|(?<!distinct )\bfrom\b")
DERIVED_TABLE = re.compile(r"(?:\bfrom|\bjoin) ?\( ?select\b")
ALIASED = re.compile(r"(.*[^\s.])(?: |(?<=\)))(\w+)")
GENERATED_FROM = """
    SELECT pg_get_expr(adbin, adrelid)
    FROM pg_attrdef
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = %s AND adnum = %s AND attgenerated <> ''
"""
VIEWS = "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = database()"
UNIQUE_KEYS = """
    SELECT indrelid, indrelid::regclass::text, array_agg(attnum), array_agg(quote_ident(attname))
    FROM pg_index
    JOIN pg_class ON pg_class.oid = indrelid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
    WHERE relname = %s AND indisunique AND indexprs IS NULL AND indpred IS NULL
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

    def __init__(self, text: str, params: Sequence[Any], using: str) -> None:
        self.from_clause = f"FROM ({text}\n) given"
        self._params = params
        self._using = using
        self._on_postgresql = connections[using].vendor == "postgresql"
        self._outline = _outline(text)
        with connections[using].cursor() as cursor:
            cursor.execute(f"SELECT * {self.from_clause} LIMIT 0", params)
            self.names: list[str] = [column[0] for column in cursor.description]
            self.quoted = [connections[using].ops.quote_name(name).replace("%", "%%") for name in self.names]
            self._origins = []
            if self._on_postgresql:
                result = cursor.pgresult
                self._origins = [(result.ftable(place), result.ftablecol(place)) for place in range(result.nfields)]

    def plan(self, columns: str = "*", rest: str = "") -> str:
        """PostgreSQL's plan, which sees through views. Empty on other databases."""
        if not self._on_postgresql:
            return ""
        lines = self._query(f"EXPLAIN (VERBOSE, COSTS OFF) SELECT {columns} {self.from_clause} {rest}", self._params)
        return "\n".join(line for (line,) in lines)

    def reads(self, update: Update) -> bool:
        if update.using != self._using or not update.table:
            return False
        scanned = re.findall(r" on \w+\.(\w+)", _outline(self.plan()))
        return _has_word(self._outline, _table(update)) or _table(update).lower() in scanned or self._in_view(update)

    def made_from(self, place: int) -> set[str]:
        """The names, in lower case, of the columns from which a column of the result may be computed."""
        aliased = [found.groups() for item in _selected(self._outline) if (found := ALIASED.fullmatch(item))]
        names = {self.names[place].lower()}
        while more := {name for text, alias in aliased if alias in names for name in COLUMN.findall(text)} - names:
            names |= more
        if self._on_postgresql:
            planned = re.findall("Output: (.*)", self.plan(self.quoted[place]))[:1]
            generated = [text for (text,) in self._query(GENERATED_FROM, self._origins[place])]
            names.update(COLUMN.findall(_outline(", ".join(planned + generated))))
        return names

    def lock_clause(self, updates: Sequence[Update]) -> str:
        """Empty where the database refuses one, as for grouping or an outer join, or would silently lock too little."""
        subqueries = " ".join(item for item in _selected(self._outline) if _has_word(item, "select"))
        if WITH.search(self._outline) or any(_has_word(subqueries, _table(update)) for update in updates):
            return ""
        if not self._on_postgresql and (DERIVED_TABLE.search(self._outline) or any(map(self._in_view, updates))):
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
        locks = list(self._key_locks(_table(update))) if self._on_postgresql else []
        through_view = not _has_word(self._outline, _table(update))
        named = any(_has_word(self._outline, column) for column in update.columns)
        if not locks and (named or through_view or EVERY_COLUMN.search(self._outline)):
            cure = "Add its primary key to the columns" if self._on_postgresql else "Read it in the outermost FROM"
            raise DefinitionError(
                f"The step updates {update.table}, but its query cannot lock the rows that it reads there, so someone "
                f"else's edit could be overwritten. {cure}, or store the query's result in an earlier step."
            )
        return locks

    def _in_view(self, update: Update) -> bool:
        """On MariaDB, whose plan shows only the aliases of a view's tables."""
        if connections[self._using].vendor != "mysql":
            return False
        views, text = dict(self._query(VIEWS, [])), ""
        while used := [name for name in views if _has_word(f"{self._outline} {text}", name)]:
            text += " " + _outline(" ".join(map(views.pop, used)))
        return _has_word(text, _table(update))

    def _key_locks(self, table: str) -> Iterator[KeyLock]:
        for oid, name, numbers, columns in self._query(UNIQUE_KEYS, [table]):
            selected = ([at for at, origin in enumerate(self._origins) if origin == (oid, each)] for each in numbers)
            for places in product(*selected):
                own = ", ".join(f"own.{column}" for column in columns)
                given = ", ".join(f"page.{self.quoted[place]}" for place in places)
                start = f"SELECT 1 FROM {name} own WHERE ({own})".replace("%", "%%")
                yield KeyLock(places, f"({start} = ({given}) FOR NO KEY UPDATE)")

    def _query(self, sql: str, params: Sequence[Any]) -> list[Any]:
        with connections[self._using].cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())


def _table(update: Update) -> str:
    return update.table.rpartition(".")[2]


def _has_word(outline: str, word: str) -> bool:
    return bool(re.search(rf"\b{re.escape(word.lower())}\b", outline))


def _outline(sql: str) -> str:
    """In lower case, with single spaces, and without comments, strings or the quotes around names."""
    bare = TOKEN.sub(lambda token: token[0][1:-1] if token[0][0] in '"`' else " ", sql)
    return " ".join(bare.lower().split())


def _selected(outline: str) -> Iterator[str]:
    """The items of every SELECT in a query, such as `price * 2 as doubled`."""
    starts: list[int | None] = [None]  # For each open parenthesis, where its current item began.
    for mark in ITEM_MARKS.finditer(outline):
        if mark[0] == "(":
            starts.append(None)
            continue
        if (start := starts[-1]) is not None:
            yield outline[start : mark.start()].strip()
        if mark[0] == ")" and len(starts) > 1:
            starts.pop()
        else:
            starts[-1] = mark.end() if mark[0] == "select" or (mark[0] == "," and start is not None) else None
