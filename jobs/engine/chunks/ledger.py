"""A chunk's last statement: counts, checkpoint and the chunk's entry, saved only if the claim still holds."""

import json
from collections.abc import Mapping
from itertools import count
from typing import Any

from django.db import connection
from psycopg import RawCursor

from jobs import conf
from jobs.engine.claim import Claim, LostClaim
from jobs.models.text import storable

STEP_COLUMNS = (
    *("read", "written", "filtered", "skipped", "chunks", "skipped_chunks", "retries"),
    *("read_seconds", "process_seconds", "write_seconds"),
    *("checkpoint", "context", "chosen_exit_code", "progress", "source", "next_line"),
)
ENTRY_COLUMNS = (
    *("number", "outcome", "source", "first_line", "last_line"),
    *("read", "written", "filtered", "skipped", "retries", "cause", "seconds"),
)
JSON_COLUMNS = ("checkpoint", "context")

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


def record_chunk(claim: Claim, entry: Mapping[str, Any]) -> None:
    """Save the step as it stands in memory, and learn whether it has been asked to stop."""
    step = claim.step
    values = [_value(column, getattr(step, column)) for column in STEP_COLUMNS]
    values += [conf.lease(), step.pk, claim.token]
    values += [_value(column, entry[column]) for column in ENTRY_COLUMNS]
    with connection.wrap_database_errors, RawCursor(connection.connection) as cursor:
        row = cursor.execute(COMMIT, values, prepare=False).fetchone()
    if row is None:
        raise LostClaim
    claim.request = row[0]


def _value(column: str, value: Any) -> Any:
    if column in JSON_COLUMNS and value is not None:
        return json.dumps(value)
    return storable(str(value)) if isinstance(value, str) else value
