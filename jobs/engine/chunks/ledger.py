"""A chunk's last statement: counts, checkpoint and the chunk's entry, saved only if the claim still holds."""

import json
import uuid
from collections.abc import Mapping
from itertools import count
from typing import Any

from django.db import connection
from psycopg.pq.abc import PGconn

from jobs import backlog, conf
from jobs.engine.claim import Claim, LostClaim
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

_places = (f"${number}" for number in count(1))
# One round trip, bound by the server: through the ORM this took longer than a small chunk's own work.
COMMIT = f"""
    WITH step AS (
        UPDATE batch_stepexecution
        SET {", ".join(f'"{column}" = {next(_places)}' for column in STEP_COLUMNS)},
            takeovers = 0, lease_expires_at = statement_timestamp() + {next(_places)}
        WHERE id = {next(_places)} AND token = {next(_places)}
        RETURNING id, request
    ), entry AS (
        INSERT INTO batch_chunkentry (step_id, {", ".join(f'"{column}"' for column in ENTRY_COLUMNS)})
        SELECT id, {", ".join(next(_places) for _ in ENTRY_COLUMNS)} FROM step
    )
    SELECT request FROM step
""".encode()  # noqa: S608


class Ledger:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._chunks = 0
        self._name = f"batchadmin {uuid.uuid4()}".encode()
        self._prepared_on: PGconn | None = None

    def record(self, entry: Mapping[str, Any]) -> None:
        """Save the step as it stands in memory, and learn whether it has been asked to stop."""
        claim, step, session = self._claim, self._claim.step, connection.connection
        values = [_stored(step, column) for column in STEP_COLUMNS]
        values += [f"{conf.lease().total_seconds()} seconds", step.pk, claim.token, *map(entry.get, ENTRY_COLUMNS)]
        texts = [None if value is None else storable(str(value)).encode() for value in values]
        self._chunks += 1
        with connection.wrap_database_errors:
            if self._chunks == PREPARE_AT:
                self._prepare(session)
            with session.lock:
                if self._prepared_on and self._prepared_on is session.pgconn:
                    self._prepared_on.send_query_prepared(self._name, texts)
                else:
                    session.pgconn.send_query_params(COMMIT, texts)
                found = backlog.result(session)
        if not found.ntuples:
            raise LostClaim
        claim.request = (found.get_value(0, 0) or b"").decode()

    def _prepare(self, session: backlog.Connection) -> None:
        """Not behind a pooler, which gives out process ids of its own, nor where psycopg prepares and drops its own."""
        is_direct = session.execute("SELECT pg_backend_pid()").fetchone() == (session.info.backend_pid,)
        if is_direct and session.prepare_threshold is None:
            with session.lock:
                session.pgconn.send_prepare(self._name, COMMIT)
                backlog.result(session)
            self._prepared_on = session.pgconn


def _stored(step: StepExecution, column: str) -> Any:
    value = getattr(step, column)
    return json.dumps(value) if column in JSON_COLUMNS and value is not None else value
