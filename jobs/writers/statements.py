"""SQL statements with named parameters, written `:name` or `%(name)s`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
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
    (?P<verb>insert|update|delete|merge) \s+ (?:(?:ignore|into|from|only)\s+)*
    (?P<table> (?: \w+ | \. | "[^"]*" | `[^`]*` )+ )
    """,
    re.VERBOSE | re.IGNORECASE,
)
VERB_MARKS = re.compile(r"""[()]|"[^"]*"|\b(?:insert|update|delete|merge|select)\b""", re.IGNORECASE)
VALUES = re.compile(r"[^(]*\((?P<names>[^)]*)\)\s*values\s*\(", re.IGNORECASE)
ASSIGNMENTS = re.compile(r"\b(?:set|duplicate\s+key\s+update)\b", re.IGNORECASE)
LIST_MARKS = re.compile(r"[][(),]|\b(?:where|from|returning|when\s+(?:not\s+)?matched)\b", re.IGNORECASE)
OPENING = re.compile(r"\(\s*")
WHERE = re.compile(r"\bwhere\b(.*)", re.IGNORECASE | re.DOTALL)
COMPARED = re.compile(r"""(\w+|"[^"]*"|`[^`]*`)\s*=\s*\?(\d+)""")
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
    """What an INSERT, UPDATE, DELETE or MERGE does, as far as its text shows."""

    verb: str = ""
    table: str = ""
    stored: Mapping[int, str] = field(default_factory=dict)
    """The column into which a parameter goes as it is, by the parameter's number."""
    changed: frozenset[str] = frozenset()
    """The columns that it sets in rows that exist."""
    accumulates: bool = False
    """A column's new value depends on its old one."""
    added_to: frozenset[str] = frozenset()
    """The columns that it only adds to or subtracts from, which gives the same result in any order."""
    compared: Mapping[str, int] = field(default_factory=dict)
    """The number of the parameter that WHERE requires a column to equal."""
    inner: tuple["Effect", ...] = ()
    """The effects of the statements inside its WITH."""

    @property
    def parts(self) -> list["Effect"]:
        """One for each table that is written. Empty if the text does not tell, as for a CALL."""
        return [part for part in (self, *self.inner) if part.table]


def effect_of(statement: Statement) -> Effect:
    text = _outline(statement.text)
    main = _main_clause(text)
    starts = (found.end() for found in OPENING.finditer(text, 0, main) if START.match(text, found.end()))
    return replace(_effect(text[main:]), inner=tuple(_effect(_enclosed(text[start:])) for start in starts))


def _effect(text: str) -> Effect:
    if not (start := START.match(text)):
        return Effect()
    verb, table = start["verb"].lower(), ".".join(map(_bare, start["table"].split(".")))
    stored = {}
    if verb == "insert" and (inserted := VALUES.match(text, start.end())):
        names, values = inserted["names"].split(","), _items(text[inserted.end() :])
        stored = {int(v[1:]): _bare(name) for name, v in zip(names, values, strict=False) if PARAMETER.fullmatch(v)}
    changed, added_to, accumulates = set(), set(), False
    for columns, value in _assignments(text[start.end() :]):
        changed.update(columns)
        if PARAMETER.fullmatch(value):
            stored[int(value[1:])] = columns[0]
        name = re.escape(columns[0])
        accumulates |= bool(re.search(rf"(?<!excluded\.)(?<!values\()\b{name}\b", value, re.IGNORECASE))
        sum_of_old = rf"""\(?(?!excluded\.)(?:[\w"`]+\.)?["`]?{name}["`]?\s*[-+]"""
        # In a MERGE, a column of that name may as well be the source's.
        if verb != "merge" and re.match(sum_of_old, value, re.IGNORECASE):
            added_to.add(columns[0])
    condition = "".join(WHERE.findall(text)) if verb != "merge" else ""
    compared = {_bare(column): int(number) for column, number in COMPARED.findall(condition)}
    return Effect(verb, table, stored, frozenset(changed), accumulates, frozenset(added_to), compared)


def _assignments(text: str) -> Iterator[tuple[list[str], str]]:
    """The columns and the value of each item in each SET."""
    for found in ASSIGNMENTS.finditer(text):
        for item in _items(text[found.end() :]):
            target, _, value = (piece.strip() for piece in item.partition("="))
            yield [_bare(name.rpartition(".")[2]) for name in target.strip("()").split(",")], value


def _enclosed(text: str) -> str:
    """Up to the parenthesis that closes one from before the text."""
    depth = 0
    for mark in VERB_MARKS.finditer(text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth < 0:
            return text[: mark.start()]
    return text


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
