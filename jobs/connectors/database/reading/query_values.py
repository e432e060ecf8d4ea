"""How the drivers fetch a query reader's rows. Each change lasts only while the reader itself is fetching."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import psycopg
from django.db import connections, transaction
from django.db.models import Model

from jobs.definition.errors import BadRecord
from jobs.records.faults import bad_value
from jobs.records.stable import attributes_of

TIMESTAMPTZ = psycopg.postgres.types["timestamptz"].oid
MYSQL_DATES = (7, 10, 12)
"""The type codes of TIMESTAMP, DATE and DATETIME."""


class InvalidDate(str):
    """A date such as 0000-00-00, which MySQL can hold and its driver would give as None.

    It has the two methods that Django calls to give a date-time its zone.
    """

    __slots__ = ()

    def utcoffset(self) -> None:
        return None

    def replace(self, *_: Any, **__: Any) -> Self:
        return self


class Fetching:
    def __init__(self, using: str) -> None:
        self._using = using
        self.saw_invalid_date = False

    @contextmanager
    def values(self) -> Iterator[None]:
        connection = connections[self._using]
        if connection.vendor == "postgresql":
            with connection.execute_wrapper(_load_date_times_in_c):
                yield
        elif connection.vendor == "mysql":
            connection.ensure_connection()
            usual = connection.connection.converter
            careful = {code: self._keeping_invalid(usual[code]) for code in MYSQL_DATES}
            with _setting(connection.connection, "converter", usual | careful):
                yield
        else:
            yield

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Keep the driver from holding a whole result. In a transaction, a server's cursor passes any pooler."""
        connection = connections[self._using]
        with transaction.atomic(self._using, savepoint=False):
            if connection.vendor == "mysql":
                from MySQLdb.cursors import SSCursor

                change = _setting(connection.connection, "cursorclass", SSCursor)
            else:
                settings = connection.settings_dict | {"DISABLE_SERVER_SIDE_CURSORS": False}
                change = _setting(connection, "settings_dict", settings)
            with change:
                yield

    def checked(self, record: Any) -> Any:
        """The record, or a `BadRecord` if it holds an invalid date."""
        if not self.saw_invalid_date or isinstance(record, BadRecord):
            return record
        invalid = ((name, value) for name, value in _values_in(record, set()) if isinstance(value, InvalidDate))
        return next((bad_value(name, "".join(value), "is not a date") for name, value in invalid), record)

    def _keeping_invalid(self, convert: Callable[[str], Any]) -> Callable[[str], Any]:
        def convert_or_keep(text: str) -> Any:
            if (value := convert(text)) is None:
                self.saw_invalid_date = True
                return InvalidDate(text)
            return value

        return convert_or_keep


def load_date_times_in_c(cursor: Any) -> None:
    """Django loads date-times in Python. psycopg's loader, in C, gives the same ones: in the connection's zone."""
    cursor.adapters.register_loader(TIMESTAMPTZ, psycopg.adapters.get_loader(TIMESTAMPTZ, psycopg.pq.Format.TEXT))


def _load_date_times_in_c(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    load_date_times_in_c(context["cursor"])
    return execute(sql, params, many, context)


@contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _values_in(record: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(record, Mapping):
        yield from record.items()
    elif isinstance(record, tuple):
        yield from zip(getattr(record, "_fields", map(str, range(1, len(record) + 1))), record, strict=True)
    elif id(record) not in seen:
        seen.add(id(record))
        yield from {"value": record, **attributes_of(record)}.items()
        for related in record._state.fields_cache.values() if isinstance(record, Model) else ():
            yield from _values_in(related, seen)
