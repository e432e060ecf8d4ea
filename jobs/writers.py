"""Where a step's records go."""

from jobs.connectors.composite import CompositeWriter, RoutingWriter
from jobs.connectors.csv.writer import CsvWriter
from jobs.connectors.database.writing.model import ModelWriter
from jobs.connectors.database.writing.sql import SqlWriter
from jobs.connectors.database.writing.table import TableWriter
from jobs.connectors.excel.writer import ExcelWriter
from jobs.connectors.json.writer import JsonLinesWriter, JsonWriter
from jobs.connectors.lines.writer import FixedWidthWriter
from jobs.connectors.log import LogWriter
from jobs.connectors.per_record import PerRecordWriter
from jobs.connectors.wrapping import WrappingWriter
from jobs.connectors.xml.writer import XmlWriter
from jobs.files.writing.format import FormatWriter
from jobs.files.writing.writer import Summary
from jobs.records.writer import Chunk, Filtered, Refusals, Writer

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
