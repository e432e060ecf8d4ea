"""The bars and cells that every chart is made of."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from django.urls import reverse
from django.utils.html import format_html_join


class Mark(NamedTuple):
    tone: str
    title: str = ""
    url: str = ""
    style: str = ""


def draw(marks: Iterable[Mark]) -> str:
    """A chart may have a thousand marks, for which a template's loop is too slow.

    The keyboard passes them by: each chart has a table or a legend with the same links.
    """
    rows = (("href" if mark.url else "data-href", *mark) for mark in marks)
    return format_html_join("", '<a class="tone-{1}" title="{2}" {0}="{3}" style="{4}" tabindex="-1"></a>', rows)


def numbered_url(name: str, *before: object) -> Callable[[int], str]:
    """For many addresses that differ only in their last part, which is a number."""
    stem = reverse(name, args=[*before, 0]).removesuffix("0/")
    return lambda number: f"{stem}{number}/"
