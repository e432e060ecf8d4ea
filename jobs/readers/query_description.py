"""Which rows a query reads, as text that an operator can compare between attempts."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from psycopg.types.json import Json, Jsonb

from jobs.readers.base import LISTS, TIMES
from jobs.readers.query_order import Order
from jobs.readers.query_sizes import Sql
from jobs.readers.stable import stable

PLACEHOLDERS = re.compile(r"%%|%s|\bIN \(%s(?:, %s)*\)|\bIN \((\(%s(?:, %s)*\))(?:, \1)*\)")
MOMENT_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{6})?")


def describe_query(reader: object, using: str, key: str, sql: Sql) -> dict[str, Any]:
    text, params = sql
    described: dict[str, Any] = {"reader": type(reader).__name__, "database": using, "key": key}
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


def sql_of_rows(order: Order) -> Sql:
    """A query for the keys alone, with only the joins that decide which rows there are. It is never run."""
    query = order.rows.query
    compiler = query.get_compiler(order.rows.db)
    keys = _joined(", ", [_compiled(compiler, query.annotations[alias]) for alias in order.aliases])
    where = _compiled(compiler, query.where)
    tables: list[Sql] = []
    for alias, table in reversed(query.alias_map.items()):
        name = f"{compiler.quote_name_unless_alias(alias)}."
        is_used = any(name in text for text, _ in (keys, where, *tables))
        repeats_rows = table.parent_alias and table.join_field.one_to_many and not order.grouped
        if not table.parent_alias or (query.alias_refcount[alias] and (is_used or repeats_rows)):
            tables.insert(0, _compiled(compiler, table))
    select = "SELECT DISTINCT" if query.distinct or not order.has_table_rows else "SELECT"
    parts = [(select, ()), keys, ("FROM", ()), *tables]
    text, params = _joined(" ", parts if where[0] == "true" else [*parts, ("WHERE", ()), where])
    return _with_lists(text, iter(params))


def _compiled(compiler: Any, node: Any) -> Sql:
    try:
        text, params = compiler.compile(node)
    except EmptyResultSet:
        return "false", ()
    except FullResultSet:
        return "true", ()
    return text, params


def _joined(separator: str, parts: Sequence[Sql]) -> Sql:
    return separator.join(text for text, _ in parts), [each for _, params in parts for each in params]


def _with_lists(text: str, params: Iterator[Any]) -> Sql:
    """Make one parameter, a list, of each `IN (…)`."""
    values: list[Any] = []

    def gather(found: re.Match[str]) -> str:
        taken = [next(params) for _ in range(found[0].count("%s"))]
        if not found[0].startswith("IN"):
            values.extend(taken)
            return found[0]
        values.append(list(zip(*[iter(taken)] * found[1].count("%s"), strict=True)) if found[1] else taken)
        return "IN (%s)"

    return PLACEHOLDERS.sub(gather, text), values


def _value(param: Any) -> Any:
    if isinstance(param, list):
        # It may have been made from a set.
        return sorted(map(_value, param), key=ascii)
    return stable(param.obj if isinstance(param, Json | Jsonb) else param)
