"""Where a step's records come from."""

from jobs.readers.base import Batch, Reader
from jobs.readers.delimited import CsvReader

__all__ = ["Batch", "CsvReader", "Reader"]
