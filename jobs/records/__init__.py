"""Text to typed records and back, the same for every format."""

from jobs.records.fields import Column
from jobs.records.schema import parse_value
from jobs.records.text import WHOLE_TEXT, fields_of

__all__ = ["WHOLE_TEXT", "Column", "fields_of", "parse_value"]
