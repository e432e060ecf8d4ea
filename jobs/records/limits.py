"""How much an input may ask of a reader."""

from jobs.definition.errors import BadFile
from jobs.records.nested import MAX_VALUES

MB = 1024 * 1024

RECORD_SIZE = 16 * MB
COLUMNS = 16_384
UNPACK_RATIO = 300
UNPACK_ALLOWANCE = 16 * MB
"""What a gzip file may unpack to on top of its ratio, so that a small, repetitive one passes."""
WORKBOOK_SIZE = 50 * MB
WORKBOOK_UNPACKED_SIZE = 500 * MB
SHEET_CELLS = 20_000_000

BATCH_SIZE = 8 * MB
"""A batch ends once its text is this long."""


def record_too_large(file: str, line: int) -> BadFile:
    problem = (
        f"A record is larger than the limit of {RECORD_SIZE // MB} MB, or of {MAX_VALUES:,} values. "
        "Check that the file is in the format that the job reads, and that its records are separated."
    )
    return BadFile(file, problem, line=line, cause="Record too large")
