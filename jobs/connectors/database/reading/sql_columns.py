"""Gives JSON and MySQL's TIMESTAMP to an SqlReader's records so that a writer can tell what they are."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from django.db import connections
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from jobs.connectors.database.columns import JsonText
from jobs.connectors.database.reading.query_keys import Row
from jobs.connectors.database.reading.sql_query import Subquery

MYSQL_TIMESTAMP, MYSQL_JSON, MYSQL_TEXT = 7, 245, 252
EPOCH = datetime.fromtimestamp(0, UTC)


class JsonTextLoader(Loader):
    def load(self, data: Buffer) -> JsonText:
        return JsonText(bytes(data).decode())


def load_json_as_text(cursor: psycopg.Cursor[Any]) -> None:
    for name in ("json", "jsonb"):
        cursor.adapters.register_loader(name, JsonTextLoader)


class MysqlColumns:
    """It does nothing on other databases."""

    def __init__(self, given: Subquery, using: str, first_place: int) -> None:
        types = given.types if given.vendor == "mysql" else []
        self._names = given.names
        self._json = [place for place, code in enumerate(types) if code == MYSQL_JSON]
        if MYSQL_TEXT in types and getattr(connections[using], "mysql_is_mariadb", False):
            self._json = given.json_places()
        instants = [place for place, code in enumerate(types) if code == MYSQL_TIMESTAMP]
        self.seconds = [f"unix_timestamp({given.quoted[place]})" for place in instants]
        """To be selected from `first_place` on. The column itself comes as a time in the session's zone."""
        self._instants = list(enumerate(instants, first_place))

    def mend(self, records: Sequence[dict[str, Any]], rows: Sequence[Row]) -> None:
        for place in self._json:
            for record, row in zip(records, rows, strict=True):
                if isinstance(row[place], str):
                    record[self._names[place]] = JsonText(row[place])
        for seconds, place in self._instants:
            for record, row in zip(records, rows, strict=True):
                if isinstance(row[place], datetime):
                    record[self._names[place]] = EPOCH + timedelta(microseconds=int(row[seconds] * 1_000_000))
