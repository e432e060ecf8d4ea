"""Outcomes of outside calls, stored beside the chunk's transaction so that they outlive its rollback."""

import json
import threading
from collections.abc import Collection
from typing import Any

from jobs.db.isolation import read_committed
from jobs.db.unpooled import new_connection
from jobs.definition.errors import BadRecord
from jobs.engine.retries import retry_transient
from jobs.models import Receipt
from jobs.parameters.secrets import Redactor


class StoredReceipts:
    def __init__(self, instance_id: int, redact: Redactor) -> None:
        self._redact = redact
        self._instance_id = instance_id
        self._lock = threading.Lock()
        self._connection = new_connection()
        self._connection.inc_thread_sharing()
        self._in_chunk: set[str] = set()

    def lookup(self, keys: Collection[str]) -> dict[str, BadRecord | None]:
        self._in_chunk.update(keys)
        rows = self._run(
            "SELECT key, refusal FROM batch_receipt WHERE instance_id = %s AND key = ANY(%s)",
            [self._instance_id, list(keys)],
        )
        return {key: _refusal_from(text) if text else None for key, text in rows}

    def add(self, key: str, refusal: BadRecord | None = None) -> None:
        self._in_chunk.add(key)
        self._run(
            "INSERT INTO batch_receipt (instance_id, key, refusal) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
            [self._instance_id, key, self._text_of(refusal) if refusal else None],
        )

    def settle(self) -> None:
        """Drop the chunk's receipts in its transaction, whose checkpoint and skips take their place."""
        if self._in_chunk:
            Receipt.objects.filter(instance=self._instance_id, key__in=self._in_chunk).delete()
            self._in_chunk = set()

    def close(self) -> None:
        self._connection.close()

    def _run(self, sql: str, values: list[Any]) -> list[Any]:
        """A receipt that was lost with its connection would have its call made twice."""

        def run() -> list[Any]:
            with read_committed(self._connection), self._connection.cursor() as cursor:
                cursor.execute(sql, values)
                return cursor.fetchall() if cursor.description else []

        with self._lock:
            return retry_transient(run, self._connection)

    def _text_of(self, refusal: BadRecord) -> str:
        """A service's answer may quote the secret that it was called with."""
        return json.dumps([self._redact(text) for text in (str(refusal), refusal.field, refusal.cause)])


def _refusal_from(text: str) -> BadRecord:
    message, field, cause = json.loads(text)
    return BadRecord(message, field=field, cause=cause)
