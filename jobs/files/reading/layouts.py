"""How one line splits into a record's cells: at a delimiter, at fixed positions, or by a regular expression."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import repeat, takewhile
from operator import itemgetter
from typing import Any, Literal

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.definition.read_options import ReadOptions
from jobs.files.reading.dialect import dialect_of
from jobs.records import limits
from jobs.records.conversion import Cells
from jobs.records.fields import positions
from jobs.records.numbers import Number, Scaled
from jobs.records.schema import schema_of, schema_of_names


class Layout(ABC):
    """`names` are the line's columns. One that the record has no field for is passed over."""

    def __init__(self, record: type, names: Sequence[str]) -> None:
        self.record = record
        self.schema = schema_of_names(tuple(names)) if record is dict else schema_of(record)
        self.places: list[int | None] = []
        by_column = positions(self.schema.fields, names)
        for field, found in zip(self.schema.fields, by_column, strict=True):
            places = [names.index(field.name)] if field.name in names else found
            if not places and not field.default:
                raise DefinitionError(f"The layout of {record.__name__} has no column for {field.name}. Add one.")
            self.places.append(places[0] if places else None)

    @abstractmethod
    def split(self, line: str, options: ReadOptions) -> Cells:
        """A cell for each field, or raise `BadRecord`."""

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        """The columns of many lines, ends and all, if `split` would take every one and none is blank."""
        return None


def pick(places: Sequence[int | None], cells: Cells) -> Cells:
    return [None if place is None else cells[place] for place in places]


def pick_columns(places: Sequence[int | None], columns: Sequence[Cells], height: int) -> list[Cells]:
    return [[None] * height if place is None else columns[place] for place in places]


def wrong_count(count: int, wanted: int) -> BadRecord:
    found = f"over {2 * limits.COLUMNS:,}" if count > 2 * limits.COLUMNS else f"{count:,}"
    message = f"It has {found} field{'' if count == 1 else 's'} where there should be {wanted:,}."
    if count < wanted:
        return BadRecord(message, cause="Too few fields")
    return BadRecord(f"{message} Put quotes around a value that holds the separator.", cause="Too many fields")


class Delimited(Layout):
    """The columns are the record's fields in order, unless `columns` names them."""

    def __init__(self, record: type, delimiter: str = ",", *, columns: Sequence[str] | None = None) -> None:
        if not delimiter:
            raise DefinitionError('A delimiter is one character or several, such as ";" or "||". It cannot be empty.')
        names = list(columns or (field.name for field in schema_of(record).fields))
        super().__init__(record, names)
        self.delimiter = delimiter
        self.width = len(names)

    def split(self, line: str, options: ReadOptions) -> Cells:
        cells = dialect_of(options.delimiter or self.delimiter, options).split(line)
        if len(cells) != self.width:
            raise wrong_count(len(cells), self.width)
        return pick(self.places, cells)


Widths = Sequence[int] | Mapping[str, int] | Mapping[str, tuple[int, int]]


class FixedWidth(Layout):
    """`widths` is a width for each field, or a width by column, or the first and last position by column, from 1."""

    CUT_NUMBER = re.compile(r" +\S|[-+]?0\d")

    def __init__(self, record: type, widths: Widths, *, unit: Literal["characters", "bytes"] = "characters") -> None:
        if unit not in ("characters", "bytes"):
            raise DefinitionError(f'unit is "characters" or "bytes", not {unit!r}.')
        names = list(widths) if isinstance(widths, Mapping) else [field.name for field in schema_of(record).fields]
        sizes: list[Any] = list(widths.values() if isinstance(widths, Mapping) else widths)
        if len(sizes) != len(names):
            raise DefinitionError(f"{record.__name__} has {len(names)} fields, but {len(sizes)} widths are given.")
        super().__init__(record, [str(name) for name in names])
        self.unit = unit
        self.spans = _spans(sizes)
        self.length = max(span.stop for span in self.spans)
        self.open_ended = not isinstance(sizes[-1], int)
        self.numbers = [
            (field.kind, place)
            for field, place in zip(self.schema.fields, self.places, strict=True)
            if place is not None and isinstance(field.kind, Number | Scaled)
        ]

    def split(self, line: str, options: ReadOptions) -> Cells:
        if self.unit == "bytes" and not line.isascii():
            encoding = options.encoding or "utf-8"
            try:
                data = line.encode(encoding)
                cells = [data[span].decode(encoding) for span in [*self.spans, slice(self.length, None)]]
            except UnicodeError:
                message = "A column ends in the middle of a character. The layout counts bytes."
                raise BadRecord(message, cause="Column ends within a character") from None
            length, rest = len(data), cells.pop()
        else:
            cells, length, rest = [line[span] for span in self.spans], len(line), line[self.length :]
        if (rest.strip() and not self.open_ended) or (length < self.length and self._is_cut(cells, length)):
            message = f"The line is {length:,} {self.unit} long where it should be {self.length:,}."
            raise BadRecord(message, cause="Line too long" if rest else "Line too short")
        return pick(self.places, [cell.strip() for cell in cells])

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        lines = list(map(str.rstrip, lines, repeat("\r\n")))
        lengths = set(map(len, lines))
        may_be_cut = any(self.spans[place].stop > min(lengths) for _, place in self.numbers)
        if may_be_cut or (max(lengths) > self.length and not self.open_ended):
            return None
        if not all(map(str.strip, lines)) or (self.unit == "bytes" and not all(map(str.isascii, lines))):
            return None
        return [
            [None] * len(lines) if place is None else list(map(str.strip, map(itemgetter(self.spans[place]), lines)))
            for place in self.places
        ]

    def _is_cut(self, cells: list[str], length: int) -> bool:
        """An editor trims only spaces, so a line cannot end within a number that is set to the right."""
        for kind, place in self.numbers:
            cell = cells[place] if self.spans[place].stop > length else ""
            if cell.strip() and (isinstance(kind, Scaled) or self.CUT_NUMBER.match(cell)):
                return True
        return False


def _spans(sizes: Sequence[int | tuple[int, int]]) -> list[slice]:
    spans: list[slice] = []
    for size in sizes:
        after = spans[-1].stop if spans else 0
        span = slice(after, after + size) if isinstance(size, int) else slice(size[0] - 1, size[1])
        if not 0 <= span.start < span.stop:
            raise DefinitionError(f"{size} is neither a width nor a first and last position, counted from 1.")
        spans.append(span)
    return spans


class Regex(Layout):
    """The whole line must match. Groups fill the fields of the same name or, if none is named, in order."""

    def __init__(self, record: type, pattern: str | re.Pattern[str]) -> None:
        self.pattern = re.compile(pattern, re.DOTALL) if isinstance(pattern, str) else pattern
        named = self.pattern.groupindex
        names = list(named or [field.name for field in schema_of(record).fields][: self.pattern.groups])
        super().__init__(record, names)
        if named:
            self.places = [None if place is None else named[names[place]] - 1 for place in self.places]

    def split(self, line: str, options: ReadOptions) -> Cells:
        if not (found := self.pattern.fullmatch(line) or self.pattern.fullmatch(line.rstrip())):
            raise BadRecord("The line does not have the form that the job expects.", cause="Line does not match")
        return pick(self.places, found.groups(""))

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        matches = map(self.pattern.fullmatch, map(str.rstrip, lines, repeat("\r\n")))
        rows = [found.groups("") for found in takewhile(bool, matches) if found]
        if len(rows) < len(lines) or any(map(str.isspace, lines)):
            return None
        return pick_columns(self.places, list(zip(*rows, strict=True)), len(lines))
