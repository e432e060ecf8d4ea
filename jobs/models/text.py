"""Columns that take whatever a bad record or an error message holds."""

import json
from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    TextField = models.TextField[Any, Any]
else:
    TextField = models.TextField


def storable(text: str) -> str:
    """Spell out what PostgreSQL refuses: NUL and lone surrogates."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def record_text(fields: dict[str, str] | str) -> str:
    return storable(json.dumps(fields, ensure_ascii=False))


class AnyTextField(TextField):
    """Text for people to read. Saving it never fails."""

    def get_prep_value(self, value: Any) -> Any:
        value = super().get_prep_value(value)
        return storable(value) if isinstance(value, str) else value


class RecordField(TextField):
    """A record's text by field name. Unlike jsonb, JSON in a text column keeps order and NULs, so nothing is lost."""

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> Any:
        return record_text(value) if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    def value_to_string(self, obj: models.Model) -> str:
        return json.dumps(self.value_from_object(obj))


class CellField(RecordField):
    """One text of a record, kept as exactly. It may also hold a whole record."""

    def get_prep_value(self, value: Any) -> Any:
        return None if value is None else record_text(value)
