"""A chunk that is held a column at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

from jobs.definition.errors import DefinitionError


class Columns(Sequence[dict[str, Any]]):
    """Each record is a dict, which is made only when it is asked for."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self._columns = dict(columns)
        self.names = tuple(columns)
        lengths = {len(values) for values in columns.values()}
        if len(lengths) > 1:
            found = ", ".join(f"{name} has {len(values):,}" for name, values in columns.items())
            raise DefinitionError(f"Columns need the same number of values, but {found}.")
        self._length = lengths.pop() if lengths else 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.names, row, strict=True)) for row in zip(*self._columns.values(), strict=True))

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Columns": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | Columns":
        found = {name: values[index] for name, values in self._columns.items()}
        return Columns(found) if isinstance(index, slice) else found

    def column(self, name: str) -> list[Any]:
        """A copy, which the caller may change."""
        return list(self._columns[name])

    def pick(self, indexes: Sequence[int]) -> "Columns":
        return Columns({name: [values[index] for index in indexes] for name, values in self._columns.items()})
