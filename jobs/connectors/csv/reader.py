"""CSV, and the same with any other separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Unpack

from jobs.connectors.csv.stray_quotes import refuse_swallowed_rows
from jobs.definition.errors import BadFile, BadRecord, DefinitionError
from jobs.files.reading.controls import Control, ControlledReader
from jobs.files.reading.cursor import Row
from jobs.files.reading.dialect import Dialect, dialect_of
from jobs.files.reading.header import Header, TopRow, wanted_header
from jobs.files.reading.header_search import SEARCH, find_delimiter, find_header
from jobs.files.reading.layouts import Delimited, pick, pick_columns, wrong_count
from jobs.files.reading.lines import BYTE_ORDER_MARK
from jobs.files.reading.reader import Files, QuotingOptions, fixed_options
from jobs.files.reading.source import Source
from jobs.files.reading.text import LineCursor
from jobs.records import limits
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
        header_line: int | None = None,
        **options: Unpack[QuotingOptions],
    ) -> None:
        fixed = fixed_options(options, delimiter=delimiter, header_line=header_line)
        super().__init__(file, record, fixed, trailer=trailer)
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
        self.header: Header | None = None
        self._latest_cells: list[object] = []
        """Outlive their chunk, to be freed in the order in which they were made. Freed a column at a time, they leave
        the allocator's lists shuffled, and cache misses then make a load a fifth slower."""
        self.unclosed_until = 0
        """A quote that is open at the end of any line before this one is known never to be closed."""
        delimiter = self._stated_delimiter()
        self.options = replace(self.options, delimiter=None)  # A trailer's layout has a separator of its own.
        top = self.lines.peek(SEARCH)
        if reader.layout:
            self.schema, self.places = reader.layout.schema, reader.layout.places
            self.width = self.named = reader.layout.width
            self._use(delimiter or ",", next(filter(self._is_filled, top), ""))
            self._learn_width(list(self._top_rows(top, self.dialect)))
        else:
            self._read_header(reader.schema, delimiter, top)
        if reader.layout or not reader.schema:
            self.cure = "Check that it is the right file, or set the file's delimiter option."
            self.cure_option = "delimiter"
        self.account.report.options["delimiter"] = self.dialect.delimiter

    def is_record(self, line: str) -> bool:
        return self._is_filled(line) and not self.dialect.is_blank(line, self.width)

    def rest_of(self, first: str) -> str:
        """A quoted field goes on over line ends, unless that leads nowhere: then only its first line is at fault."""
        if self.dialect.is_plain(first) or self.lines.number <= self.unclosed_until:
            return ""
        rest: list[str] = []
        try:
            cells = next(self.dialect.parse(chain([first], self._lines_within_limit(rest)), loosely=True))
        except csv.Error:
            self.unclosed_until = self.lines.number + len(rest) - 1
            return ""
        except BadRecord:
            return ""
        if len(cells) != self.width and any(line.count(self.dialect.delimiter) + 1 >= self.width for line in rest):
            return ""
        self.lines.skip(len(rest))
        return "".join(rest)

    def split(self, raw: str) -> Row:
        cells = self.dialect.split(raw)
        if self.header and self.header.may_recur_in(raw):
            self.header.refuse_header(cells, self.lines.number - 1)
        has_named_columns = len(cells) == self.named and (self.width < self.named or cells[-1])
        if len(cells) != self.width and not has_named_columns:
            raise wrong_count(len(cells) - max(self.width - self.named, 0), self.named)
        if self.width > self.named and "".join(cells[self.named :]).strip():
            raise wrong_count(len(cells), self.named)
        if self.header and self.header.vacant:
            self.header.refuse_stray_value(cells)
        if ("\n" in raw or "\r" in raw) and not self.options.quote:
            refuse_swallowed_rows(cells, self.dialect.delimiter, spaced=self.dialect.spaced)
        return self.schema, pick(self.places, cells)

    def odd_lines(self, lines: list[str]) -> list[int]:
        delimiter, quote, count = self.dialect.delimiter, self.dialect.quote or "\0", self.width - 1
        return [
            index
            for index, line in enumerate(lines)
            if (line.count(quote) % 2 if quote in line else line.count(delimiter) != count)
        ]

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        del self._latest_cells[:-1]
        text = "".join(lines)
        if self.dialect.is_plain(text) and not self.dialect.spaced:
            columns = self._columns_by_split(text, len(lines))
        else:
            columns = None if self.dialect.has_space_before_quote(text) else self._columns_by_csv(lines)
        if columns is None or any(map(any, columns[self.named :])):
            return None
        if not all(map(str.strip, columns[0])) and not all(map(self.is_record, lines)):
            return None
        if self.header and any(any(columns[place]) for place in self.header.vacant if place < self.width):
            return None
        if self.header and self.header.may_recur_among(lines, columns):
            return None
        return pick_columns(self.places, columns, len(lines))

    def _columns_by_split(self, text: str, count: int) -> list[Sequence[str]] | None:
        """With each line end as a cell of its own, the ends fall in one column only if all lines have the width."""
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        step, delimiter = self.width + 1, self.dialect.delimiter
        cells = text.removesuffix("\n").replace("\n", f"{delimiter}\n{delimiter}").split(delimiter, count * step)
        if len(cells) != count * step - 1 or cells[self.width :: step].count("\n") != count - 1:
            return None
        self._latest_cells.append(cells)
        return [cells[place::step] for place in range(self.width)]

    def _columns_by_csv(self, lines: list[str]) -> list[Sequence[str]] | None:
        try:
            rows = list(self.dialect.parse(lines))
        except csv.Error:
            return None
        if len(rows) != len(lines) or set(map(len, rows)) != {self.width}:
            return None
        self._latest_cells.append(rows)
        return list(zip(*rows, strict=True))

    def _lines_within_limit(self, seen: list[str]) -> Iterator[str]:
        """Stops at too many fields, or each line that closes a quote and opens another would be read on from."""
        room, fields = limits.RECORD_SIZE, 1
        for line in self.lines.ahead():
            if (room := room - len(line)) < 0:
                return
            if fields > 2 * self.width:
                raise wrong_count(fields, self.width)
            if (quote := self.dialect.quote) and quote in line:
                fields += len(next(self.dialect.parse([quote + line], strict=False, loosely=True))) - 1
            seen.append(line)
            yield line

    def _is_filled(self, line: str) -> bool:
        return super().is_record(line)

    @property
    def _not_separators(self) -> tuple[str | None, ...]:
        return "\r", "\n", self.options.quote or '"', self.options.escape

    def _stated_delimiter(self) -> str | None:
        delimiter = self.source.options.delimiter
        if found := SEPARATOR_LINE.fullmatch("".join(self.lines.peek(1))):
            self.lines.skip(1)
            self.account.add_title(1, found[0])
            delimiter = delimiter or found[1]
        if delimiter and delimiter.lower() in ("tab", "\\t"):
            return "\t"
        if delimiter and (len(delimiter) > 1 or delimiter in self._not_separators):
            problem = (
                "The separator must be one character other than the quote and the escape. "
                "Set the file's delimiter option to one."
            )
            raise BadFile(self.name, problem, cause="Wrong separator", read_option="delimiter")
        return delimiter

    def _use(self, delimiter: str, first: str) -> None:
        """The first row shows whether a space follows each separator, or belongs to the value."""
        dialect = dialect_of(delimiter, self.options)
        unquoted = "x".join(first.split(dialect.quote)[::2]) if dialect.quote else first
        after = unquoted.rstrip(f"{delimiter} \r\n").split(delimiter, limits.COLUMNS)[1:]
        spaced = delimiter != " " and bool(after) and all(map(str.startswith, after, repeat(" ")))
        self.dialect: Dialect = replace(dialect, spaced=spaced)

    def _read_header(self, schema: Schema | None, delimiter: str | None, top: list[str]) -> None:
        first, stated = self.lines.number, self.options.header_line
        if not delimiter:
            marks = [mark for mark in DELIMITERS if mark not in self._not_separators]
            tables = {mark: self._top_rows(top, dialect_of(mark, self.options)) for mark in marks}
            delimiter = find_delimiter(self.name, schema, tables, stated)
        if not (rows := list(self._top_rows(top, dialect_of(delimiter, self.options)))):
            raise self.source.empty(wanted_header(schema))
        self.header = header = find_header(self.name, schema, rows, stated, _option_for)
        header.describe(self.account.report)
        self.schema, self.places, self.width = header.schema, header.places, len(header.row.cells)
        start, end = header.row.line - first, header.row.line - first + header.row.height
        self._use(delimiter, "".join(top[start:end]))
        for number, line in enumerate(top[:start], first):
            self.pass_over(line, number)
        self.account.passed["header"] += header.row.height
        self.lines.skip(end)
        below = [row for row in rows if row.line > header.row.line]
        # A value under no heading may have been pushed there by a stray separator, unless every row has one.
        self.named = max(
            place + 1
            for place in header.names
            if place in self.places or header.row.has_value(place) or all(row.has_value(place) for row in below)
        )
        self._learn_width(below)

    def _top_rows(self, top: list[str], dialect: Dialect) -> Iterator[TopRow]:
        """Those with a value. A title may have a stray quote, which then costs only its own line."""
        # The bound keeps a line of nothing but separators from becoming millions of cells.
        lines = [line[: limits.MB].removeprefix(BYTE_ORDER_MARK) for line in top]
        start = 0
        while start < len(lines):
            row = TopRow(self.lines.number + start, ())
            if self._is_filled(lines[start]):
                parsed = dialect.parse(lines[start:], loosely=True)
                try:
                    row = TopRow(row.line, next(parsed), parsed.line_num)
                except csv.Error:
                    row = TopRow(row.line, next(dialect.parse([lines[start]], strict=False, loosely=True)))
            start += row.height
            if row.filled:
                yield row

    def _learn_width(self, rows: Sequence[TopRow]) -> None:
        """Rows may end in one separator more, or leave off last columns that are not used, if all at the top do.

        Where only some do, their values may have shifted.
        """
        used = max(place or 0 for place in self.places) + 1 if self.header else self.named
        widths = {
            width
            for row in rows
            if used <= (width := len(row.cells)) <= max(self.width, self.named + 1)
            and not "".join(row.cells[self.named :]).strip()
        }
        if len(widths) == 1:
            self.width = widths.pop()


def _option_for(row: TopRow) -> str:
    return "delimiter" if len(row.filled) == 1 else ""
