"""Drives a writer as the engine does, without the engine."""

import io
import json

from django.apps.registry import Apps
from django.db import connections, models, transaction

from jobs.definition.runtime import OpenContext, Part
from jobs.writers import Chunk


class MemoryOutput:
    def __init__(self, name="out"):
        self.name, self.parts, self.content = name, [], None

    def add_part(self, data, records, summary):
        self.parts.append(Part(lambda: data, json.loads(json.dumps(summary))))

    def publish(self, assemble):
        file = io.BytesIO()
        assemble(self.parts, file)
        self.content = file.getvalue()


class MemoryReceipts(dict):
    def lookup(self, keys):
        return {key: self[key] for key in keys if key in self}

    def add(self, key, refusal=None):
        self[key] = refusal


def write(writer, records, size=None, **context):
    """Write all the records, and return the refusals by each record's place among them."""
    records, refusals = list(records), {}
    size = size or len(records) or 1
    try:
        writer.open(OpenContext(**context))
        for start in range(0, len(records), size):
            chunk = Chunk(records[start : start + size], lambda index, start=start: str(start + index))
            refusals |= {start + index: error for index, error in (_write(writer, chunk) or {}).items()}
        writer.finish()
    finally:
        writer.close()
    return dict(sorted(refusals.items()))


def _write(writer, chunk):
    if hasattr(writer, "output") or hasattr(writer, "send"):
        return writer.write(chunk)
    with transaction.atomic():
        return writer.write(chunk)


def file_of(writer_class, records, *arguments, size=None, **options):
    output = MemoryOutput()
    assert write(writer_class(output, *arguments, **options), records, size) == {}
    return output.content


def messages(refusals):
    return {index: str(error) for index, error in refusals.items()}


def fields(refusals):
    return {index: error.field for index, error in refusals.items()}


def sql(statement, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def trigger(when, body, *, deferred=False, name="acts"):
    """On the table t."""
    sql(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$")
    kind, timing = ("CONSTRAINT", "DEFERRABLE INITIALLY DEFERRED") if deferred else ("", "")
    sql(f"CREATE {kind} TRIGGER {name} {when} ON t {timing} FOR EACH ROW EXECUTE FUNCTION {name}()")


def model_of(fields, using="default", *, create=True):
    """A model of the table t, which no other test sees."""
    meta = type("Meta", (), {"app_label": "made", "db_table": "t", "apps": Apps()})
    model = type("Made", (models.Model,), {"__module__": __name__, "Meta": meta, **fields})
    if create:
        with connections[using].schema_editor() as editor:
            editor.create_model(model)
    return model
