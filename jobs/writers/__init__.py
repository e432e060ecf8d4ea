"""The built-in writers, and what a writer of one's own needs."""

from jobs.writers.base import Chunk, Refusals, Writer
from jobs.writers.delimited import CsvWriter
from jobs.writers.files import Summary
from jobs.writers.log import LogWriter
from jobs.writers.model import ModelWriter
from jobs.writers.table import TableWriter

__all__ = ["Chunk", "CsvWriter", "LogWriter", "ModelWriter", "Refusals", "Summary", "TableWriter", "Writer"]
