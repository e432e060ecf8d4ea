"""Fills the new columns for what version 1 stored. It has none of the jobs' code to go by."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django.db import migrations

FILL: list[Any] = [
    "UPDATE batch_jobinstance SET due_at = created_at",
    "UPDATE batch_watchedfile SET arrived_at = unchanged_since",
    "UPDATE batch_failure SET conflict = 'short_input' WHERE error_class = 'Held'",
    "UPDATE batch_failure SET conflict = 'already_loaded' WHERE error_class = 'AlreadyLoaded'",
    "UPDATE batch_stepexecution SET ordered = true, looks_up = true WHERE updates",
    "UPDATE batch_outputpart SET summary = '{}' WHERE path = ''",
    "UPDATE batch_outputpart SET records = (summary ->> 'count')::bigint WHERE summary ? 'count'",
    """
    UPDATE batch_stepexecution step SET partition_skips = (
        SELECT coalesce(nullif(sum(skipped_chunks), 0), sum(skipped), 0)
        FROM batch_stepexecution WHERE parent_id = step.id
    ) WHERE fanned_out AND ended_at IS NULL
    """,
    # A layout with no fields stands for one that is not known.
    """
    INSERT INTO batch_recordlayout (job_name, digest, fields)
    SELECT DISTINCT job_name, '', '{}'::text[] FROM batch_jobinstance
    WHERE id IN (SELECT instance_id FROM batch_loadedfile)
    """,
]
PAGE = """
    SELECT DISTINCT ON (instance_id) instance_id, parameters::text FROM batch_jobexecution
    WHERE series = 0 AND instance_id > %s ORDER BY instance_id, attempt DESC LIMIT 1000
"""
SAVE = """
    UPDATE batch_jobinstance SET value_hashes = new.hashes
    FROM unnest(%s::bigint[], %s::jsonb[]) new (id, hashes) WHERE batch_jobinstance.id = new.id
"""


def hash_values(_apps: Any, schema_editor: Any) -> None:
    with schema_editor.connection.cursor() as cursor:
        last = 0
        while True:
            cursor.execute(PAGE, [last])
            if not (rows := cursor.fetchall()):
                return
            ids = [instance_id for instance_id, _ in rows]
            cursor.execute(SAVE, [ids, [json.dumps(hashes_of(json.loads(text))) for _, text in rows]])
            last = ids[-1]


def hashes_of(parameters: dict[str, Any]) -> dict[str, list[str]]:
    """A text may be a number or a time, or only look like one. So it gets the hash of each."""
    hashes = {}
    for name, stored in parameters.items():
        if not isinstance(stored, dict):
            hashes[name] = sorted({digest(stored), digest(normalised(stored))})
        elif "secret" not in stored:
            hashes[name] = [digest(sorted(file["sha256"] for file in stored.get("files", [stored])))]
    return hashes


def normalised(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(normalised, stored))
    if isinstance(stored, str) and re.fullmatch(r"-?[0-9]{1,1000}(\.[0-9]+)?", stored):
        whole, _, fraction = stored.partition(".")
        return f"{whole}.{fraction.rstrip('0')}" if fraction.strip("0") else str(int(whole))
    with suppress(TypeError, ValueError, OverflowError):
        if (moment := datetime.fromisoformat(stored)).tzinfo:
            return moment.astimezone(UTC).isoformat()
    return stored


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Migration(migrations.Migration):
    dependencies = [("batch", "0003_order_and_specs")]

    operations = [
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
        migrations.RunPython(hash_values, migrations.RunPython.noop),
    ]
