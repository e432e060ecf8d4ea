"""SQL statements with named parameters, written `:name` or `%(name)s`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from jobs.writers.shapes import Names

TOKEN = re.compile(
    r"""
    (?P<text> (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | --[^\n]* | /\*.*?\*/
        | (?P<tag>\$\w*\$).*?(?P=tag) )
    | %\((?P<percent>[^)]+)\)s
    | (?<![:\w\])]):(?P<colon>[^\W\d]\w*)
    """,
    re.VERBOSE | re.DOTALL,
)
START = re.compile(
    r"""
    (?P<verb>insert|update|delete) \s+ (?:(?:ignore|into|from|only)\s+)*
    (?P<table> (?: \w+ | \. | "[^"]*" | `[^`]*` )+ )
    """,
    re.VERBOSE | re.IGNORECASE,
)
VERB_MARKS = re.compile(r"""[()]|"[^"]*"|\b(?:insert|update|delete|merge|select)\b""", re.IGNORECASE)
VALUES = re.compile(r"[^(]*\((?P<names>[^)]*)\)\s*values\s*\(", re.IGNORECASE)
ASSIGNMENTS = re.compile(r"\b(?:set|duplicate\s+key\s+update)\b(.*)", re.IGNORECASE | re.DOTALL)
LIST_MARKS = re.compile(r"[][(),]|\b(?:where|from|returning)\b", re.IGNORECASE)
PARAMETER = re.compile(r"\?\d+")


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    """With `%s` for each parameter, and every other % doubled."""
    names: Names


def parse(sql: str) -> Statement:
    """Quotes and comments hold no parameters. A % is itself, and so is %% in a statement with `%(name)s`."""
    sql = sql.strip().removesuffix(";")
    found = [token for token in TOKEN.finditer(sql) if not token["text"]]
    starts, ends = [0, *(token.end() for token in found)], [*(token.start() for token in found), len(sql)]
    pieces = [sql[start:end] for start, end in zip(starts, ends, strict=True)]
    if any(token["percent"] for token in found):
        pieces = [piece.replace("%%", "%") for piece in pieces]
    text = "%s".join(piece.replace("%", "%%") for piece in pieces)
    return Statement(text, tuple(token["percent"] or token["colon"] for token in found))


@dataclass(frozen=True, slots=True)
class Effect:
    """What a plain INSERT, UPDATE or DELETE does, as far as its text shows."""

    verb: str = ""
    table: str = ""
    stored: Mapping[int, str] = field(default_factory=dict)
    """The column into which a parameter goes as it is, by the parameter's number."""
    changed: frozenset[str] = frozenset()
    """The columns that it sets in rows that exist."""
    accumulates: bool = False
    """A column's new value depends on its old one."""


def effect_of(statement: Statement) -> Effect:
    text = _outline(statement.text)
    if not (start := START.match(text, _main_clause(text))):
        return Effect()
    stored = {}
    if inserted := VALUES.match(text, start.end()):
        names, values = inserted["names"].split(","), _items(text[inserted.end() :])
        stored = {int(v[1:]): _bare(name) for name, v in zip(names, values, strict=False) if PARAMETER.fullmatch(v)}
    changed, accumulates = set(), False
    if assignments := ASSIGNMENTS.search(text, start.end()):
        for item in _items(assignments[1]):
            target, _, value = (piece.strip() for piece in item.partition("="))
            columns = [_bare(name.rpartition(".")[2]) for name in target.strip("()").split(",")]
            changed.update(columns)
            if PARAMETER.fullmatch(value):
                stored[int(value[1:])] = columns[0]
            old = rf"(?<!excluded\.)(?<!values\()\b{re.escape(columns[0])}\b"
            accumulates |= bool(re.search(old, value, re.IGNORECASE))
    table = ".".join(map(_bare, start["table"].split(".")))
    return Effect(start["verb"].lower(), table, stored, frozenset(changed), accumulates)


def _outline(text: str) -> str:
    """The statement without its comments and strings, and with its parameters numbered as ?0, ?1 and so on."""
    numbers = count()
    text = re.sub("%[%s]", lambda found: "%" if found[0] == "%%" else f"?{next(numbers)}", text)
    return TOKEN.sub(lambda token: token[0] if token[0][0] in '"`' else " ", text)


def _main_clause(text: str) -> int:
    """Where the statement proper begins, after any WITH."""
    depth = 0
    for mark in VERB_MARKS.finditer(text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth == 0 and mark[0].isalpha():
            return mark.start()
    return 0


def _items(text: str) -> Iterator[str]:
    """The items of a list, up to its closing parenthesis or the clause after it."""
    depth = start = 0
    for mark in LIST_MARKS.finditer(text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if depth < 0 or (depth == 0 and mark[0] not in ")]"):
            yield text[start : mark.start()].strip()
            if mark[0] != ",":
                return
            start = mark.end()
    yield text[start:].strip()


def _bare(name: str) -> str:
    name = name.strip()
    return name[1:-1] if name[:1] in '"`' else name.lower()
