"""Files of lines with no header row: fixed width, matched by a pattern, or of several record types."""

import re
from collections.abc import Mapping
from typing import Literal, Unpack

from jobs.connectors.lines.groups import LineGroup
from jobs.definition.errors import BadRecord, DefinitionError
from jobs.files.reading.controls import Control, ControlledReader
from jobs.files.reading.cursor import FileRows, Row, Unsplit
from jobs.files.reading.layouts import FixedWidth, Layout, Regex, Widths
from jobs.files.reading.lines import split_lines
from jobs.files.reading.reader import Files, QuotingOptions, fixed_options
from jobs.files.reading.source import Source
from jobs.files.reading.text import LineCursor
from jobs.records.conversion import Cells
from jobs.records.text import listing, quoted

RECORD_TYPE = "(type)"
"""In a file of several record types, the field of a skipped record that says which it is."""


class LineOptions(QuotingOptions, total=False):
    header: Control | None
    trailer: Control | None
    skip_lines: int
    comment: str
    starts: str | None


class LineReader(ControlledReader):
    """Splits each line by a layout, or by the layout whose prefix it starts with.

    With `starts`, a line that this pattern does not match is more of the record before it. With `group`, the lines
    fill that dataclass's fields by type, and a line of its first field's type starts the next record.
    """

    def __init__(
        self,
        file: Files,
        layout: Layout | Mapping[str, Layout],
        *,
        group: type | None = None,
        header: Control | None = None,
        trailer: Control | None = None,
        skip_lines: int = 0,
        comment: str = "",
        starts: str | None = None,
        **options: Unpack[QuotingOptions],
    ) -> None:
        super().__init__(file, group or dict, fixed_options(options), header=header, trailer=trailer)
        layouts = {"": layout} if isinstance(layout, Layout) else layout
        self.layouts = dict(sorted(layouts.items(), key=lambda pair: -len(pair[0])))
        if not layouts or (len(layouts) > 1 and any(each.record is dict for each in layouts.values())):
            raise DefinitionError("Give a layout for each prefix, with a dataclass as its record type.")
        if group and starts:
            raise DefinitionError("group= and starts= are two ways to join lines into a record. Choose one.")
        schemas = [each.schema for each in layouts.values()]
        if len({schema.name for schema in schemas}) < len({each.record for each in layouts.values()}):
            raise DefinitionError("Two of the file's record types have the same name. Rename one.")
        self.group = LineGroup(group, list(layouts.values())) if group else None
        self.schema = self.schema or (schemas[0] if len(schemas) == 1 else None)
        self.skip_lines = skip_lines
        self.comment = comment
        self.starts = re.compile(starts) if starts else None
        self.reads_ahead = self.reads_ahead and not any(schema.runs_job_code for schema in schemas)
        self.check_totals(schemas)

    def cursor(self, source: Source) -> "LayoutCursor":
        return GroupCursor(source, self, self.group) if self.group else LayoutCursor(source, self)


class FixedWidthReader(LineReader):
    def __init__(
        self,
        file: Files,
        record: type,
        widths: Widths,
        *,
        unit: Literal["characters", "bytes"] = "characters",
        **options: Unpack[LineOptions],
    ) -> None:
        super().__init__(file, FixedWidth(record, widths, unit=unit), **options)


class RegexReader(LineReader):
    def __init__(
        self, file: Files, record: type, pattern: str | re.Pattern[str], **options: Unpack[LineOptions]
    ) -> None:
        super().__init__(file, Regex(record, pattern), **options)


class LayoutCursor(LineCursor):
    wanted = "plain text"
    cure = "Check that it is the right file, in the layout that the job expects."

    def __init__(self, source: Source, reader: LineReader) -> None:
        super().__init__(source, reader.schema, comment=reader.comment, trailer="trailer" in reader.controls)
        self.layouts = reader.layouts
        self.starts = reader.starts
        self.joins_lines = bool(reader.starts or reader.group)
        for _ in range(reader.skip_lines):
            if line := self.lines.pop():
                self.pass_over(line, self.lines.number - 1)
        while "header" in reader.controls and (line := self.lines.pop()):
            if self.is_record(line):
                self.first_line = (self.lines.number - 1, line.rstrip("\r\n"))
                self.account.passed["header"] += 1
                self.account.report.header_line = self.lines.number - 1
                break
            self.pass_over(line, self.lines.number - 1)

    def continues(self, line: str) -> bool:
        return not (self.starts and self.starts.match(line))

    def layout_of(self, line: str) -> Layout | None:
        for prefix, layout in self.layouts.items():
            if line.startswith(prefix):
                return layout
        return None

    def split_line(self, line: str) -> Row:
        if (layout := self.layout_of(line)) is None:
            message = f"The line starts with {quoted(line, 10)}, and not with one of {listing(sorted(self.layouts))}."
            raise BadRecord(message, cause="Unknown record type")
        return layout.schema, layout.split(line, self.options)

    def split(self, raw: str) -> Row:
        return self.split_line(self.joined(raw) if self.joins_lines else raw)

    def split_plain(self, lines: list[str]) -> list[Cells] | None:
        return None if self.joins_lines or "" not in self.layouts else self.layouts[""].split_plain(lines)

    def fields_of(self, row: Row) -> dict[str, str]:
        return ({} if self.schema else {RECORD_TYPE: row[0].name}) | super().fields_of(row)

    def row_of(self, fields: Mapping[str, str]) -> Row:
        schemas = {layout.schema.name: layout.schema for layout in self.layouts.values()}
        if (schema := self.schema or schemas.get(fields.get(RECORD_TYPE, ""))) is None:
            message = f"{RECORD_TYPE} is not one of {listing(schemas)}."
            raise BadRecord(message, field=RECORD_TYPE, cause="Unknown record type")
        return schema, [fields.get(each.name) for each in schema.fields]


class GroupCursor(LayoutCursor):
    def __init__(self, source: Source, reader: LineReader, group: LineGroup) -> None:
        super().__init__(source, reader)
        self.group = group
        self.taken: list[Row | Unsplit] = []

    def continues(self, line: str) -> bool:
        layout = self.layout_of(line)
        return layout is None or layout.record is not self.group.opener

    def take(self, size: int) -> FileRows:
        self.taken = []
        return super().take(size)

    def lines_of(self, rows: FileRows) -> FileRows:
        return FileRows.of(range(len(self.taken)), self.taken)

    def split(self, raw: str) -> Row:
        parts: list[Row] = []
        faults = []
        for number, line in enumerate(split_lines(raw), 1):
            try:
                if self.is_record(line):
                    parts.append(self.split_line(line.rstrip("\r\n")))
            except BadRecord as error:
                message = f"In line {number:,} of the record: {error}"
                faults.append(Unsplit({}, BadRecord(message, cause=error.cause, read_option=error.read_option)))
        self.taken += [*parts, *faults]
        if faults:
            raise faults[0].error
        return self.group.join(parts)
