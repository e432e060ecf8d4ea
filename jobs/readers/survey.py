"""Learning a column's date order or decimal mark from the file itself."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

from jobs.readers.cursor import Cursor
from jobs.records.fields import Field
from jobs.records.nested import Container
from jobs.records.schema import Schema

ROWS_AT_ONCE = 1000
VOTES = 25


class Survey:
    """Reads the file from its start with a cursor of its own, no further than a question needs.

    So an answer does not depend on the size of the chunks, or on where a restart came. The first values that can be
    read in only one way decide, by majority, so that one slip among them does not turn the whole column round.
    """

    def __init__(self, start: Callable[[], Cursor[Any]], answers: dict[str, str | None]) -> None:
        self.answers = answers
        self._start = start
        self._found: dict[str, dict[str, str]] = {}

    def answer(self, schema: Schema, field: Field, option: str) -> str | None:
        column = f"{schema.name}.{field.name}"
        question = f"{column} {option}"
        if question not in self.answers:
            while option not in self._found.get(column, ()) and not self._cursor.finished:
                self._read_on()
            self.answers[question] = self._found.get(column, {}).get(option) or self._from_other_columns(option)
        return self.answers[question]

    @cached_property
    def _cursor(self) -> Cursor[Any]:
        return self._start()

    def _read_on(self) -> None:
        for schema, _, columns in self._cursor.take(ROWS_AT_ONCE).tables:
            for field, cells in zip(schema.fields, columns, strict=True):
                column = f"{schema.name}.{field.name}"
                if column in self._found and not isinstance(field.kind, Container):
                    continue
                votes = Counter(islice(field.kind.evidence(list(filter(None, cells))), VOTES))
                for (option, setting), _ in votes.most_common():
                    self._found.setdefault(column, {}).setdefault(option, setting)

    def _from_other_columns(self, option: str) -> str | None:
        """A file has one decimal mark, if all its columns that show one agree."""
        settings = {found[option] for found in self._found.values() if option in found}
        return settings.pop() if option == "decimal_mark" and len(settings) == 1 else None
