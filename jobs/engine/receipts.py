"""Outcomes of outside calls, stored beside the chunk's transaction so that they outlive its rollback."""

import threading
from collections.abc import Collection

from django.db import DEFAULT_DB_ALIAS, connections

from jobs.models import Receipt
from jobs.models.text import storable


class StoredReceipts:
    def __init__(self, instance_id: int) -> None:
        self._instance_id = instance_id
        self._lock = threading.Lock()
        self._connection = connections.create_connection(DEFAULT_DB_ALIAS)
        self._connection.inc_thread_sharing()
        self._in_chunk: set[str] = set()

    def lookup(self, keys: Collection[str]) -> dict[str, str | None]:
        self._in_chunk.update(keys)
        with self._lock, self._connection.cursor() as cursor:
            cursor.execute(
                "SELECT key, refusal FROM batch_receipt WHERE instance_id = %s AND key = ANY(%s)",
                [self._instance_id, list(keys)],
            )
            return dict(cursor.fetchall())

    def add(self, key: str, refusal: str | None = None) -> None:
        self._in_chunk.add(key)
        with self._lock, self._connection.cursor() as cursor:
            cursor.execute(
                "INSERT INTO batch_receipt (instance_id, key, refusal) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [self._instance_id, key, refusal and storable(refusal)],
            )

    def settle(self) -> None:
        """Drop the chunk's receipts in its transaction, whose checkpoint and skips take their place."""
        if self._in_chunk:
            Receipt.objects.filter(instance=self._instance_id, key__in=self._in_chunk).delete()
            self._in_chunk = set()

    def close(self) -> None:
        self._connection.close()
