"""How to read a file, where the operator or the job has to say."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from jobs.definition.errors import DefinitionError

NO_QUOTE = "none"


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """None leaves an option to the job, and then to the reader."""

    encoding: str | None = None
    delimiter: str | None = None
    date_order: Literal["DMY", "MDY", "YMD"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    sheet: str | None = None
    header_line: int | str | None = None
    quote: str | None = None
    escape: str | None = None
    century: int | str | None = None
    date_serials: int | str | None = None
    empty_values: str | None = None

    def __post_init__(self) -> None:
        for name, check in CHECKS.items():
            if (value := getattr(self, name)) is not None:
                text = ",".join(value) if isinstance(value, list | tuple) else str(value)
                try:
                    object.__setattr__(self, name, check(text))
                except ValueError as expected:
                    raise DefinitionError(f"The read option {name} is {value!r}. It must be {expected}.") from None

    def given(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name))}


def _matching(pattern: str, expected: str, **words: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        text = words.get(text.strip().lower(), text.strip())
        if not re.fullmatch(pattern, text):
            raise ValueError(expected)
        return text

    return check


CHECKS = {
    "header_line": _matching("[1-9][0-9]?|100", "a line number from 1 to 100"),
    "quote": _matching(rf"[^\w\s]|{NO_QUOTE}", f"""one sign, such as ', or the word "{NO_QUOTE}\"""", none=NO_QUOTE),
    "escape": _matching(r"[^\w\s]", 'one sign, or the word "backslash"', backslash="\\"),
    "century": _matching("[12][0-9]{3}", "the first of a hundred years, such as 2000 or 1950"),
    "date_serials": _matching("1900|1904", "1900 or 1904, the year from which the spreadsheet counts days"),
    "empty_values": _matching(r".*[^,\s].*", "words with commas between them, such as n/a,NULL"),
}
"""Each gives an option's text in its usual form, or raises `ValueError` with what it has to be."""
