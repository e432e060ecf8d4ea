"""Pages through a long list by id, so that the last page costs what the first does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet

M = TypeVar("M", bound=Model)


@dataclass(frozen=True, slots=True)
class Page(Generic[M]):
    rows: list[M]
    before: int | None
    """The value of `?before=` that gives the previous page, if there is one."""
    after: int | None

    def __iter__(self) -> Iterator[M]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def page_beside(
    rows: QuerySet[M], after: int | None, before: int | None, *, size: int, newest_first: bool, key: str = "pk"
) -> Page[M]:
    backwards = before is not None
    descending = newest_first != backwards
    edge = before if backwards else after
    if edge is not None:
        rows = rows.filter(**{f"{key}__{'lt' if descending else 'gt'}": edge})
    found = list(rows.order_by(f"-{key}" if descending else key)[: size + 1])
    more, found = len(found) > size, found[:size]
    if backwards:
        found.reverse()
    if not found:
        return Page([], None, None)
    has_previous, has_next = (more, True) if backwards else (edge is not None, more)
    return Page(found, getattr(found[0], key) if has_previous else None, getattr(found[-1], key) if has_next else None)


def in_batches(rows: QuerySet[M], *, newest_first: bool = True, size: int = 1000) -> Iterator[list[M]]:
    """All the rows, for a download. No cursor is held open between batches."""
    rest = rows = rows.order_by("-pk" if newest_first else "pk")
    while batch := list(rest[:size]):
        yield batch
        rest = rows.filter(pk__lt=batch[-1].pk) if newest_first else rows.filter(pk__gt=batch[-1].pk)
