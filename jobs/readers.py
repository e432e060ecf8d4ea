"""Where a step's records come from."""

from jobs.connectors.csv.reader import CsvReader
from jobs.connectors.database.reading.query import QueryReader
from jobs.connectors.database.reading.sql import SqlReader
from jobs.connectors.excel.reader import ExcelReader
from jobs.connectors.json.reader import JsonLinesReader, JsonReader
from jobs.connectors.lines.reader import FixedWidthReader, LineReader, RegexReader
from jobs.connectors.xml.reader import XmlReader
from jobs.files.reading.controls import Control
from jobs.files.reading.format import FormatReader
from jobs.files.reading.layouts import Delimited, FixedWidth, Regex
from jobs.records import Column
from jobs.records.columns import Columns
from jobs.records.reader import Batch, Reader
from jobs.records.report import FileReport

__all__ = [
    "Batch",
    "Column",
    "Columns",
    "Control",
    "CsvReader",
    "Delimited",
    "ExcelReader",
    "FileReport",
    "FixedWidth",
    "FixedWidthReader",
    "FormatReader",
    "JsonLinesReader",
    "JsonReader",
    "LineReader",
    "QueryReader",
    "Reader",
    "Regex",
    "RegexReader",
    "SqlReader",
    "XmlReader",
]
