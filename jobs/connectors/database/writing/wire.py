"""Sends whole columns to PostgreSQL as text, and lets the caller work while the server does."""

import socket
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.sql import Literal

from jobs.db.transactions import RawCursor
from jobs.records.values import TEXT_OF, date_texts

Connection = psycopg.Connection[Any]
Block = Iterable[list[Any]]
"""The columns of some rows, as text."""

COPY_ESCAPES = (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r"))
ARRAY_ESCAPES = (("\\", "\\\\"), ('"', '\\"'))
SEND_BUFFER = 4 << 20


def texts(connection: Connection, values: list[Any], kind: type | None) -> list[Any]:
    """Each value as PostgreSQL reads it, and None for null. `kind` is their type, if they all have the same."""
    if kind is str:
        return values
    if kind is date:
        return date_texts(values)
    text_of = TEXT_OF[kind] if kind else _dumper(connection)
    return [None if value is None else text_of(value) for value in values]


def array_literal(connection: Connection, values: list[Any], kind: type | None) -> str:
    """The values as a quoted array of text, to stand in a statement."""
    return Literal(_array(texts(connection, values, kind))).as_string(connection)


def copy(connection: Connection, statement: str, blocks: Iterable[Block], read_ahead: Callable[[], None]) -> int:
    """Return how many rows the server took. It stores one block while the next is being made."""
    with connection.cursor() as cursor:
        with cursor.copy(statement) as sending:
            for block in blocks:
                sending.write(_copy_lines(block))
            read_ahead()
        return cursor.rowcount


def run(
    connection: Connection, statement: str, blocks: Iterable[Block], read_ahead: Callable[[], None]
) -> list[tuple[Any, ...]]:
    """Run a statement for each block, with an array of text for each column, and return the last one's rows."""
    return _run(connection, statement, blocks, read_ahead)[-1].fetchall()


def insert(connection: Connection, statement: str, blocks: Iterable[Block], read_ahead: Callable[[], None]) -> int:
    """As `run`, but return how many rows the server took."""
    return sum(cursor.rowcount for cursor in _run(connection, statement, blocks, read_ahead))


def _run(
    connection: Connection, statement: str, blocks: Iterable[Block], read_ahead: Callable[[], None]
) -> list[RawCursor]:
    """In a pipeline, `execute` does not wait. So the server works on one block while the next is being made."""
    cursors = []
    made = (list(map(_array, block)) for block in blocks)
    arrays = next(made, None)
    while arrays:
        with connection.pipeline():
            cursors.append(RawCursor(connection).execute(statement, arrays, prepare=False))
            if not (arrays := next(made, None)):
                read_ahead()
    return cursors


def widen(connection: Connection) -> None:
    """Let a local socket take a whole chunk at once. A TCP socket grows by itself, unless its size is set."""
    if connection.info.host.startswith("/"):
        with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)


def _dumper(connection: Connection) -> Callable[[Any], str | None]:
    transformer, encoding = Transformer(connection), connection.info.encoding

    def text_of(value: Any) -> str | None:
        dumped = transformer.get_dumper(value, PyFormat.TEXT).dump(value)
        return None if dumped is None else bytes(dumped).decode(encoding)

    return text_of


def _copy_lines(columns: Block) -> str:
    return "\n".join(map("\t".join, zip(*map(_for_copy, columns), strict=True))) + "\n"


def _for_copy(column: list[Any]) -> list[str]:
    column, has_nulls = _escaped(column, COPY_ESCAPES)
    return [r"\N" if text is None else text for text in column] if has_nulls else column


def _array(column: list[Any]) -> str:
    column, has_nulls = _escaped(column, ARRAY_ESCAPES)
    if has_nulls:
        return "{" + ",".join(["NULL" if text is None else '"' + text + '"' for text in column]) + "}"
    return '{"' + '","'.join(column) + '"}'


def _escaped(column: list[Any], escapes: Sequence[tuple[str, str]]) -> tuple[list[Any], bool]:
    """The texts with these replacements made, and whether any of them is null."""
    try:
        joined, has_nulls = "".join(column), False
    except TypeError:
        joined, has_nulls = "".join(filter(None, column)), True
    for old, new in escapes:
        if old in joined:
            column = [text and text.replace(old, new) for text in column]
    return column, has_nulls
