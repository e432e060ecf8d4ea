"""Ways to split a step into partitions that run side by side."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.db.models import Model, QuerySet

from jobs.definition.errors import DefinitionError
from jobs.definition.files import InputFile, InputFolder

Rows = TypeVar("Rows", bound=QuerySet[Any, Any])
J = TypeVar("J")


class Partitioner(Generic[J]):
    """Plans with a function of the job, which returns one JSON value per partition."""

    def __init__(self, plan: Callable[[J], Iterable[Any]]) -> None:
        self.plan = plan

    def value(self, job: J, planned: Any) -> Any:
        """What the step sees as `self.partition`."""
        return planned

    def label(self, planned: Any) -> str:
        return str(planned)

    def describe(self) -> str:
        """What gives a stored plan its meaning."""
        return "a function"


class ByFile(Partitioner[Any]):
    def __init__(self, parameter: str) -> None:
        super().__init__(lambda job: [file.name for file in self._files(job)])
        self.parameter = parameter

    def value(self, job: Any, planned: Any) -> Any:
        files = self._files(job)
        return files[bisect_left(files, planned, key=lambda file: file.name)]

    def describe(self) -> str:
        return f"the files of {self.parameter}"

    def _files(self, job: Any) -> Sequence[InputFile]:
        folder: InputFolder | None = getattr(job, self.parameter)
        return folder.files if folder else ()


def by_file(parameter: str) -> Partitioner[Any]:
    """One partition per file of the named `InputFolder` parameter. `self.partition` is the file."""
    return ByFile(parameter)


@dataclass(frozen=True, slots=True)
class KeyRange:
    """The keys above `after`, up to and including `last`. The first range has no lower bound.

    With no rows there is one range, which has no `last` and is empty, so that the step still makes its files.
    """

    field: str
    after: int | str | None
    last: int | str | None

    def filter(self, rows: Rows, field: str | None = None) -> Rows:
        """Narrow `rows` to this range, on the planned field or on another that holds the same keys."""
        if self.last is None:
            return rows.none()
        field = field or self.field
        rows = rows.filter(**{f"{field}__lte": self.last})
        return rows if self.after is None else rows.filter(**{f"{field}__gt": self.after})


class ByRange(Partitioner[Any]):
    def __init__(self, rows: Any, parts: int, field: str) -> None:
        super().__init__(self._boundaries)
        self.rows = rows
        self.parts = parts
        self.field = field

    def value(self, job: Any, planned: Any) -> Any:
        return KeyRange(self.field, *planned)

    def label(self, planned: Any) -> str:
        after, last = planned
        if last is None:
            return "no rows"
        return f"{self.field} ≤ {last}" if after is None else f"{after} < {self.field} ≤ {last}"

    def describe(self) -> str:
        return f"ranges of {self.field}"

    def _boundaries(self, job: Any) -> list[Any]:
        if isinstance(self.rows, type) and issubclass(self.rows, Model):
            rows = self.rows._default_manager.all()
        else:
            rows = self.rows.all() if isinstance(self.rows, QuerySet) else self.rows(job)
        rows = rows.using(rows.select_for_update().db)  # Where it is written: a replica lacks the newest rows.
        if rows.filter(**{f"{self.field}__isnull": True}).exists():
            raise DefinitionError(
                f"Some rows have no {self.field}, so no range would hold them. Filter them out, or use another field."
            )
        keys = rows.order_by(self.field).values_list(self.field, flat=True)
        step = -(-keys.count() // self.parts)
        found = []
        remaining = keys
        while step and (last := next(iter(remaining[step - 1 : step]), None)) is not None:
            found.append(last)
            remaining = keys.filter(**{f"{self.field}__gt": last})
        # On MySQL, the last in the order need not be the greatest, as in an ENUM.
        whole = len(found)
        while (last := remaining.last()) is not None:
            found[whole:] = [last]
            remaining = keys.filter(**{f"{self.field}__gt": last})
        bounds = [key if isinstance(key, int) else str(key) for key in found]
        return [[after, last] for after, last in zip([None, *bounds], bounds, strict=False)] or [[None, None]]


def by_range(
    rows: type[Model] | QuerySet[Any, Any] | Callable[[Any], QuerySet[Any, Any]], parts: int = 8, field: str = "pk"
) -> Partitioner[Any]:
    """Split a model, a queryset, or the queryset that a function of the job returns, into ranges of even size.

    `self.partition.filter(queryset)` gives the partition's rows.
    """
    return ByRange(rows, max(parts, 1), field)
