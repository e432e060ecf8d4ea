"""Which fields of a model instance a processor changed after it was read."""

from collections.abc import Sequence
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from uuid import UUID

from django.db.models import Model

from jobs.records.shapes import Names

IMMUTABLE = {NoneType, bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta}
UNKNOWN = object()


def remember(instances: Sequence[Model]) -> None:
    """Keep the values of these instances of one model, with a copy of each that could be changed in place."""
    if not instances:
        return
    loaded = [vars(instance) for instance in instances]
    copies = list(map(dict, loaded))
    for field in instances[0]._meta.concrete_fields:
        name = field.attname
        if not {type(values.get(name)) for values in loaded} <= IMMUTABLE:
            for values in copies:
                values[name] = deepcopy(values[name]) if name in values else UNKNOWN
    for instance, values in zip(instances, copies, strict=True):
        del values["_state"]  # A cycle would keep each chunk in memory until the collector runs.
        vars(instance._state)["as_read"] = values


def changed(instance: Model, names: Names) -> Names:
    """Those of the names whose values differ from the remembered ones: all, if the instance was not remembered."""
    before, now = vars(instance._state).get("as_read", {}), vars(instance)
    replaced = [name for name in names if before.get(name, UNKNOWN) is not now[name]]
    return tuple(name for name in replaced if not _same(before.get(name, UNKNOWN), now[name]))


def _same(before: object, now: object) -> bool:
    # Inside JSON, 1 and True are different values, though Python calls them equal.
    return type(before) is type(now) and before == now and repr(before) == repr(now)
