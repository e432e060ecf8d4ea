"""Reads from a page's address which part of a long list it shows."""

from django.db.models import QuerySet
from django.http import HttpRequest

from jobs.models.paging import M, Page, page_beside


def paginate(
    request: HttpRequest, rows: QuerySet[M], *, size: int = 50, newest_first: bool = True, key: str = "pk"
) -> Page[M]:
    """`key` names a whole-number field that is unique among the rows. A page whose rows are gone gives the first."""
    after, before = number(request, "after"), number(request, "before")
    page = page_beside(rows, after, before, size=size, newest_first=newest_first, key=key)
    if page.rows or (after is None and before is None):
        return page
    return page_beside(rows, None, None, size=size, newest_first=newest_first, key=key)


def number(request: HttpRequest, name: str) -> int | None:
    """A whole number from the address, or None for anything else."""
    return whole_number(request.GET.get(name, ""))


def whole_number(text: str) -> int | None:
    """None for anything that could not be an id or a count."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None
