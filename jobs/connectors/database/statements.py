"""SQL statements with named parameters, written `:name` or `%(name)s`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise, repeat, takewhile

from django.db import connections

from jobs.db.aliases import check_alias
from jobs.definition.errors import DefinitionError
from jobs.records.shapes import Names

DIALECTS = {"postgresql": "postgres", "mysql": "mysql", "sqlite": "sqlite", "oracle": "oracle", "microsoft": "tsql"}
"""sqlglot's name for each of Django's vendors."""
QUOTES = frozenset("'\"`$")


@dataclass(frozen=True, slots=True)
class Statement:
    pieces: tuple[str, ...]
    """The text before, between and after the parameters."""
    names: Names

    @property
    def text(self) -> str:
        return self.for_driver(repeat("%s", len(self.names)))

    @property
    def numbered(self) -> str:
        """For the parser: the parameters are :p0, :p1 and so on."""
        return self.filled(f" :p{number} " for number in range(len(self.names)))

    def for_driver(self, marks: Iterable[str]) -> str:
        return _woven((piece.replace("%", "%%") for piece in self.pieces), marks)

    def filled(self, values: Iterable[str]) -> str:
        return _woven(self.pieces, values)


@dataclass(frozen=True, slots=True)
class Effect:
    """What an INSERT, UPDATE, DELETE or MERGE does to one table."""

    verb: str
    table: str
    stored: Mapping[int, str] = field(default_factory=dict)
    """The column into which a parameter goes as it is, by the parameter's number."""
    changed: frozenset[str] = frozenset()
    """The columns that it sets in rows that exist."""
    accumulates: bool = False
    """Running it twice may give other values than running it once."""
    added_to: frozenset[str] = frozenset()
    """The columns that it only adds to or subtracts from, which gives the same result in any order."""
    compared: Mapping[str, int] = field(default_factory=dict)
    """The number of the parameter that WHERE requires a column to equal."""


def dialect_of(using: str) -> str:
    check_alias(using)
    return DIALECTS.get(connections[using].vendor, "")


def parse(sql: str, dialect: str = "postgres") -> Statement:
    """Quotes and comments hold no parameters. A % is itself, and so is %% in a statement with `%(name)s`."""
    sql = sql.strip()
    for start, end, _ in _tokens(sql, dialect)[-1:]:
        sql = sql[:start] if sql[start:end] == ";" else sql
    found = list(filter(None, (_parameter_at(sql, place) for place in _places_in_code(sql, dialect))))
    starts, ends = [0, *(end for _, end, _ in found)], [*(start for start, _, _ in found), len(sql)]
    pieces = [sql[start:end] for start, end in zip(starts, ends, strict=True)]
    if any(sql[start] == "%" for start, _, _ in found):
        pieces = [piece.replace("%%", "%") for piece in pieces]
    return Statement(tuple(pieces), tuple(name for _, _, name in found))


def bare_name(table: str) -> str:
    """Without its schema and quotes, and in lower case: the same for each way in which a job may name a table."""
    return table.rpartition(".")[2].strip('"`').lower()


def words_in(sql: str, dialect: str) -> list[str]:
    """Its tokens in lower case, without quotes and comments."""
    return [text.lower() for _, _, text in _tokens(sql, dialect)]


def is_several(sql: str, dialect: str) -> bool:
    """Whether more follows a semicolon."""
    ends = [sql[start:end] == ";" for start, end, _ in _tokens(sql, dialect)]
    return any(end and not following for end, following in pairwise(ends))


def _tokens(sql: str, dialect: str) -> list[tuple[int, int, str]]:
    import sqlglot

    try:
        # At the start or after a semicolon, the tokenizer would take all that follows a word such as CALL as one.
        tokens = sqlglot.tokenize("(" + sql.replace(";", ","), dialect)[1:]
    except sqlglot.TokenError:
        raise DefinitionError("The SQL has a quote or a comment that is never closed. Close it.") from None
    return [(token.start - 1, token.end, token.text) for token in tokens]


def _places_in_code(sql: str, dialect: str) -> Iterator[int]:
    for start, end, _ in _tokens(sql, dialect):
        if QUOTES.isdisjoint(sql[start:end]):
            yield from range(start, end)


def _parameter_at(sql: str, start: int) -> tuple[int, int, str] | None:
    """Its start, its end and its name. A colon after a value is a cast or a slice."""
    if sql.startswith("%(", start) and sql.startswith(")s", close := sql.find(")", start)):
        return start, close + 2, sql[start + 2 : close]
    if sql[start] == ":" and not (start and (_is_in_name(sql[start - 1]) or sql[start - 1] in ":])")):
        name = "".join(takewhile(_is_in_name, map(sql.__getitem__, range(start + 1, len(sql)))))
        if name.isidentifier():
            return start, start + 1 + len(name), name
    return None


def _is_in_name(character: str) -> bool:
    return character.isalnum() or character == "_"


def _woven(pieces: Iterable[str], values: Iterable[str]) -> str:
    return "".join(chain.from_iterable(zip(pieces, [*values, ""], strict=True)))
