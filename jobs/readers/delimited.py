"""CSV, and the same with any other separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Unpack

from jobs.definition.errors import BadFile, BadRecord, DefinitionError
from jobs.definition.files import ReadOptions
from jobs.readers import limits
from jobs.readers.controls import Control, ControlledReader
from jobs.readers.cursor import Row
from jobs.readers.files import Files, Options
from jobs.readers.header import SEARCH, Heading, choose_header, match_header, wanted_header
from jobs.readers.layouts import Delimited, pick, pick_columns, split_delimited, wrong_count
from jobs.readers.source import Source
from jobs.readers.stray_quotes import refuse_swallowed_rows
from jobs.readers.text import LineCursor
from jobs.records.conversion import Cells
from jobs.records.schema import Schema

DELIMITERS = ",;\t|"
SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', re.IGNORECASE)


class CsvReader(ControlledReader):
    """Delimited text. Without a header, the columns are the record's fields in order, or those of `columns`."""

    def __init__(
        self,
        file: Files,
        record: type = dict,
        header: bool = True,
        delimiter: str | None = None,
        *,
        columns: Sequence[str] | None = None,
        comment: str = "",
        trailer: Control | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(file, record, ReadOptions(delimiter=delimiter, **options), trailer=trailer)
        if header and columns:
            raise DefinitionError("columns= names the columns of a file that has no header. Add header=False.")
        self.layout = None if header else Delimited(record, columns=columns)
        self.comment = comment
        self.check_totals([self.schema] if self.schema else [])

    def cursor(self, source: Source) -> "CsvCursor":
        return CsvCursor(source, self)


class CsvCursor(LineCursor):
    wanted = "CSV"
    schema: Schema

    def __init__(self, source: Source, reader: CsvReader) -> None:
        super().__init__(source, reader.schema, comment=reader.comment, trailer="trailer" in reader.controls)
        self.lines.text.refuse_markup("".join(self.lines.peek(10)))
        self.header: Sequence[str] = ()
        self._latest_cells: list[object] = []
        """Outlive their chunk, to be freed in the order in which they were made. Freed a column at a time, they leave
        the allocator's lists shuffled, and cache misses then make a load a fifth slower."""
        self.unclosed_until = 0
        """A quote that is open at the end of any line before this one is known never to be closed."""
        delimiter = self._stated_delimiter()
        if reader.layout:
            self.schema, self.places, self.width = reader.layout.schema, reader.layout.places, reader.layout.width
            self.named = self.width
            self._use(delimiter or ",", next(filter(self._is_filled, self.lines.peek(SEARCH)), ""))
        else:
            self._read_header(reader.schema, delimiter)
        if reader.layout or not reader.schema:
            self.cure = "Check that it is the right file, or set the file's delimiter option."
        self._allow_for_trailing_separator()

    def is_record(self, line: str) -> bool:
        if self.bare.fullmatch(line):
            with suppress(BadRecord):
                cells = split_delimited(line.rstrip("\r\n"), self.delimiter, spaced=self.spaced)
                return bool("".join(cells).strip()) and self._is_filled(line)
        return self._is_filled(line)

    def rest_of(self, first: str) -> str:
        """A quoted field goes on over line ends, unless that leads nowhere: then only its first line is at fault."""
        if '"' not in first or self.lines.number <= self.unclosed_until:
            return ""
        rest: list[str] = []
        try:
            cells = next(self._parse(chain([first], self._lines_within_limit(rest)), strict=True))
        except csv.Error:
            self.unclosed_until = self.lines.number + len(rest) - 1
            return ""
        except BadRecord:
            return ""
        if rest and len(cells) != self.width and any(line.count(self.delimiter) + 1 >= self.width for line in rest):
            return ""
        self.lines.skip(len(rest))
        return "".join(rest)

    def split(self, raw: str) -> Row:
        cells = split_delimited(raw, self.delimiter, spaced=self.spaced)
        lacks_only_padding = self.padded and len(cells) == self.named and cells[-1]
        if len(cells) != self.width and not lacks_only_padding:
            raise wrong_count(len(cells) - (self.width - self.named), self.named)
        if self.padded and "".join(cells[self.named :]).strip():
            raise wrong_count(len(cells), self.named)
        if self.named > 1 and cells == self.header:
            raise BadRecord("The line repeats the header.", cause="Repeated header")
        if "\n" in raw or "\r" in raw:
            refuse_swallowed_rows(cells, self.delimiter, spaced=self.spaced)
        return self.schema, pick(self.places, cells)

    def odd_lines(self, lines: list[str]) -> list[int]:
        delimiter, count = self.delimiter, self.width - 1
        return [
            index
            for index, line in enumerate(lines)
            if (line.count('"') % 2 if '"' in line else line.count(delimiter) != count)
        ]

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        del self._latest_cells[:-1]
        text = "".join(lines)
        columns = (
            self._columns_by_csv(lines) if '"' in text or self.spaced else self._columns_by_split(text, len(lines))
        )
        if columns is None or (self.padded and any(map(any, columns[self.named :]))):
            return None
        if not all(map(str.strip, columns[0])) and not all(map(self.is_record, lines)):
            return None
        if self.header and self.header[self.named - 1] in columns[self.named - 1]:
            return None
        return pick_columns(self.places, columns, len(lines))

    def _columns_by_split(self, text: str, count: int) -> list[Sequence[str]] | None:
        """With each line end as a cell of its own, the ends fall in one column only if all lines have the width."""
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        step, delimiter = self.width + 1, self.delimiter
        cells = text.removesuffix("\n").replace("\n", f"{delimiter}\n{delimiter}").split(delimiter, count * step)
        if len(cells) != count * step - 1 or cells[self.width :: step].count("\n") != count - 1:
            return None
        self._latest_cells.append(cells)
        return [cells[place::step] for place in range(self.width)]

    def _columns_by_csv(self, lines: list[str]) -> list[Sequence[str]] | None:
        try:
            rows = list(self._parse(iter(lines), strict=True))
        except csv.Error:
            return None
        if len(rows) != len(lines) or set(map(len, rows)) != {self.width}:
            return None
        self._latest_cells.append(rows)
        return list(zip(*rows, strict=True))

    def _parse(self, lines: Iterator[str], *, strict: bool) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict)

    def _lines_within_limit(self, seen: list[str]) -> Iterator[str]:
        """Stops at too many fields, or each line that closes a quote and opens another would be read on from."""
        room, fields = limits.RECORD_SIZE, 1
        for line in self.lines.ahead():
            if (room := room - len(line)) < 0:
                return
            if fields > 2 * self.width:
                raise wrong_count(fields, self.width)
            if '"' in line:
                fields += len(next(self._parse(iter(['"' + line]), strict=False))) - 1
            seen.append(line)
            yield line

    def _is_filled(self, line: str) -> bool:
        return super().is_record(line)

    def _stated_delimiter(self) -> str | None:
        delimiter = self.source.options.delimiter
        if found := SEPARATOR_LINE.fullmatch("".join(self.lines.peek(1))):
            self.lines.skip(1)
            delimiter = delimiter or found[1]
        if delimiter and delimiter.lower() in ("tab", "\\t"):
            return "\t"
        if delimiter and (len(delimiter) > 1 or delimiter in '"\r\n'):
            problem = "The separator must be one character other than a quote. Set the file's delimiter option to one."
            raise BadFile(self.name, problem, cause="Wrong separator")
        return delimiter

    def _use(self, delimiter: str, first: str) -> None:
        """The first row shows whether a space follows each separator, or belongs to the value."""
        self.delimiter = delimiter
        self.bare = re.compile(rf'[\s"{re.escape(delimiter)}]*+')
        after = re.sub(r'"[^"]*"', "x", first).rstrip(f"{delimiter} \r\n").split(delimiter, limits.COLUMNS)[1:]
        self.spaced = delimiter != " " and bool(after) and all(map(str.startswith, after, repeat(" ")))

    def _read_header(self, schema: Schema | None, delimiter: str | None) -> None:
        top = self.lines.peek(SEARCH)
        heading = choose_header(schema, self._headings(top, delimiter or DELIMITERS))
        if heading is None:
            raise self.source.empty(wanted_header(schema))
        cure = ", or set the file's delimiter option" if len(heading.filled) == 1 else ""
        self.schema, self.places = match_header(self.name, schema, heading, cure)
        start = heading.line - self.lines.number
        self._use(heading.delimiter, "".join(top[start : start + heading.height]))
        self.lines.skip(start + heading.height)
        self.header, self.width = heading.names, len(heading.names)
        self.named = max(place for place, name in enumerate(heading.names, 1) if name.strip())

    def _headings(self, top: list[str], delimiters: str) -> Iterator[Heading]:
        for start, line in enumerate(top):
            for delimiter in delimiters if self._is_filled(line) else ():
                with suppress(csv.Error):
                    # The bound keeps a line of nothing but separators from becoming millions of cells.
                    lines = (each[: limits.MB] for each in top[start : start + 10])
                    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
                    yield Heading(self.lines.number + start, next(rows), delimiter, rows.line_num)

    def _allow_for_trailing_separator(self) -> None:
        """Only if most rows have one: in a single row, it may mean that the values have shifted."""
        widths: Counter[int] = Counter({self.width: 0})
        unnamed = 0
        for line in filter(self.is_record, self.lines.peek(SEARCH)):
            with suppress(BadRecord):
                cells = split_delimited(line.rstrip("\r\n"), self.delimiter, spaced=self.spaced)
                if not "".join(cells[self.named :]).strip() and len(cells) in (self.named, self.named + 1, self.width):
                    widths[len(cells)] += 1
                elif len(cells) == self.width:
                    unnamed += 1
        if 2 * unnamed > widths.total():
            self.named = self.width
        else:
            [(self.width, _)] = widths.most_common(1)
        self.padded = self.width > self.named
