"""Which rows a query reads, as text that an operator can compare between attempts."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from psycopg.types.json import Json, Jsonb

from jobs.connectors.database.catalog import describe_unlogged
from jobs.connectors.database.reading.query_sizes import Sql
from jobs.records.reader import LISTS, TIMES
from jobs.records.stable import stable

MOMENT_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{6})?")


def describe_query(reader: object, using: str, key: str, sql: Sql, tables: Sequence[str]) -> dict[str, Any]:
    text, params = sql
    described: dict[str, Any] = {"reader": type(reader).__name__, "database": using, "key": key}
    described |= {f"{name} of reader": value for name, value in describe_unlogged(using, tables).items()}
    lists = [each for each in params if isinstance(each, list)]
    single = [each for each in params if not isinstance(each, list)]
    return described | {
        "query": None if text.endswith("WHERE false") else text,
        "query values": ", ".join(repr(_value(each)) for each in single if not _is_moment(each)),
        LISTS: ", ".join(map(repr, map(_value, lists))),
        TIMES: [str(each) for each in single if _is_moment(each)],
    }


def _is_moment(param: Any) -> bool:
    """For a database other than PostgreSQL, Django has turned it into text already."""
    return isinstance(param, datetime) or (isinstance(param, str) and bool(MOMENT_AS_TEXT.fullmatch(param)))


def with_lists(sql: Sql) -> Sql:
    """Make one parameter, a list, of each `IN (…)` that Django wrote."""
    text, params = sql
    first, *rest = text.split("IN (")
    pieces, taken = [first], _count(first)
    values = list(params[:taken])
    for piece in rest:
        marks = piece[: len(piece) - len(piece.lstrip("(%s, )"))]
        end = marks.find("))") + 1 if marks.startswith("(%s") else marks.find(")")
        count = _count(piece[: max(end, 0)])
        if count:
            width, items = _count(piece[: piece.index(")")]), params[taken : taken + count]
            values.append(list(zip(*[iter(items)] * width, strict=False) if piece[0] == "(" else items))
            pieces.append("%s" + piece[end:])
        else:
            pieces.append(piece)
        values += params[taken + count : (taken := taken + _count(piece))]
    return "IN (".join(pieces), values


def _count(text: str) -> int:
    return text.replace("%%", "").count("%s")


def _value(param: Any) -> Any:
    if isinstance(param, list):
        # It may have been made from a set.
        return sorted(map(_value, param), key=ascii)
    return stable(param.obj if isinstance(param, Json | Jsonb) else param)
