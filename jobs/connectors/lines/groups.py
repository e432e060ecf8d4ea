"""Lines of several types that together make one record, such as an order and its items."""

from collections.abc import Sequence
from typing import Any

from jobs.definition.errors import BadRecord, DefinitionError
from jobs.files.reading.cursor import Row
from jobs.files.reading.layouts import Layout
from jobs.records.nested import Inner, ListOf
from jobs.records.schema import schema_of
from jobs.records.text import json_of


class LineGroup:
    """Each field of `record` takes the line, or the list of lines, of one layout's record type."""

    def __init__(self, record: type, layouts: Sequence[Layout]) -> None:
        self.schema = schema_of(record)
        kinds = [field.kind.item.kind if isinstance(field.kind, ListOf) else field.kind for field in self.schema.fields]
        self.types = [kind.record if isinstance(kind, Inner) else None for kind in kinds]
        if any(self.types.count(layout.record) != 1 for layout in layouts) or not isinstance(
            self.schema.fields[0].kind, Inner
        ):
            raise DefinitionError(
                f"{record.__name__} needs one field for each type of line, of that type or a list of it. "
                "Its first field takes the line that starts the record."
            )
        self.opener = self.types[0]

    def join(self, parts: Sequence[Row]) -> Row:
        by_type: dict[str, list[dict[str, Any]]] = {}
        for schema, cells in parts:
            values = {field.column: cell for field, cell in zip(schema.fields, cells, strict=True) if cell is not None}
            by_type.setdefault(schema.name, []).append(values)
        joined: list[str | None] = []
        for field, line_type in zip(self.schema.fields, self.types, strict=True):
            name = line_type.__name__ if line_type else ""
            lines = by_type.get(name, [])
            if isinstance(field.kind, ListOf):
                joined.append(json_of(lines))
            elif len(lines) > 1 or (field.required and not lines):
                message = f"The record has {len(lines):,} lines of the type {name}, and takes one."
                raise BadRecord(message, cause=f"Too many {name} lines" if lines else f"No {name} line")
            else:
                joined.append(json_of(lines[0]) if lines else None)
        return self.schema, joined
