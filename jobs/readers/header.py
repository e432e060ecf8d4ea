"""Finding the row that names the columns, and matching it to a record's fields."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jobs.definition.errors import BadFile
from jobs.readers import limits
from jobs.records.fields import positions
from jobs.records.schema import Schema, schema_of_names
from jobs.records.text import quoted

SEARCH = 100
"""The header is among this many rows at the top."""


@dataclass(frozen=True, slots=True)
class Heading:
    """A row that may be the header."""

    line: int
    names: Sequence[str]
    delimiter: str = ""
    height: int = 1

    @property
    def filled(self) -> list[str]:
        return [name.strip() for name in self.names if name.strip()]


def listing(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(quoted(name, 40) for name in names[:20]) + more


def wanted_header(schema: Schema | None) -> str:
    return f"a header with the columns {listing(field.column for field in schema.fields)}" if schema else "a header"


def fit(schema: Schema, heading: Heading) -> tuple[bool, int]:
    """Whether the row names every field that has no default, and how many fields it names."""
    found = positions(schema.fields, heading.names[: limits.COLUMNS])
    count = sum(map(bool, found))
    return bool(count) and all(at or field.default for field, at in zip(schema.fields, found, strict=True)), count


def choose_header(schema: Schema | None, headings: Iterable[Heading]) -> Heading | None:
    """The first row that fits the record best. If nothing is known of it, the first row that is no mere title."""
    rows = []
    for heading in headings:
        if schema and fit(schema, heading) == (True, len(schema.fields)):
            return heading
        if heading.filled:
            rows.append(heading)
    if not rows:
        return None
    if schema and (best := max(rows, key=lambda row: fit(schema, row))) and fit(schema, best)[1]:
        return best
    shapes = Counter((row.delimiter, len(row.names)) for row in rows if len(row.filled) > 1)
    if not shapes or (len(rows[0].filled) == 1 and 2 * max(shapes.values()) < len({row.line for row in rows})):
        return rows[0]
    [(shape, _)] = shapes.most_common(1)
    return next(row for row in rows if len(row.filled) > 1 and row.delimiter == shape[0])


def match_header(file: str, schema: Schema | None, heading: Heading, cure: str = "") -> tuple[Schema, list[int | None]]:
    """The record's type, and for each of its fields the position of its column."""
    if len(heading.names) > limits.COLUMNS:
        problem = f"It has more than the limit of {limits.COLUMNS:,} columns. Export only those that the job needs."
        raise BadFile(file, problem, line=heading.line, cause="Too many columns")
    schema = schema or schema_of_names(tuple(heading.filled))
    found = list(zip(schema.fields, positions(schema.fields, heading.names), strict=True))
    if not fit(schema, heading)[0]:
        missing = [field.column for field, at in found if not at and not field.default] or [found[0][0].column]
        which = f"The column {listing(missing)} is" if len(missing) == 1 else f"The columns {listing(missing)} are"
        problem = f"{which} missing. The file has {listing(heading.filled)}. Add or rename what is missing{cure}."
        raise BadFile(file, problem, line=heading.line, cause="Missing column")
    for field, at in found:
        if len(at) > 1:
            names = listing(heading.names[each].strip() for each in at)
            problem = (
                f"The columns {names} all stand for {quoted(field.name)}. Keep one, and rename or remove the rest."
            )
            raise BadFile(file, problem, line=heading.line, cause="Two columns for one field")
    return schema, [at[0] if at else None for _, at in found]
