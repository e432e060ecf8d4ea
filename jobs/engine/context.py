"""The JSON values that steps pass on."""

import math
from collections.abc import Iterator, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from jobs.definition.errors import DefinitionError
from jobs.models.text import storable
from jobs.parameters.secrets import Redactor


class Context(MutableMapping[str, Any]):
    """What earlier steps set, and over that what this step has set. Values come and go as stored: secrets sealed."""

    def __init__(self, inherited: Mapping[str, Any], own: Mapping[str, Any], redact: Redactor | None = None) -> None:
        self._redact = redact or Redactor()
        self._inherited = self._redact.unsealed(dict(inherited))
        self.reset(own)

    def reset(self, own: Mapping[str, Any]) -> None:
        own = self._redact.unsealed(dict(own))
        self._values = {**deepcopy(self._inherited), **own}
        self._set = set(own)

    def own(self) -> dict[str, Any]:
        """A copy of what this step has set, or has changed in place."""
        own = {key: value for key, value in self._values.items() if key in self._set or value != self._inherited[key]}
        for key, value in own.items():
            require_json(value, f"context[{key!r}]")
        return dict(self._redact.sealed(own))

    def __setitem__(self, key: str, value: Any) -> None:
        require_json({key: value}, "context")
        self._values[key] = value
        self._set.add(key)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __delitem__(self, key: str) -> None:
        if key in self._inherited:
            raise DefinitionError(f"context[{key!r}] is an earlier step's, and cannot be deleted. Set it to None.")
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def require_json(value: Any, name: str) -> None:
    """Refuse what would not come back the same from the database after a restart."""
    if isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(key, str) or storable(key) != key:
                raise DefinitionError(
                    f"{name} has a key of type {type(key).__name__}, which JSON cannot hold. Use text."
                )
            require_json(member, f"{name}[{key!r}]")
    elif isinstance(value, list):
        for index, member in enumerate(value):
            require_json(member, f"{name}[{index}]")
    elif (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, str) and storable(value) != value
    ):
        raise DefinitionError(
            f"{name} is {value!r:.60}, which cannot be stored as JSON. Leave it out, or spell it out."
        )
    elif not isinstance(value, str | int | float | None):
        raise DefinitionError(
            f"{name} is a {type(value).__name__}, which is not JSON. Use text, numbers, lists and dicts."
        )
