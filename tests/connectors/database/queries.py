"""A query reader, driven as the engine drives it."""

import json
import uuid

from jobs.definition.runtime import OpenContext


class MemoryKeyLists(dict):
    def save(self, keys, start):
        self[name := str(uuid.uuid4())] = dict(enumerate(keys, start))
        return name

    def load(self, name, start):
        return (key for position, key in self[name].items() if position >= start)


KEY_LISTS = MemoryKeyLists()


def batches(reader, size, checkpoint=None, **context):
    reader.open(json.loads(json.dumps(checkpoint)), OpenContext(key_lists=KEY_LISTS, **context))
    while batch := reader.read(size):
        yield batch
    reader.close()


def records(reader, size, checkpoint=None, **context):
    return [record for batch in batches(reader, size, checkpoint, **context) for record in batch.records]


def restarting(make, size, between=lambda found: None, **context):
    """What a new reader for each chunk gives."""
    found, checkpoint = [], None
    while batch := next(batches(reader := make(), size, checkpoint, **context), None):
        reader.close()
        found, checkpoint = found + batch.records, batch.checkpoint
        between(found)
    return found
