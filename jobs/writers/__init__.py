"""Where a step's records go."""

from jobs.writers.base import Chunk, Filtered, Refusals, Writer
from jobs.writers.delimited import CsvWriter
from jobs.writers.excel import ExcelWriter
from jobs.writers.files import Summary
from jobs.writers.fixed_width import FixedWidthWriter
from jobs.writers.format import FormatWriter
from jobs.writers.json import JsonLinesWriter, JsonWriter
from jobs.writers.log import LogWriter
from jobs.writers.model import ModelWriter
from jobs.writers.per_record import PerRecordWriter
from jobs.writers.several import CompositeWriter, RoutingWriter
from jobs.writers.sql import SqlWriter
from jobs.writers.table import TableWriter
from jobs.writers.wrapping import WrappingWriter
from jobs.writers.xml import XmlWriter

__all__ = [
    "Chunk",
    "CompositeWriter",
    "CsvWriter",
    "ExcelWriter",
    "Filtered",
    "FixedWidthWriter",
    "FormatWriter",
    "JsonLinesWriter",
    "JsonWriter",
    "LogWriter",
    "ModelWriter",
    "PerRecordWriter",
    "Refusals",
    "RoutingWriter",
    "SqlWriter",
    "Summary",
    "TableWriter",
    "WrappingWriter",
    "Writer",
    "XmlWriter",
]
