"""The bars and cells that every chart is made of."""

from collections.abc import Callable, Iterable
from html import escape
from typing import NamedTuple

from django.urls import reverse
from django.utils.safestring import mark_safe


class Mark(NamedTuple):
    tone: str
    title: str = ""
    url: str = ""
    style: str = ""


def draw(marks: Iterable[Mark]) -> str:
    """A chart may have a thousand marks, for which a template's loop is too slow.

    The keyboard passes them by: each chart has a table or a legend with the same links.
    """
    return mark_safe("".join(map(_element, marks)))  # noqa: S308 - each value is escaped


def _element(mark: Mark) -> str:
    link = f' href="{escape(mark.url)}" tabindex="-1"' if mark.url else ""
    return f'<a class="tone-{escape(mark.tone)}" title="{escape(mark.title)}" style="{escape(mark.style)}"{link}></a>'


def numbered_url(name: str, *arguments: object) -> Callable[[int], str]:
    """Reverse once for many addresses that differ in one number. `...` among the arguments marks its place."""
    placeholder = 10**18
    url = reverse(name, args=[placeholder if each is ... else each for each in arguments])
    before, _, after = url.partition(str(placeholder))
    return lambda number: f"{before}{number}{after}"
