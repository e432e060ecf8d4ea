"""A query reader, driven as the engine drives it."""

import json
import uuid

from jobs.definition.runtime import Setting


class MemoryKeyLists(dict):
    def save(self, keys, start):
        self[name := str(uuid.uuid4())] = dict(enumerate(keys, start))
        return name

    def load(self, name, start):
        return (key for position, key in self[name].items() if position >= start)


KEY_LISTS = MemoryKeyLists()


def batches(reader, size, checkpoint=None, **setting):
    reader.open(json.loads(json.dumps(checkpoint)), Setting(key_lists=KEY_LISTS, **setting))
    while batch := reader.read(size):
        yield batch
    reader.close()


def records(reader, size, checkpoint=None, **setting):
    return [record for batch in batches(reader, size, checkpoint, **setting) for record in batch.records]


def restarting(make, size, between=lambda found: None, **setting):
    """What a new reader for each chunk gives."""
    found, checkpoint = [], None
    while batch := next(batches(reader := make(), size, checkpoint, **setting), None):
        reader.close()
        found, checkpoint = found + batch.records, batch.checkpoint
        between(found)
    return found
