"""Finding the header among the rows at the top of a table, and the separator under which it is one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile

from jobs.definition.errors import BadFile
from jobs.files.reading.header import Header, TopRow, fit
from jobs.records.fields import Field
from jobs.records.kinds import BadValue, Custom, Notation, TextKind, Unclear
from jobs.records.schema import Schema
from jobs.records.text import listing

SEARCH = 100
"""The header is among this many rows at the top."""
CURE = "Set the file's header_line option to the number of the header's line."


def find_header(
    file: str,
    schema: Schema | None,
    rows: Sequence[TopRow],
    stated: int | str | None,
    option_for: Callable[[TopRow], str],
) -> Header:
    """`rows` are those that are not blank, and there is at least one. `stated` is the header_line option.

    `option_for` gives the read option that may help, if a row that is taken for the header lacks a column.
    """
    if stated:
        index = next((index for index, row in enumerate(rows) if row.line == int(stated)), None)
        if index is None:
            problem = f"No row starts on this line. {CURE}"
            raise BadFile(file, problem, line=int(stated), cause="Unclear header", read_option="header_line")
    else:
        index = best_fitting(schema, rows) if schema else _plain_header(rows)
    if index is None or not (stated or schema or _names_all_of(rows[index], rows[index + 1 : index + 2])):
        problem = f"This may be the header or a title. {CURE}"
        raise BadFile(file, problem, line=rows[index or 0].line, cause="Unclear header", read_option="header_line")
    header = Header(file, schema, rows[index], rows[index + 1 :], option_for(rows[index]))
    for row in () if stated else rows[:index]:
        if _is_record(header, row):
            problem = (
                f"This looks like a record, and stands above the header on line {header.row.line}. Move the header "
                f"up or, if this is a title, set the file's header_line option to {header.row.line}."
            )
            raise BadFile(file, problem, line=row.line, cause="Unclear header", read_option="header_line")
    return header


def best_fitting(schema: Schema, rows: Sequence[TopRow]) -> int:
    """The first row that names every field that has no default. If none does, the one to blame for it."""
    fits: list[tuple[bool, int]] = []
    for row in rows:
        fits.append(fit(schema, row.cells))
        # A row of group names may fit too. The header is then right below it, and names more.
        if len(fits) > 1 and fits[-2][0] and fits[-1] <= fits[-2]:
            return len(fits) - 2
    return max(range(len(rows)), key=lambda index: (fits[index], len(rows[index].filled) > 1))


def find_delimiter(
    file: str, schema: Schema | None, rows_under: Mapping[str, Iterable[TopRow]], stated: int | str | None
) -> str:
    """The first of `rows_under` is the plain one. Each has the rows as that separator splits them."""
    tables = {mark: (row for row in rows if row.line >= int(stated or 0)) for mark, rows in rows_under.items()}
    if schema:
        return _fitting_delimiter(schema, tables)
    listed = {mark: found for mark, rows in tables.items() if (found := list(rows))}
    starts = {mark: 0 if stated else _plain_header(rows) for mark, rows in listed.items()}
    split = {mark: listed[mark][at:] for mark, at in starts.items() if at is not None and listed[mark][at].cells[1:]}
    marks = (
        [mark for mark, rows in split.items() if _are_as_wide(rows)]
        or [mark for mark, rows in split.items() if _are_as_wide(rows[:2])]
        or list(split)
    )
    first_line = min((split[mark][0].line for mark in marks), default=0)
    if len(marks := [mark for mark in marks if split[mark][0].line == first_line]) > 1:
        problem = f"Any of {listing(marks)} may be the separator. Set the file's delimiter option to the right one."
        raise BadFile(file, problem, line=first_line, cause="Unclear separator", read_option="delimiter")
    return [*marks, *(mark for mark, at in starts.items() if at is None), *rows_under][0]


def _fitting_delimiter(schema: Schema, tables: Mapping[str, Iterable[TopRow]]) -> str:
    """Under which a row names the most fields. No row below one that names them all can do better."""
    best: dict[str, tuple[tuple[bool, int], bool, int, int]] = {}
    last_line = float("inf")
    for mark, rows in tables.items():
        for row in takewhile(lambda row: row.line <= last_line, rows):  # noqa: B023
            named = fit(schema, row.cells)
            rank = (named, not named[1] and len(row.filled) > 1, -row.line, len(row.cells))
            best[mark] = max(rank, best.get(mark, rank))
            if named == (True, len(schema.fields)):
                last_line = row.line
                break
    return max(best, key=best.__getitem__, default=next(iter(tables)))


def _are_as_wide(rows: Sequence[TopRow]) -> bool:
    width = len(rows[0].cells)
    return all(len(row.cells) >= len(rows[0].filled) and not "".join(row.cells[width:]).strip() for row in rows)


def _plain_header(rows: Sequence[TopRow]) -> int | None:
    """With no fields to look for: the first row, unless lone values above a wider table are plainly its titles."""
    index = next((index for index, row in enumerate(rows) if len(row.filled) > 1), 0)
    if not index:
        return 0
    above, row, below = rows[index - 1], rows[index], rows[index + 1 : index + 2]
    if above.line + above.height < row.line:
        return index
    if not above.has_value(0):
        return index - 1
    starts_a_table = any(len(each.filled) > 1 and len(each.cells) == len(row.cells) for each in below)
    if len(above.cells) > 1:
        return index if starts_a_table else None
    return None if starts_a_table else 0


def _names_all_of(row: TopRow, below: Sequence[TopRow]) -> bool:
    """The first column often has row labels and no heading."""
    return all(row.has_value(at) or not each.has_value(at) for each in below for at in range(1, len(each.cells)))


def _is_record(header: Header, row: TopRow) -> bool:
    """Any title would pass for text, so a row of nothing but text counts only if it fills every column."""
    used = [(field, at) for field, at in zip(header.schema.fields, header.places, strict=True) if at is not None]
    if any(field.required and not row.has_value(at) for field, at in used):
        return False
    filled = [(field, row.cells[at]) for field, at in used if row.has_value(at)]
    if typed := [(field, cell) for field, cell in filled if not isinstance(field.kind, TextKind | Custom)]:
        return all(_converts(field, cell) for field, cell in typed)
    return len(header.names) > 1 and all(map(row.has_value, header.names))


def _converts(field: Field, cell: str) -> bool:
    try:
        field.parse(cell, Notation(mixed=True))
    except BadValue as error:
        return isinstance(error, Unclear)
    return True
