"""SQL statements with named parameters, written `:name` or `%(name)s`."""

import re
from dataclasses import dataclass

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
