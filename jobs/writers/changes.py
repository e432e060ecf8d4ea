"""Which fields of a model instance a processor changed after it was read."""

from collections.abc import Iterable
from copy import deepcopy

from django.db.models import Model

from jobs.writers.shapes import Names


def remember(instances: Iterable[Model]) -> None:
    for instance in instances:
        vars(instance._state)["as_read"] = {
            name: deepcopy(value) if isinstance(value, dict | list) else value
            for name, value in vars(instance).items()
            if not name.startswith("_")
        }


def changed(instance: Model, names: Names) -> Names:
    """Those of the names whose values differ from the remembered ones: all, if the instance was not remembered."""
    before, now = vars(instance._state).get("as_read", {}), vars(instance)
    return tuple(name for name in names if name not in before or not _same(before[name], now[name]))


def _same(before: object, now: object) -> bool:
    # Inside JSON, 1 and True are different values, though Python calls them equal.
    return before is now or (type(before) is type(now) and before == now and repr(before) == repr(now))
