"""A chunk's last statement: counts, checkpoint and the chunk's entry, saved only if the claim still holds."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from jobs import conf
from jobs.db.transactions import Transaction, tracked_transaction
from jobs.engine.claims.claim import Claim, LostClaim
from jobs.models import StepExecution
from jobs.models.text import storable

STEP_COLUMNS = (
    *("read", "written", "filtered", "skipped", "chunks", "skipped_chunks", "retries"),
    *("read_seconds", "process_seconds", "write_seconds"),
    *("checkpoint", "context", "chosen_exit_code", "progress", "source", "next_line", "write_method"),
)
ENTRY_COLUMNS = (
    *("number", "outcome", "source", "first_line", "last_line"),
    *("read", "written", "filtered", "skipped", "retries", "cause", "seconds"),
)
JSON_COLUMNS = ("checkpoint", "context")
PREPARE_AT = 5
"""Planning the statement is half of its cost, so from this chunk on it is planned once."""

# One round trip: through the ORM this took longer than a small chunk's own work.
SAVE_CHUNK = f"""
    WITH step AS (
        UPDATE batch_stepexecution
        SET {", ".join(f'"{column}" = %s' for column in STEP_COLUMNS)},
            takeovers = 0, lease_expires_at = statement_timestamp() + %s
        WHERE id = %s AND token = %s
        RETURNING id, request
    ), entry AS (
        INSERT INTO batch_chunkentry (step_id, {", ".join(f'"{column}"' for column in ENTRY_COLUMNS)})
        SELECT id, {", ".join(["%s"] * len(ENTRY_COLUMNS))} FROM step
    )
    SELECT request FROM step
"""  # noqa: S608
VALUES = SAVE_CHUNK.count("%s")


class Ledger:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._chunks = 0
        self._name = f"batchadmin_{uuid.uuid4().hex}"
        self._execution = f"EXECUTE {self._name} ({', '.join(['%s'] * VALUES)})"
        self._prepared_on: object = None

    def record(self, entry: Mapping[str, Any]) -> None:
        """Save the step as it stands in memory, and learn whether it has been asked to stop."""
        claim, step = self._claim, self._claim.step
        values = [_stored(step, column) for column in STEP_COLUMNS]
        values += [f"{conf.lease().total_seconds()} seconds", step.pk, claim.token, *map(entry.get, ENTRY_COLUMNS)]
        texts = [None if value is None else storable(str(value)) for value in values]
        self._chunks += 1
        with tracked_transaction() as transaction:
            if self._chunks == PREPARE_AT:
                self._prepare(transaction)
            is_prepared = self._prepared_on is transaction.session
            found = transaction.run(self._execution if is_prepared else SAVE_CHUNK, texts).fetchone()
        if found is None:
            raise LostClaim
        (claim.request,) = found

    def _prepare(self, transaction: Transaction) -> None:
        """Not behind a pooler, which gives out process ids of its own, nor where psycopg prepares and drops its own."""
        session = transaction.session
        is_direct = transaction.run("SELECT pg_backend_pid()").fetchone() == (session.info.backend_pid,)
        if is_direct and session.prepare_threshold is None:
            transaction.run(f"PREPARE {self._name} AS {SAVE_CHUNK % tuple(f'${n + 1}' for n in range(VALUES))}")
            self._prepared_on = session


def _stored(step: StepExecution, column: str) -> Any:
    value = getattr(step, column)
    return json.dumps(value) if column in JSON_COLUMNS and value is not None else value
