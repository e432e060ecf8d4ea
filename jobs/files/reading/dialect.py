"""How delimited text separates, quotes and escapes its values."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Protocol

from jobs.definition.errors import BadRecord
from jobs.definition.read_options import NO_QUOTE, ReadOptions
from jobs.records import limits

# The limit is the csv module's own, for the whole process, and is 128 KB unless it is raised.
csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_SIZE + limits.MB))

OTHER_QUOTING = "If the file quotes in another way, set its quote option or its escape option."
STAND_IN = "\udcfe"
"""For a separator of several characters, which the csv module does not take. No valid text holds it."""


class ParsedRows(Protocol):
    @property
    def line_num(self) -> int: ...

    def __iter__(self) -> Iterator[list[str]]: ...

    def __next__(self) -> list[str]: ...


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    """Empty if nothing is quoted."""
    escape: str = ""
    spaced: bool = False
    """True if a space after a separator is no part of the value."""

    def is_plain(self, text: str) -> bool:
        """Whether each separator in the text separates, and each line end ends a row."""
        return not ((self.quote and self.quote in text) or (self.escape and self.escape in text))

    def has_space_before_quote(self, text: str) -> bool:
        return bool(self.quote and not self.spaced and f" {self.quote}" in text and self._late_quote.search(text))

    def parse(self, lines: Iterable[str], *, strict: bool = True, loosely: bool = False) -> ParsedRows:
        """`loosely`, a space after a separator is always dropped, so that a quote may follow it."""
        return csv.reader(
            map(self._keeping_other_escapes, lines) if self.escape else lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.spaced or (loosely and self.delimiter != " "),
            strict=strict,
        )

    def split(self, text: str) -> list[str]:
        """The cells of one row, or raise `BadRecord`."""
        if self.is_plain(text) and "\n" not in text and "\r" not in text:
            cells = text.split(self.delimiter, 2 * limits.COLUMNS)
            return [cell.lstrip(" ") for cell in cells] if self.spaced else cells
        if len(self.delimiter) > 1:
            cells = self._with_stand_in.split(text.replace(self.delimiter, STAND_IN))
            return [cell.replace(STAND_IN, self.delimiter) for cell in cells]
        if self.quote and self.delimiter != " " and (f" {self.quote}" in text or f"{self.quote} " in text):
            text = self._quoted_value.sub(r"\1", text)
        try:
            return next(self.parse([text + "\n"]))
        except csv.Error as error:
            if "end of data" in str(error):
                raise BadRecord(
                    f"A quote is opened and never closed. {OTHER_QUOTING}", cause="Unclosed quote", read_option="quote"
                ) from None
            if "new-line" in str(error):
                raise BadRecord("It has a line break outside quotes.", cause="Stray line break") from None
            message = f"Text follows a closing quote. Within quotes, write a quote twice. {OTHER_QUOTING}"
            raise BadRecord(message, cause="Misplaced quote", read_option="quote") from None

    def is_blank(self, line: str, width: int) -> bool:
        """A spreadsheet saves an empty row as its separators. In a file of one column, "" is a value."""
        return bool(self._bare.fullmatch(line) or (width > 1 and self.quote and self._empty_quotes.fullmatch(line)))

    def _keeping_other_escapes(self, line: str) -> str:
        """The csv module would read C:\\new as C:new, and the \\N of a missing value as N."""
        special = (self.escape, self.quote, self.delimiter)
        return self._escaped.sub(lambda found: found[0] if found[1] in special else self.escape + found[0], line)

    @cached_property
    def _with_stand_in(self) -> "Dialect":
        return replace(self, delimiter=STAND_IN)

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        return re.compile(rf"{re.escape(self.escape)}([^\r\n])")

    @cached_property
    def _bare(self) -> re.Pattern[str]:
        return re.compile(rf"[\s{re.escape(self.delimiter)}]*+")

    @cached_property
    def _empty_quotes(self) -> re.Pattern[str]:
        empty = re.escape(self.quote * 2)
        return re.compile(rf" *+{empty}(?:{re.escape(self.delimiter)} *+{empty})*+[\r\n]*+")

    @cached_property
    def _late_quote(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![^{re.escape(self.delimiter)}\r\n]) ++{re.escape(self.quote)}")

    @cached_property
    def _quoted_value(self) -> re.Pattern[str]:
        """With the spaces around it."""
        delimiter, quote, escape = map(re.escape, (self.delimiter, self.quote, self.escape))
        inside = rf"[^{quote}{escape}]++|{quote}{quote}" + (f"|{escape}." if escape else "")
        return re.compile(rf"(?<![^{delimiter}]) *+({quote}(?:{inside})*+{quote}) *+(?![^{delimiter}])", re.DOTALL)


@lru_cache(maxsize=64)
def dialect_of(delimiter: str, options: ReadOptions) -> Dialect:
    """To escape a quote with a quote is to write it twice, which needs no option."""
    quote = "" if options.quote == NO_QUOTE else options.quote or '"'
    return Dialect(delimiter, quote, "" if options.escape == quote else options.escape or "")
