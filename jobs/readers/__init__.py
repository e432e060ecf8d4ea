"""Where a step's records come from."""

from jobs.readers.base import Batch, Reader
from jobs.readers.controls import Control
from jobs.readers.delimited import CsvReader
from jobs.readers.excel import ExcelReader
from jobs.readers.format import FormatReader
from jobs.readers.json import JsonLinesReader, JsonReader
from jobs.readers.layouts import Delimited, FixedWidth, Regex
from jobs.readers.line_records import FixedWidthReader, LineReader, RegexReader
from jobs.readers.query import QueryReader
from jobs.readers.report import FileReport
from jobs.readers.sql import SqlReader
from jobs.readers.xml import XmlReader
from jobs.records import Column

__all__ = [
    "Batch",
    "Column",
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
